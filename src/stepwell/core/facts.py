"""What defaults may know of the model."""

from dataclasses import dataclass

LARGE_MODEL = 10**9


@dataclass(frozen=True)
class ModelFacts:
    name: str
    parameters: int
    context: int
    has_chat_template: bool
    device: str
    dtype: str

    @property
    def large(self) -> bool:
        return self.parameters >= LARGE_MODEL
