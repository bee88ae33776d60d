"""Practises up to just above one level, which rises with success and falls without it."""

import math
import random
from collections.abc import Sequence
from statistics import fmean

from stepwell.core import Group, InputError, Metrics, Picker, State, Task, derive_seed
from stepwell.loop import CurriculumContext, Method, Problems, RunConfig
from stepwell.methods.curricula.uniform import Endless

GROUPS = 8
"""At the current level, before it is judged."""
RISES_AT, FALLS_AT = 0.5, 0.1
UPKEEP, AT_THE_FRONT = 0.03, 0.1
"""Added to the weight of every level, and again to those of the current level and the next."""
REMEMBERED_GROUPS = 16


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
        self._rates = [0.5] * len(self.levels)
        self._recent: list[float] = []

    def propose(self, count: int) -> list[Task]:
        rng = random.Random(derive_seed(self.seed, "levels", self._drawn))
        self._drawn += count
        opened = range(min(self.place + 2, len(self.levels)))
        places = rng.choices(opened, list(map(self._weight, opened)), k=count)
        return [task for place in sorted(set(places)) for task in self._pools[place].propose(places.count(place))]

    def _weight(self, place: int) -> float:
        """By the spread of its rewards, so that a lower level comes back as soon as it is being forgotten."""
        rate = self._rates[place]
        return UPKEEP + math.sqrt(rate * (1 - rate)) + AT_THE_FRONT * (place >= self.place)

    def observe(self, groups: Sequence[Group]) -> None:
        for group in groups:
            solved = group.share_solved
            if solved is None or group.hinted or group.task.level not in self.levels:
                continue
            place = self.levels.index(group.task.level)
            self._rates[place] += (solved - self._rates[place]) / REMEMBERED_GROUPS
            if place == self.place:
                self._recent.append(solved)
        if len(self._recent) >= GROUPS:
            success, self._recent = fmean(self._recent), []
            move = (success >= RISES_AT) - (success < FALLS_AT)
            self.place = min(max(self.place + move, 0), len(self.levels) - 1)

    def metrics(self) -> Metrics:
        return {"level": self.levels[self.place]}

    def state_dict(self) -> State:
        pools = [pool.state_dict() for pool in self._pools]
        results = {"recent": list(self._recent), "rates": list(self._rates)}
        return {"drawn": self._drawn, "place": self.place, "pools": pools, **results}

    def load_state_dict(self, state: State) -> None:
        self._drawn, self.place = state["drawn"], state["place"]
        self._recent, self._rates = list(state["recent"]), list(state["rates"])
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
