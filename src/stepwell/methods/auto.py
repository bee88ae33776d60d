"""The default method. It measures how far the problems are from the model, and takes the cheapest step with signal."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from stepwell.core import ModelFacts, Task, Verdict, log
from stepwell.core.curriculum import selected_by
from stepwell.core.terminal import without_repeats
from stepwell.kinds import kind_of
from stepwell.loop import Context, Method, Problems, Recipe, RunConfig
from stepwell.methods.algorithms.demonstrations import accepted_replies, answers_are_replies, longest_reply
from stepwell.methods.algorithms.mending import SHORT_REPLY
from stepwell.methods.curricula.goldilocks.settings import GoldilocksSettings
from stepwell.methods.fair_start.choice import length_settings, prompt_settings
from stepwell.methods.fair_start.race import Race
from stepwell.methods.fair_start.start import Start, longest_limit
from stepwell.methods.imitation.labels import labelled
from stepwell.methods.imitation.settings import ImitationSettings
from stepwell.methods.job import Job, Load
from stepwell.methods.registry import find_method, find_part, part_names
from stepwell.methods.tarot.scorer import tiers_of
from stepwell.methods.validation.checks import ENOUGH_QUESTIONS
from stepwell.runs.migrations import Rules, without_copyable

SMALL_SET = 200
ONE_KIND = 0.8
"""Retrieved problems count as of one kind if it has this share."""
VALIDATION_QUESTIONS = 64
CHECK_SHARE = 0.03
"""Of --minutes, for one check on the validation questions."""
PATIENCE, MOST_STEPS = 3, 1000
WORKING_RATE = 2
"""Times the usual rate. At the rate for plain answers, imitated working wears down the model's own arithmetic."""
ANSWER_SLACK = 4
"""A reply that is no more tokens longer than its answer holds no reasoning."""
NO_ANSWERS = (
    "no answers were found, so votes stand in (--answer-column names them, if there are any). "
    "If you only want these answered, `stepwell answer` votes with no training, and has done better"
)
Reasons = dict[str, str]
"""Methods to add, each with the reason."""


def recipe_for(config: RunConfig, job: Job, load: Load) -> Recipe:
    if {"auto", "imitate"} & set(part_names(config.method)) and not job.problems:
        inputs, config = labelled(job.inputs, config)
        job = replace(job, inputs=inputs)
    if "auto" not in part_names(config.method):
        return load(*job.prepared(config))
    with without_repeats():
        return auto(config, job, load)


def auto(config: RunConfig, job: Job, load: Load) -> Recipe:
    """The run's config keeps what is chosen here, so a run that has begun never chooses again."""
    config, reasons = fitted_to_data(config, job)
    trial = _loaded(config, job, load)
    if job.has_begun or not trial.context.data or trial.method.votes:
        return replace(trial, reasons=reasons)

    context = trial.context
    with context.plan.once():
        probed = replace(context, data=_probed_tasks(trial))
        measured, added = _measure(probed, _parts(config, job), _can_race(config, job, probed.data, trial.problems))
    recipe = _loaded(_adding(added, config).by_default(**measured), job, load)
    context.extra.seconds = recipe.context.plan.timings.once = context.plan.timings.once
    return replace(recipe, context=replace(recipe.context, extra=context.extra), reasons=reasons | added)


def _loaded(config: RunConfig, job: Job, load: Load) -> Recipe:
    method = find_method(config.method, job.picker)
    # Questions from the corpus would say little about the targets.
    config = config.by_default(validation=0 if config.targets or method.votes else VALIDATION_QUESTIONS)
    config, method, problems = job.prepared(config, partial(_as_it_began, _is_graded(config, method)))
    has_budget = config.minutes or "steps" in config.stated
    if not has_budget and len(problems.validation) >= ENOUGH_QUESTIONS:
        config = config.by_default(steps=MOST_STEPS, patience=PATIENCE)
    return load(config, replace(method, defaults=(_defaults, *method.defaults)), problems)


