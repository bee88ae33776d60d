"""Pickers that ignore difficulty."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stepwell.core.curriculum import Picker
from stepwell.core.records import Group, Task
from stepwell.core.seeds import derive_seed


class InOrder(Picker):
    """The tasks as they are listed, over and over."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.restart(tasks)

    def restart(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self._drawn = 0

    def propose(self, count: int) -> list[Task]:
        self._drawn += count
        return [self._task(*divmod(draw, len(self.tasks))) for draw in range(self._drawn - count, self._drawn)]

    def _task(self, epoch: int, position: int) -> Task:
        return self.tasks[position]

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drawn = state["drawn"]


class Uniform(InOrder):
    """Every task once an epoch, in a fresh random order each time."""

    def __init__(self, tasks: Sequence[Task], seed: int = 0) -> None:
        super().__init__(tasks)
        self.seed = seed

    def _task(self, epoch: int, position: int) -> Task:
        return self.tasks[int(_shuffle(self.seed, epoch, len(self.tasks))[position])]


@lru_cache(maxsize=1)
def _shuffle(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, "epoch", epoch)).permutation(size)


class Dapo(Uniform):
    """DAPO's dynamic sampling: groups whose rewards are all equal are discarded and replaced."""

    def __init__(self, tasks: Sequence[Task], seed: int = 0, refill_budget: int = 3) -> None:
        super().__init__(tasks, seed)
        self.refill_budget = refill_budget

    def admit(self, group: Group) -> bool:
        return group.has_signal
