"""The methods that `auto` adds, to fit the input."""

import random
from collections.abc import Sequence
from statistics import fmean

from stepwell.core import Group, Task, derive_seed
from stepwell.core.given import Given
from stepwell.core.reward import scored, without_trace
from stepwell.loop import Context, Method
from stepwell.methods.auto.luck import chance
from stepwell.methods.goldilocks.settings import GoldilocksSettings
from stepwell.methods.hints.sft import share_too_long
from stepwell.methods.tarot.scorer import tiers_of

SMALL_SET = 200
TRIAL_TASKS, TRIAL_SAMPLES = 16, 4
NO_ANSWERS = (
    "no answers were found, so votes stand in (--answer-column names them, if there are any). "
    "Below 1B parameters, try `stepwell answer` first: its vote, with no training, has done better"
)

Choices = dict[str, str]
"""Methods to add, each with the reason."""


def by_data(given: Given, named: Sequence[Method], data: Sequence[Task]) -> Choices:
    """What the `named` methods leave open, chosen before the model loads."""

    def named_has(part: str) -> bool:
        return any(getattr(method, part) for method in named)

    graded = not (given["reward"] or named_has("scorer"))
    if graded and not named_has("source") and not any(task.labelled for task in data):
        return {"ttrl": NO_ANSWERS}
    chosen = {}
    if given["targets"] and data and not named_has("source"):
        chosen["ttc"] = "there are targets to retrieve problems for"
    if graded and any(map(tiers_of, data)):
        chosen["tarot"] = "the problems have tiers of tests"
    if named_has("picker") or any({"asks targets", "samples nothing"} & method.traits for method in named):
        return chosen
    return chosen | _picker(given, data)


def _picker(given: Given, data: Sequence[Task]) -> Choices:
    if given.idle.keys() & GoldilocksSettings.model_fields:
        return {"goldilocks": "one of its settings was given"}
    if len(data) <= SMALL_SET:
        return {"uniform": "a run can visit all of so few problems, which does better than picking among them"}
    if fmean(chance(task) > 0 for task in data) > 0.5:
        return {"uniform": "the answers can be guessed, and a teacher would take lucky guesses for progress"}
    return {"goldilocks": "its teacher seeks out the problems that are within reach"}


def can_hint(method: Method, context: Context) -> bool:
    """The user's own reward may want something other than what the solutions show."""
    taken = method.collector or "asks targets" in method.traits or context.given["reward"]
    return not taken and share_too_long(context) < 1


def by_trial(groups: Sequence[Group]) -> Choices:
    """Solutions are for a model that can't find its own. One that can may be harmed by another's style."""
    unsolved = [not any(verdict.solved for verdict in group.verdicts) for group in groups if group.rewards]
    if sum(unsolved) <= len(unsolved) / 2:
        return {}
    return {"hints": f"there are worked solutions, and no reply solved {sum(unsolved)} of {len(unsolved)} problems"}


def trial(context: Context, tasks: int = TRIAL_TASKS, samples: int = TRIAL_SAMPLES) -> list[Group]:
    """Scored groups of a few random tasks. They count in the run's cost."""
    seed = derive_seed(context.seed, "trial")
    groups = context.solver.ask(random.Random(seed).sample(context.data, min(tasks, len(context.data))), samples, seed)
    with without_trace(context.grader):
        return scored(context.grader, groups)
