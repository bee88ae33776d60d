"""The default method. It chooses the others' parts and settings by the data, and by trying the model."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from stepwell.core import Group, Guidance, ModelFacts, Rollout, Task, derive_seed, log
from stepwell.core.reward import scored, without_trace
from stepwell.loop import Context, Method, Recipe, RunConfig
from stepwell.loop.best_checkpoint import near_the_best
from stepwell.methods.aids import AidSettings
from stepwell.methods.algorithms.luck import chance
from stepwell.methods.algorithms.mending import mended_sample
from stepwell.methods.algorithms.nudge import PREFILL, asks_for_number
from stepwell.methods.algorithms.sft import SOLUTIONS_MEASURED, solution_sample
from stepwell.methods.curricula.goldilocks.settings import GoldilocksSettings
from stepwell.methods.job import Job, Load
from stepwell.methods.registry import find_method, find_part, part_names
from stepwell.methods.tarot.scorer import tiers_of

SMALL_SET = 200
VALIDATION_QUESTIONS = 64
TRIAL_TASKS, TRIAL_SAMPLES = 16, 4
NUDGED_TASKS = 32
NO_ANSWERS = (
    "no answers were found, so votes stand in (--answer-column names them, if there are any). "
    "Below 1B parameters, try `stepwell answer` first: its vote, with no training, has done better"
)
Reasons = dict[str, str]
"""Methods to add, each with the reason."""


def recipe_for(config: RunConfig, job: Job, load: Load) -> Recipe:
    return auto(config, job, load) if "auto" in part_names(config.method) else load(*job.prepared(config))


def auto(config: RunConfig, job: Job, load: Load) -> Recipe:
    """The run's config keeps what is chosen here, so a run that has begun never chooses again."""
    config, reasons = fitted_to_data(config, job)
    config, method, problems = job.prepared(config)
    recipe = load(config, replace(method, defaults=(_fitted_to_model, *method.defaults)), problems)

    context, graded = recipe.context, _is_graded(config, method)
    # Until a small model has seen the solutions, they teach more than its own completions. Only this was measured.
    in_math = all(task.kind == "math" for task in context.data)
    config = context.config.by_default(imitate_first=in_math and not (context.facts.large or config.targets))
    if graded and not job.has_begun and not any(part.algorithms for part in _parts(config, job)):
        with without_trace(context.grader):
            tried = _try_hints(context) or _try_nudge(context)
        config, reasons = _adding(tried, config), reasons | tried
    return Recipe(find_method(config.method, job.picker), recipe.problems, replace(context, config=config), reasons)


def fitted_to_data(config: RunConfig, job: Job) -> tuple[RunConfig, Reasons]:
    """The choices that need no model."""
    reasons = {} if job.has_begun else _parts_for(config, _parts(config, job), job.inputs.data)
    config = _adding(reasons, config)
    method = find_method(config.method, job.picker)
    graded = _is_graded(config, method)
    config = config.by_default(
        # Questions from the corpus would say little about the targets.
        validation=0 if config.targets or method.votes else VALIDATION_QUESTIONS,
        drop_copyable=graded,
        discount_luck=graded,
        discount_constants=graded,
        short_first=True,
        coverage=True,
    )
    return config, reasons


