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
    short_context: int | None = None
    """For a model that changes its rotary frequencies beyond this length."""
    shows_date: bool = False
    """Whether its chat template writes today's date."""
    update_tokens: int = 0
    """How many tokens fit in a GPU's update without gradient checkpointing, if that has been measured."""

    @property
    def usual_context(self) -> int:
        """What default limits stay within."""
        return self.short_context or self.context

    @property
    def large(self) -> bool:
        return self.parameters >= LARGE_MODEL
