"""What defaults may know of the model."""

from dataclasses import dataclass

LARGE_MODEL = 10**9
USUAL_WEIGHT_SCALE = 0.02


@dataclass(frozen=True)
class ModelFacts:
    name: str
    parameters: int
    context: int
    has_chat_template: bool
    device: str
    dtype: str
    weight_scale: float = USUAL_WEIGHT_SCALE
    """The root mean square of a typical linear layer's weights."""

    @property
    def large(self) -> bool:
        return self.parameters >= LARGE_MODEL
