"""Pickers that ignore difficulty."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from stepwell.core import Picker, State, Task, derive_seed
from stepwell.data.gym import fresh
from stepwell.loop import CurriculumContext, Method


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

    def state_dict(self) -> State:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: State) -> None:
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


class Endless(Uniform):
    """After the first epoch, a generator's task gives way to a fresh one."""

    def __init__(self, tasks: Sequence[Task], seed: int, context: CurriculumContext) -> None:
        super().__init__(tasks, seed)
        self._may_train_on = context.may_train_on

    def propose(self, count: int) -> list[Task]:
        draws = list(enumerate(super().propose(count), self._drawn - count))
        made = {draw: fresh(task, draw) for draw, task in draws if draw >= len(self.tasks) and task.gym_item}
        allowed = self._may_train_on(list(made.values())) if made else []
        return [made[draw] if made.get(draw) in allowed else task for draw, task in draws]


UNIFORM = Method(picker=lambda context, tasks: Endless(tasks, context.config.seed, context))
IN_ORDER = Method(picker=lambda _, tasks: InOrder(tasks))
