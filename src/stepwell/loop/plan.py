"""How many steps a run takes: a fixed number, or as many as fit its minutes."""

import time
from dataclasses import dataclass

MARGIN = 1.15
SAVING_SECONDS = 3.0


@dataclass
class Plan:
    most_steps: int = 0
    minutes: float = 0.0
    """0 is no limit."""
    started: float = 0.0
    """By `time.monotonic`."""

    def __post_init__(self) -> None:
        self.steps = self.most_steps

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    def revise(self, taken: int, step_seconds: float, closing_seconds: float) -> None:
        """`closing_seconds` is for the work after the last step."""
        if self.minutes:
            left = 60 * self.minutes - self.spent - MARGIN * closing_seconds - SAVING_SECONDS
            self.steps = min(self.most_steps, taken + max(0, int(left / (MARGIN * step_seconds))))
