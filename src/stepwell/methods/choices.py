"""The methods that `auto` adds, to fit the input."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from stepwell.core import Group, Rollout, Task, derive_seed, log
from stepwell.core.given import Given
from stepwell.core.reward import scored, without_trace
from stepwell.loop import Context, Method
from stepwell.loop.keeping import near_the_best
from stepwell.methods.auto.luck import chance, grades_by_reference, is_aided
from stepwell.methods.auto.mending import mended_lesson
from stepwell.methods.goldilocks.settings import GoldilocksSettings
from stepwell.methods.hints.sft import SOLUTIONS_MEASURED, as_lesson
from stepwell.methods.nudge import OPENING, Nudging, asks_for_number
from stepwell.methods.tarot.scorer import tiers_of

SMALL_SET = 200
TRIAL_TASKS, TRIAL_SAMPLES = 16, 4
NUDGED_TASKS = 32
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
        return {"uniform": f"there are only {len(data)} problems, so the run can take them all in turn"}
    if fmean(chance(task) > 0 for task in data) > 0.5:
        return {"uniform": "the answers can be guessed, and a teacher would take lucky guesses for progress"}
    return {"goldilocks": "its teacher seeks out the problems that are within reach"}


def by_trials(method: Method, context: Context) -> Choices:
    """What only the model's own replies can decide. They count in the run's cost."""
    # The user's own reward may want something other than what solutions or sums show.
    if method.collector or not grades_by_reference(context.given):
        return {}
    with without_trace(context.grader):
        return _hints(context) or _nudge(context)


def _hints(context: Context) -> Choices:
    """Solutions are for a model that can't find its own. One that can may be harmed by another's style."""
    seed = derive_seed(context.seed, "trial")
    if not _solutions_earn_the_reward(context, seed):
        return {}
    groups = scored(context.grader, context.solver.ask(_some(context.data, TRIAL_TASKS, seed), TRIAL_SAMPLES, seed))
    unsolved = [not any(verdict.solved for verdict in group.verdicts) for group in groups if group.rewards]
    if sum(unsolved) <= len(unsolved) / 2:
        return {}
    return {"hints": f"there are worked solutions, and no reply solved {sum(unsolved)} of {len(unsolved)} problems"}


def _solutions_earn_the_reward(context: Context, seed: int) -> bool:
    """As the grader would see them from the model. Imitating what it rejects would only undo what rewards teach."""
    drawn = _some([task for task in context.data if task.solution], SOLUTIONS_MEASURED, seed)
    lessons = list(islice(filter(None, (as_lesson(task, context) for task in drawn)), TRIAL_TASKS))
    as_seen = context.solver.responder.prompter.response
    replies = [replace(g, rollouts=(Rollout(text=as_seen(g.prompt_ids, g.rollouts[0].token_ids)),)) for g in lessons]
    rejected = [g.verdicts[0] for g in scored(context.grader, replies) if not g.verdicts[0].solved]
    if len(rejected) > len(lessons) / 2:
        found = len(rejected), len(lessons), rejected[0].reason
        log.warning("The worked solutions are not used, since %d of %d fail as replies (the first: %s).", *found)
        return False
    return bool(lessons)


def _nudge(context: Context) -> Choices:
    if not is_aided(given := context.given) or given["reply_start"]:
        return {}
    if len(sums := list(filter(asks_for_number, context.data))) <= len(context.data) / 2:
        return {}
    if len((nudging := Nudging(context)).opening) >= given["max_new_tokens"] / 2:
        return {}
    # On questions that are out of reach both ways fail, and short ones are more often within it.
    drawn = _some(sums, 4 * NUDGED_TASKS, derive_seed(context.seed, "nudge"))
    tasks = sorted(drawn, key=lambda task: len(task.question))[:NUDGED_TASKS]
    plain = _on_track(context, context.solver.ask(tasks, 1, seed=0, temperature=0))
    nudged = _on_track(context, nudging.greedy(tasks))
    # So few replies can only show that the opening harms. Where it ties, its sums still give more to learn from.
    if not (any(nudged) and near_the_best(nudged, [plain])):
        return {}
    found = f"{sum(nudged)} of {len(tasks)} were right or nearly so with it, and {sum(plain)} without"
    return {"nudge": f"replies that begin with {OPENING!r} show their sums, and do about as well or better: {found}"}


def _on_track(context: Context, groups: Sequence[Group]) -> list[bool]:
    return [g.verdicts[0].solved or bool(mended_lesson(g, context)) for g in scored(context.grader, groups)]


def _some(tasks: Sequence[Task], count: int, seed: int) -> list[Task]:
    return random.Random(seed).sample(tasks, min(count, len(tasks)))
