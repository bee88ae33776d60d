"""Learning-rate schedules, as functions of the step so that they have no state to save."""

import math
from typing import Literal

Schedule = Literal["constant", "linear", "cosine"]


def learning_rate(peak: float, schedule: Schedule, step: int, steps: int, warmup_steps: int) -> float:
    """The rate for `step`, counted from 1. No step gets a rate of zero, which would waste its rollouts."""
    if step <= warmup_steps:
        return peak * step / (warmup_steps + 1)
    done = (step - 1 - warmup_steps) / (steps - warmup_steps)
    return peak * {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[schedule]
