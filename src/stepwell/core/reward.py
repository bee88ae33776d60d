"""What a reward is."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from stepwell.core.open_records import State
from stepwell.core.records import Group, Task, Verdict


class Reward(ABC):
    @abstractmethod
    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        """A verdict for each response of each group."""

    def obstacle(self, task: Task) -> str | None:
        """Why no response to this task could be scored, so that no rollouts are spent on it."""
        return None

    def begin_step(self, step: int, steps: int) -> None:  # noqa: B027
        """Told before each training step, counted from 1."""

    def metrics(self) -> dict[str, float]:
        """Figures for the step's line in metrics.jsonl."""
        return {}

    def state_dict(self) -> State:
        """All that an exact resume needs, as tensors and plain Python values."""
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027
        """Restores what `state_dict` returned."""

    def close(self) -> None:  # noqa: B027
        """Ends any helper processes."""


def with_verdicts(groups: Sequence[Group], verdicts: Sequence[Sequence[Verdict]]) -> list[Group]:
    """Whatever a reward made of an episode that an outage broke off, that says nothing about the model."""

    def checked(group: Group, own: Sequence[Verdict]) -> tuple[Verdict, ...]:
        causes = (rollout.unscorable for rollout in group.rollouts)
        return tuple(Verdict.unscorable(cause) if cause else v for cause, v in zip(causes, own, strict=True))

    return [replace(group, verdicts=checked(group, own)) for group, own in zip(groups, verdicts, strict=True)]


def scored(reward: Reward, groups: Sequence[Group]) -> list[Group]:
    return with_verdicts(groups, reward.verdicts(groups))


@contextmanager
def without_trace(reward: Reward) -> Iterator[None]:
    """Whatever is scored meanwhile leaves the reward's state as it was."""
    state = copy.deepcopy(reward.state_dict())
    try:
        yield
    finally:
        reward.load_state_dict(state)
