"""Whatever answers tasks: the policy, a second local model or an endpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from stepwell.core.records import Group, Task
from stepwell.core.sample import Tokens

Progress = Callable[[int], None]
"""Called after every token or burst with the number of completions that it ended. It may raise to abandon sampling."""


def unwatched(ended: int) -> None:
    """The progress of sampling that nobody follows."""


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """All that shapes a completion. The model's generation config plays no part."""

    max_new_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0


@dataclass(frozen=True)
class Guidance:
    """Help with one task."""

    prefill: Tokens = ()
    """It begins each completion. Graders see it, but it is not sampled."""
    is_hint: bool = False
    """A hint gives away a part of the solution. Any other prefill counts towards the completion's length."""


class NoReply(Exception):
    """Why a model gave no reply to one task."""


Keep = Callable[[Task, str | NoReply], None]


class Model(Protocol):
    @property
    def identity(self) -> str:
        """What its replies may be cached under."""

    def rollouts(self, tasks: Sequence[Task], count: int, seed: int) -> list[Group]:
        """An unscored group for each task."""

    def fits(self, task: Task) -> bool:
        """Whether the task's prompt is short enough to be asked."""

    def reply_to_each(self, tasks: Sequence[Task], keep: Keep, prefill: str = "") -> None:
        """Hands over each reply as it arrives, until `keep` raises. Only a small local model gets the prefill."""

    def choose(self, tasks: Sequence[Task], words: Sequence[str]) -> list[str | NoReply | None]:
        """The word that it answers each task with. None if that is none of them."""