def _as_it_began(is_graded: bool, problems: Problems) -> Problems:
    if problems.rules == Rules.CURRENT or not is_graded:
        return problems
    kept = without_copyable(problems.train)
    removed = {"lucky_removed": len(problems.train) - len(kept)} if len(kept) < len(problems.train) else {}
    return replace(problems, train=kept, counts=problems.counts | removed)


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    """For whatever the probe has not decided."""
    graded = _is_graded(config, method)
    return config.by_default(
        # Samples at 1 are mostly far worse than the greedy reply, which leaves few groups with signal.
        temperature=0.7,
        discount_constants=graded,
        mending=graded and not config.has_episodes,
        rehearsal=graded and method.selective,
        short_first=True,
        coverage=True,
        learn_start=not method.votes,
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


def fitted_to_data(config: RunConfig, job: Job) -> tuple[RunConfig, Reasons]:
    """The choices that need no model."""
    reasons = {} if job.has_begun else _parts_for(config, job)
    return _adding(reasons, config), reasons


def _parts_for(config: RunConfig, job: Job) -> Reasons:
    """What the named methods leave open."""
    named, data = _parts(config, job), job.inputs.data
    has_source = any(method.source for method in named)
    graded = not (config.reward or any(method.scorer for method in named))
    if graded and not has_source and not any(task.labelled for task in data):
        return {"ttrl": NO_ANSWERS}
    reasons = {}
    if config.targets and data and not has_source:
        reasons["ttc"] = "there are targets to retrieve problems for"
    if graded and any(map(tiers_of, data)):
        reasons["tarot"] = "the problems have tiers of tests"
    if any(method.votes for method in named):
        return reasons
    if config.stated.keys() & GoldilocksSettings.model_fields and not any(method.picker for method in named):
        reasons["goldilocks"] = "one of its settings was given"
    is_wanted = config.part(ImitationSettings).distills or ImitationSettings.model_fields.keys() & set(job.stated)
    if is_wanted and not any(method.algorithms for method in named):
        reasons["imitate"] = "one of its settings was given"
    return reasons


def _probed_tasks(trial: Recipe) -> Sequence[Task]:
    """With targets, only what is retrieved matters. A few strays of other kinds shouldn't decide anything."""
    if not trial.method.source:
        return trial.context.data
    retrieved = selected_by(trial.method.curriculum(trial.context))
    [(kind, count)] = Counter(task.kind for task in retrieved).most_common(1)
    return [task for task in retrieved if task.kind == kind] if count >= ONE_KIND * len(retrieved) else retrieved


def _can_race(config: RunConfig, job: Job, tasks: Sequence[Task], problems: Problems) -> bool:
    """One instruction serves all questions, so they must be of one kind. A trained model keeps its run's prompt."""
    kinds = {task.kind for task in (*tasks, *problems.evaluation)}
    has_own_lessons = bool({"sft", "hints", "nudge"} & set(part_names(config.method)))
    is_one_of_many = config.targets and job.problems  # Their results are pooled, and so need one prompt.
    return len(kinds) == 1 and not (is_one_of_many or problems.history.form or has_own_lessons)


def _measure(context: Context, named: Sequence[Method], can_race: bool) -> tuple[dict[str, Any], Reasons]:
    """Settings and further methods, from a probe of the untrained model."""
    config, names = context.config, part_names(context.config.method)
    races = can_race and config.stated.get("race", True)
    context = replace(context, config=config.model_copy(update={"race": races}))
    start, taught = _probe(context, may_imitate="imitate" in names or not any(method.algorithms for method in named))

    learns_alone = not (config.reward or taught)
    measured: dict[str, Any] = {
        "race": races,
        "mending": learns_alone and not config.has_episodes and start.usual_tokens <= SHORT_REPLY,
        "rehearsal": learns_alone and start.is_out_of_reach,
    }
    if races:
        # A stronger model's replies may be longer than the policy's.
        may_shorten = not config.part(ImitationSettings).distills
        measured |= prompt_settings(start, context, taught)
        measured |= length_settings(start, context, taught, may_shorten=may_shorten)
    if config.minutes and start.seconds_per_reply and not config.targets:
        affordable = int(60 * config.minutes * CHECK_SHARE / start.seconds_per_reply)
        measured["validation"] = min(VALIDATION_QUESTIONS, max(ENOUGH_QUESTIONS, affordable))

    reasons: Reasons = {}
    if imitates := bool(taught) or "imitate" in names:
        measured |= _imitation_settings(start, context, taught)
    if imitates and "imitate" not in names:
        reasons["imitate"] = "the data has replies that the grader accepts, and those cost less than sampling"
    if not any(method.picker for method in named) and "sft" not in names:
        reasons |= _picker_for(context, start, imitates)
        if "goldilocks" in reasons and config.reward:
            measured |= {"teacher_waits": True, "coverage": False, "short_first": False}
    return measured, reasons


def _probe(context: Context, *, may_imitate: bool) -> tuple[Start, list[Task]]:
    """How the model starts, and the tasks whose known replies it should imitate."""
    measures_length = context.config.race and "max_new_tokens" in context.config.derived
    roomy = replace(context, model=context.model.at_length(longest_limit(context))) if measures_length else context
    known = list(accepted_replies(roomy).values()) if may_imitate else []
    is_settled = bool(known) and all(answers_are_replies(tasks) or tasks[0].recording for tasks, _ in known)
    all_known = [task for tasks, _ in known for task in tasks]
    start = Race(context, longest_reply(all_known, context) if is_settled else None).start()
    return start, [task for tasks, verdicts in known if _imitates(tasks, verdicts, start, context) for task in tasks]


def _imitation_settings(start: Start, context: Context, taught: Sequence[Task]) -> dict[str, Any]:
    config = context.config
    measured: dict[str, Any] = {"imitated_kinds": sorted({task.kind for task in taught})}
    measured["swap_values"] = 0 < len(taught) <= SMALL_SET
    works_alone = not config.has_episodes and any(kind_of(task).needs_working for task in context.data)
    if works_alone and "lr" not in config.stated:
        measured["imitation_lr"] = WORKING_RATE * config.usual_learning_rate(context.facts)
    if not (taught or start.is_out_of_reach):
        measured["imitation_epochs"] = 0
    return measured


def _picker_for(context: Context, start: Start, imitates: bool) -> Reasons:
    config, may_seek = context.config, len(context.data) > SMALL_SET and not imitates
    if may_seek and config.reward and not config.targets:
        return {"goldilocks": "its teacher can take over from uniform picks if few groups have signal"}
    if may_seek and start.is_out_of_reach and not config.reward:
        return {"goldilocks": "most problems are out of reach, and its teacher seeks out the others"}
    return {"uniform": "every problem has something to teach, or there are few enough to take in turn"}


def _imitates(tasks: Sequence[Task], verdicts: Sequence[Verdict], start: Start, context: Context) -> bool:
    """Never at the price of reasoning that helps, nor where the user's reward doesn't prefer them."""
    if tasks[0].recording:  # They were recorded for this, and show calls that sampling may never find.
        return True
    scores = [score for group in start.groups for score in group.rewards]
    earned = median(verdict.score or 0 for verdict in verdicts)
    if context.config.reward and scores and (earned < max(scores) or earned == min(scores)):
        return False
    if start.thinks or start.prompt.style == "reasoning":
        return start.thinks and not start.accuracy and answers_are_replies(tasks)
    if answers_are_replies(tasks):
        return True
    if any(task.solution for task in tasks):
        # Another's way of working may harm a model that can find its own. So may that of a few harder neighbours.
        is_typical = not context.targets or 2 * len(tasks) > len(context.data)
        return start.is_out_of_reach and is_typical
    states_answers = start.usual_tokens <= min(start.limit - 1, longest_reply(tasks, context) + ANSWER_SLACK)
    return states_answers and not context.config.part(ImitationSettings).distills
