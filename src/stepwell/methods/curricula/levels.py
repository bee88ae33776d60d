"""Practises around one level, which rises with success and falls without it."""

import random
from collections.abc import Sequence
from statistics import fmean

from stepwell.core import Group, InputError, Metrics, Picker, State, Task, derive_seed
from stepwell.loop import CurriculumContext, Method, Problems, RunConfig
from stepwell.methods.curricula.uniform import Endless

GROUPS = 8
"""At the current level, before it is judged."""
RISES_AT, FALLS_AT = 0.5, 0.1
REVIEW, PREVIEW = 0.2, 0.3
"""The shares of the problems that come from any lower level, and from the next one."""


class Levels(Picker):
    def __init__(self, context: CurriculumContext, tasks: Sequence[Task]) -> None:
        self.context, self.seed = context, context.config.seed
        self._drawn = 0
        self.restart(tasks)

    def restart(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.levels = sorted({task.level for task in tasks if task.level is not None}) or [0]
        # Tasks without a level are practised with the lowest.
        self._pools = [
            Endless(
                [t for t in tasks if (self.levels[0] if t.level is None else t.level) == level], self.seed, self.context
            )
            for level in self.levels
        ]
        self.place = 0
        self._recent: list[float] = []

    def propose(self, count: int) -> list[Task]:
        rng = random.Random(derive_seed(self.seed, "levels", self._drawn))
        self._drawn += count
        lower, higher = range(self.place) or [0], min(self.place + 1, len(self.levels) - 1)
        weights = (REVIEW, 1 - REVIEW - PREVIEW, PREVIEW)
        places = [rng.choices((rng.choice(lower), self.place, higher), weights)[0] for _ in range(count)]
        return [task for place in sorted(set(places)) for task in self._pools[place].propose(places.count(place))]

    def observe(self, groups: Sequence[Group]) -> None:
        for group in groups:
            solved = group.share_solved
            if solved is not None and group.task.level == self.levels[self.place] and not group.hinted:
                self._recent.append(solved)
        if len(self._recent) >= GROUPS:
            success, self._recent = fmean(self._recent), []
            move = (success >= RISES_AT) - (success < FALLS_AT)
            self.place = min(max(self.place + move, 0), len(self.levels) - 1)

    def metrics(self) -> Metrics:
        return {"level": self.levels[self.place]}

    def state_dict(self) -> State:
        pools = [pool.state_dict() for pool in self._pools]
        return {"drawn": self._drawn, "place": self.place, "recent": list(self._recent), "pools": pools}

    def load_state_dict(self, state: State) -> None:
        self._drawn, self.place, self._recent = state["drawn"], state["place"], list(state["recent"])
        for pool, saved in zip(self._pools, state["pools"], strict=True):
            pool.load_state_dict(saved)


def _need_levels(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if len({task.level for task in problems.train} - {None}) < 2:
        raise InputError(
            f"--method {config.method} needs problems of several levels. "
            "Give whole numbers in a column named level, or a range such as 'gym:chain_sum?max_terms=2..8'."
        )
    return problems


LEVELS = Method(picker=Levels, preparations=(_need_levels,))
