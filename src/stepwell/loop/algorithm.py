"""What is learnt from a step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepwell.core import Guidance, Hook, Sample, Step, Task

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel


class Algorithm(Hook, ABC):
    """Makes samples of groups. A run may have several, and joins their samples. None sees another's."""

    wants_tasks = True
    """The coming step picks tasks only if every algorithm wants that."""
    wants_rollouts = True
    """Likewise for sampling them. Without that, their groups are empty."""
    least_mini_batches = 1
    learning_rate: float | None = None
    """For the samples that it has just made, in place of the run's schedule."""

    def guidance(self, tasks: Sequence[Task], seed: int) -> list[Guidance | None]:
        """Help with each task that is about to be sampled. The first algorithm that has some gives it."""
        return [None] * len(tasks)

    @abstractmethod
    def samples(self, step: Step, model: "LocalModel") -> list[Sample]: ...
