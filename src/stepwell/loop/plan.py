"""How many steps a run takes: a fixed number, or as many as fit its minutes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

from stepwell.core import Group

MARGIN = 1.15
SAVING_SECONDS = 3.0
FIXED_TOKENS = 24
"""What a reply costs beside its own tokens."""


@dataclass
class Timings:
    """What the mean time of a step doesn't tell."""

    once: float = 0.0
    """Seconds in the steps' cost that won't come again, such as a probe's."""
    first_check: float = 0.0
    last_check: float = 0.0
    """Seconds for each question of a greedy check."""
    reply_tokens: float = 0.0
    """The mean length of the replies that `last_check` stands for."""
    imitated: int = 0
    """Replies in the steps that sampled nothing. Until there is a check, one is taken to cost as much as a rollout."""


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

    def note_check(self, seconds: float, groups: Sequence[Group]) -> None:
        timings = self.timings
        timings.last_check = seconds / len(groups)
        timings.reply_tokens = fmean(group.generated_tokens for group in groups)
        if not timings.first_check:
            timings.first_check = timings.last_check
            timings.once += seconds

    def note_known_replies(self, lengths: Sequence[int]) -> None:
        """A model soon replies at the length of what it imitates."""
        timings, reply_tokens = self.timings, fmean(lengths)
        timings.imitated += len(lengths)
        timings.last_check *= (FIXED_TOKENS + reply_tokens) / (FIXED_TOKENS + timings.reply_tokens)
        timings.reply_tokens = reply_tokens

    def revise(self, cost: dict[str, float], closing_rollouts: int, evaluation_seconds: float) -> None:
        """Leaves room for the rollouts after the last step, and for an evaluation like the one before training."""
        if not self.minutes:
            return
        timings, taken = self.timings, int(cost["steps"])
        step_seconds = max(1e-3, cost["seconds"] - timings.once) / taken
        rollout_seconds = timings.last_check or cost["seconds"] / (cost["rollouts"] + timings.imitated or taken)
        # Training makes replies shorter or longer, and the checks show by how much.
        scale = timings.last_check / timings.first_check if timings.first_check else 1
        closing = closing_rollouts * rollout_seconds + scale * evaluation_seconds
        left = 60 * self.minutes - self.spent - MARGIN * closing - SAVING_SECONDS
        self.steps = min(self.most_steps, taken + max(0, int(left / (MARGIN * step_seconds))))
