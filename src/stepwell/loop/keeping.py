"""What steadies a run's result: an average of its weights, and a rule for choosing among noisy checks."""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev

from stepwell.core import State
from stepwell.loop.solver import Solver

RECENCY = 4
"""Step t counts in the average as t to this power, so about the last third of a run of any length makes it."""


def copied_weights(solver: Solver) -> State:
    return {name: weight.to("cpu", copy=True) for name, weight in solver.learner.weights().items()}


def averaged(average: State, solver: Solver, step: int) -> State:
    rate, weights = (RECENCY + 1) / (RECENCY + step), copied_weights(solver)
    return {name: own.lerp(weights[name], rate) for name, own in (average or weights).items()}


def near_the_best(scores: Sequence[float], earlier: Sequence[Sequence[float]]) -> bool:
    """Within one standard error.

    So few questions can't rank close checks, and the best of them is mostly the luckiest. A later one has learnt more.
    """
    differences = [new - old for new, old in zip(scores, max(earlier, key=fmean), strict=True)]
    return fmean(differences) >= -pstdev(differences) / math.sqrt(len(scores))
