"""What the race may spend, and what a batch of replies will cost."""

import math
from collections.abc import Sequence

from stepwell.loop import Context
from stepwell.loop.plan import FIXED_TOKENS

MOST_REPLIES = 320
SHARE_OF_ROLLOUTS, SHARE_OF_MINUTES = 1 / 6, 1 / 8
"""The rest of a sixth of the minutes is for measuring the winner's gain on held-out questions."""
IDLE_ROWS = 16
"""Reading the weights for one more token of a batch takes about as long as computing that many rows."""


class OutOfTime(Exception):
    pass


class Budget:
    """A run of so many steps counts replies alone, so that it repeats exactly. Under --minutes, time counts too."""

    def __init__(self, context: Context, share: float) -> None:
        config, self.plan = context.config, context.plan
        seconds = 60 * config.minutes * SHARE_OF_MINUTES * share
        self.deadline = self.plan.spent + (seconds or math.inf)
        rollouts = config.steps * config.prompts_per_step * config.group_size
        self.replies = int(min(MOST_REPLIES, rollouts * SHARE_OF_ROLLOUTS) * share)
        self.seconds_per_token = 0.0
        self._can_abandon = not context.engines.world  # Other ranks can't be called off.

    def allows(self, batches: Sequence[Sequence[float]], share: float = 1.0) -> bool:
        """Each batch is the expected lengths of its replies."""
        return sum(map(len, batches)) <= share * self.replies and self.has_time_for(batches, share)

    def has_time_for(self, batches: Sequence[Sequence[float]], share: float = 1.0) -> bool:
        return self.seconds_per_token * sum(map(_work, batches)) <= share * (self.deadline - self.plan.spent)

    def spend(self, lengths: Sequence[float], seconds: float) -> None:
        self.replies -= len(lengths)
        self.seconds_per_token = seconds / _work(lengths)

    def keep_time(self, ended: int) -> None:
        if self._can_abandon and self.plan.spent > self.deadline:
            raise OutOfTime


def _work(lengths: Sequence[float]) -> float:
    return IDLE_ROWS * max(lengths, default=0) + sum(FIXED_TOKENS + length for length in lengths)
