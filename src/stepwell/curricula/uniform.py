"""Pickers that ignore difficulty."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.curricula.base import Curriculum
from stepwell.seeds import derive_seed
from stepwell.tasks.records import Group, Task


class Uniform(Curriculum):
    """Every task once an epoch, in a fresh random order each time."""

    def __init__(self, tasks: Sequence[Task], seed: int = 0) -> None:
        self.tasks = tasks
        self.seed = seed
        self._drawn = 0
        self._shuffled: tuple[int, np.ndarray] | None = None

    def propose(self, count: int) -> list[Task]:
        self._drawn += count
        return [self._task(*divmod(draw, len(self.tasks))) for draw in range(self._drawn - count, self._drawn)]

    def _task(self, epoch: int, position: int) -> Task:
        if self._shuffled is None or self._shuffled[0] != epoch:
            rng = np.random.default_rng(derive_seed(self.seed, "epoch", epoch))
            self._shuffled = epoch, rng.permutation(len(self.tasks))
        return self.tasks[int(self._shuffled[1][position])]

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._drawn = state["drawn"]


class Dapo(Uniform):
    """DAPO's dynamic sampling: groups whose rewards are all equal are discarded and replaced."""

    def __init__(self, tasks: Sequence[Task], seed: int = 0, refill_budget: int = 3) -> None:
        super().__init__(tasks, seed)
        self.refill_budget = refill_budget

    def admit(self, group: Group) -> bool:
        return group.has_signal
