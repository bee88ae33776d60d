"""How many steps a run takes: a fixed number, or as many as fit its minutes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

MARGIN = 1.15
SAVING_SECONDS = 3.0


@dataclass
class Timings:
    """What the mean time of a step doesn't tell."""

    once: float = 0.0
    """Seconds in the steps' cost that won't come again, such as a probe's."""
    first_check: float = 0.0
    last_check: float = 0.0
    """Seconds for each question of a greedy check."""


@dataclass
class Plan:
    most_steps: int = 0
    minutes: float = 0.0
    """0 is no limit."""
    started: float = 0.0
    """By `time.monotonic`."""
    timings: Timings = field(default_factory=Timings)

    def __post_init__(self) -> None:
        self.steps = self.most_steps

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    @contextmanager
    def once(self) -> Iterator[None]:
        began = self.spent
        yield
        self.timings.once += self.spent - began

    @contextmanager
    def checking(self, questions: int) -> Iterator[None]:
        began, timings = self.spent, self.timings
        yield
        timings.last_check = (self.spent - began) / max(1, questions)
        if not timings.first_check:
            timings.first_check = timings.last_check
            timings.once += self.spent - began

    def revise(self, cost: dict[str, float], closing_rollouts: int, evaluation_seconds: float) -> None:
        """Leaves room for the rollouts after the last step, and for an evaluation like the one before training."""
        if not self.minutes:
            return
        timings, taken = self.timings, int(cost["steps"])
        step_seconds = max(1e-3, cost["seconds"] - timings.once) / taken
        rollout_seconds = timings.last_check or cost["seconds"] / (cost["rollouts"] or taken)
        # Training makes replies shorter or longer, and the checks show by how much.
        scale = timings.last_check / timings.first_check if timings.first_check else 1
        closing = closing_rollouts * rollout_seconds + scale * evaluation_seconds
        left = 60 * self.minutes - self.spent - MARGIN * closing - SAVING_SECONDS
        self.steps = min(self.most_steps, taken + max(0, int(left / (MARGIN * step_seconds))))