def _fitted_to_model(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    # A large model gains by reasoning at length and exploring, which the aids for small ones would narrow.
    aided = _is_graded(config, method) and not model.large
    return config.by_default(
        # A small model's samples at 1 are mostly far worse than its greedy one, which leaves few groups with signal.
        temperature=1.0 if model.large else 0.7,
        mending=aided,
        # A method that visits every task comes back to each soon enough.
        rehearsal=aided and method.selective,
    )


def _is_graded(config: RunConfig, method: Method) -> bool:
    """Only with the built-in graders is it known what the reward wants."""
    return not (config.reward or method.votes)


def _parts(config: RunConfig, job: Job) -> list[Method]:
    return [find_part(name, job.picker) for name in part_names(config.method)]


def _adding(reasons: Reasons, config: RunConfig) -> RunConfig:
    for name, reason in reasons.items():
        log.info("Using %s, since %s.", name, reason)
    return config.model_copy(update={"method": "+".join([config.method, *reasons])})


def _parts_for(config: RunConfig, named: Sequence[Method], data: Sequence[Task]) -> Reasons:
    """What the `named` methods leave open."""
    has_source = any(method.source for method in named)
    graded = not (config.reward or any(method.scorer for method in named))
    if graded and not has_source and not any(task.labelled for task in data):
        return {"ttrl": NO_ANSWERS}
    reasons = {}
    if config.targets and data and not has_source:
        reasons["ttc"] = "there are targets to retrieve problems for"
    if graded and any(map(tiers_of, data)):
        reasons["tarot"] = "the problems have tiers of tests"
    if any(method.picker or method.votes for method in named) or "sft" in part_names(config.method):
        return reasons
    return reasons | _picker_for(config, data)


def _picker_for(config: RunConfig, data: Sequence[Task]) -> Reasons:
    if config.stated.keys() & GoldilocksSettings.model_fields:
        return {"goldilocks": "one of its settings was given"}
    if len(data) <= SMALL_SET:
        return {"uniform": f"there are only {len(data)} problems, so the run can take them all in turn"}
    if fmean(chance(task) > 0 for task in data) > 0.5:
        return {"uniform": "the answers can be guessed, and a teacher would take lucky guesses for progress"}
    return {"goldilocks": "its teacher seeks out the problems that are within reach"}


def _try_hints(context: Context) -> Reasons:
    """Solutions are for a model that can't find its own. One that can may be harmed by another's style."""
    seed = derive_seed(context.config.seed, "trial")
    if not (context.config.part(AidSettings).try_hints and _solutions_earn_the_reward(context, seed)):
        return {}
    groups = scored(context.grader, context.ask(_some(context.data, TRIAL_TASKS, seed), TRIAL_SAMPLES, seed))
    unsolved = [not any(verdict.solved for verdict in group.verdicts) for group in groups if group.rewards]
    if sum(unsolved) <= len(unsolved) / 2:
        return {}
    return {"hints": f"there are worked solutions, and no reply solved {sum(unsolved)} of {len(unsolved)} problems"}


def _solutions_earn_the_reward(context: Context, seed: int) -> bool:
    """As the grader would see them from the model. Imitating what it rejects would only undo what rewards teach."""

    def as_rollout(task: Task) -> Group | None:
        if not (sample := solution_sample(task, context)):
            return None
        text = context.model.renderer.completion_text(sample.prompt, sample.targets)
        return Group(task=task, rollouts=(Rollout(text=text),))

    drawn = _some([task for task in context.data if task.solution], SOLUTIONS_MEASURED, seed)
    groups = list(islice(filter(None, map(as_rollout, drawn)), TRIAL_TASKS))
    rejected = [group.verdicts[0] for group in scored(context.grader, groups) if not group.verdicts[0].solved]
    if len(rejected) > len(groups) / 2:
        found = len(rejected), len(groups), rejected[0].reason
        log.warning("The worked solutions are not used, since %d of %d fail as replies (the first: %s).", *found)
        return False
    return bool(groups)


def _try_nudge(context: Context) -> Reasons:
    config, prefill = context.config, context.model.renderer.completion_tokens(PREFILL)
    if not config.part(AidSettings).try_nudge or context.facts.large or config.reply_start:
        return {}
    sums = list(filter(asks_for_number, context.data))
    if len(sums) <= len(context.data) / 2 or len(prefill) >= config.max_new_tokens / 2:
        return {}
    # On questions that are out of reach both ways fail, and short ones are more often within it.
    drawn = _some(sums, 4 * NUDGED_TASKS, derive_seed(config.seed, "nudge"))
    tasks = sorted(drawn, key=lambda task: len(task.question))[:NUDGED_TASKS]
    plain = _on_track(context, context.ask_greedily(tasks))
    nudged = _on_track(context, context.ask_greedily(tasks, [Guidance(prefill)] * len(tasks)))
    # So few completions can only show that the prefill harms. Where it ties, its sums still give more to learn from.
    if not (any(nudged) and near_the_best(nudged, [plain])):
        return {}
    found = f"{sum(nudged)} of {len(tasks)} were right or nearly so with it, and {sum(plain)} without"
    return {"nudge": f"replies that begin with {PREFILL!r} show their sums, and do about as well or better: {found}"}


def _on_track(context: Context, groups: Sequence[Group]) -> list[bool]:
    return [group.verdicts[0].solved or bool(mended_sample(group, context)) for group in scored(context.grader, groups)]


def _some(tasks: Sequence[Task], count: int, seed: int) -> list[Task]:
    return random.Random(seed).sample(tasks, min(count, len(tasks)))
