"""The weights that are to be a run's result, and a rule for choosing among noisy checks."""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev

from stepwell.core import Group, State, Task
from stepwell.loop.context import Context

RECENCY = 4
"""Step t counts in the average as t to this power, so about the last third of a run of any length makes it."""


class BestCheckpoint:
    """Methods take weights to try or keep. Empty ones stand for the learner's own."""

    def __init__(self, context: Context, *, averages: bool) -> None:
        self.context = context
        self.averages = averages and bool(context.config.lora_rank)  # Full weights would need two more models' memory.
        self.average: State = {}
        self.kept: State = {}

    def update_average(self, step: int) -> None:
        if self.averages:
            share, weights = (RECENCY + 1) / (RECENCY + step), self._copied_weights()
            self.average = {name: old.lerp(weights[name], share) for name, old in (self.average or weights).items()}

    def ask(self, tasks: Sequence[Task], weights: State) -> list[Group]:
        plan = self.context.plan
        began = plan.spent
        with self.context.learner.trying(weights):
            groups = self.context.ask_greedily(tasks)
        if groups:
            plan.note_check(plan.spent - began, groups)
        return groups

    def keep(self, weights: State) -> None:
        self.kept = weights or self._copied_weights()

    def restore(self) -> None:
        self.context.learner.load_weights(self.kept)

    def _copied_weights(self) -> State:
        return {name: weight.to("cpu", copy=True) for name, weight in self.context.learner.weights().items()}


def near_the_best(scores: Sequence[float], earlier: Sequence[Sequence[float]]) -> bool:
    """Within one standard error.

    So few questions can't rank close checks, and the best of them is mostly the luckiest. A later one has learnt more.
    """
    differences = [new - old for new, old in zip(scores, max(earlier, key=fmean), strict=True)]
    return fmean(differences) >= -pstdev(differences) / math.sqrt(len(scores))
