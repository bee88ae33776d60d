"""What the race found out about the untrained model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from stepwell.core import Group, Rollout
from stepwell.core.thinking import outside_thinking
from stepwell.kinds.base import Prompt
from stepwell.loop import Context

OUT_OF_REACH = 0.3
"""The accuracy below which a model's own replies teach it little."""
LONGEST_LIMIT, LIMIT_STEP = 4096, 16
EMPTY_THOUGHT = 40
"""In characters, with the tags."""


@dataclass(frozen=True)
class Start:
    """Under the prompt that won. With too little time to ask, there are no groups."""

    prompt: Prompt
    groups: Sequence[Group]
    limit: int
    """On the length of those replies."""
    seconds_per_reply: float = 0.0
    """In a large batch."""

    @property
    def accuracy(self) -> float:
        return fmean([group.verdicts[0].solved for group in self.groups] or [0])

    @property
    def is_out_of_reach(self) -> bool:
        return bool(self.groups) and self.accuracy < OUT_OF_REACH

    @property
    def thinks(self) -> bool:
        return 2 * sum(has_thought(group.rollouts[0]) for group in self.groups) > len(self.groups)

    @property
    def usual_tokens(self) -> float:
        return median([group.generated_tokens for group in self.groups] or [self.limit])

    @property
    def needed_tokens(self) -> int:
        """Room for the right replies, and for most of those that end at all, since harder problems take longer."""
        ended = sorted(group.generated_tokens for group in self.groups if group.rollouts[0].finish == "stop")
        right = [group.generated_tokens for group in self.groups if group.verdicts[0].solved]
        if len(ended) <= len(self.groups) / 2:
            return max(self.limit, with_room(max(right, default=0)))
        return with_room(max([*right, ended[len(ended) * 3 // 4]]))


def has_thought(rollout: Rollout) -> bool:
    return len(rollout.text) - len(outside_thinking(rollout.text)) > EMPTY_THOUGHT


def with_room(tokens: int) -> int:
    """A limit for replies of up to about this length."""
    return LIMIT_STEP * math.ceil((1.25 * tokens + LIMIT_STEP / 2) / LIMIT_STEP)


def longest_limit(context: Context) -> int:
    facts, prompt = context.facts, context.config.stated.get("max_prompt_tokens")
    return min(LONGEST_LIMIT, facts.context - prompt if prompt else facts.usual_context // 2)
