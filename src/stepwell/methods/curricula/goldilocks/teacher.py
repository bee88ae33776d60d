"""What the Goldilocks picker asks of a teacher."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stepwell.core import State


@dataclass(frozen=True)
class Outcome:
    """How one group went."""

    question: str
    success: float
    """The share of responses that were right."""
    responses: int
    step: int

    @property
    def spread(self) -> float:
        return (self.success * (1 - self.success)) ** 0.5


@dataclass(frozen=True)
class Forecast:
    spread: np.ndarray
    """The expected standard deviation of a group's rewards, from 0 to 0.5. The picker prefers it high."""
    success: np.ndarray | None = None


class Teacher(Protocol):
    def forecast(self, questions: Sequence[str]) -> Forecast: ...

    def learn(self, replay: Sequence[Outcome], new: int) -> None:
        """Learns from the replay buffer, whose last `new` entries it has not seen."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State, replay: Sequence[Outcome]) -> None: ...
