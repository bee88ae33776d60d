"""The replies that the data knows, as samples to imitate."""

import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from stepwell.core import Group, InputError, ModelFacts, Rollout, Sample, Task, Transcript, Verdict, log
from stepwell.core.reward import scored, without_trace
from stepwell.envs.settings import EpisodeSettings
from stepwell.kinds import kind_of, worked_reply
from stepwell.kinds.code import FENCE
from stepwell.loop import Context, RunConfig
from stepwell.methods.aids import AidSettings
from stepwell.rewards.combined import CombinedReward

MEASURED, GRADED = 200, 16
RATE_FACTOR = 8
"""A known reply gives a far less noisy gradient than rewards do, and so bears a higher rate."""


def imitation_rate(config: RunConfig, model: ModelFacts) -> float:
    return float(f"{RATE_FACTOR * config.usual_learning_rate(model):.2g}")


def with_known_replies(tasks: Sequence[Task], config: EpisodeSettings) -> list[Task]:
    """Where a kind's answers must be worked out and some tasks show how, a bare answer would undo their lesson."""
    if config.has_episodes:  # Any other reply would teach the model to go without its tools.
        return [task for task in tasks if task.recording]
    worked = {task.kind for task in tasks if task.solution and kind_of(task).needs_working}
    return [task for task in tasks if task.solution or (task.answer and task.kind not in worked)]


def after_start(reply: str, start: str) -> str | None:
    """What is left to write once the prompt has begun the reply. None for a program that begins otherwise."""
    if reply.startswith(start):
        return reply.removeprefix(start)
    if start.count(FENCE) % 2:
        _, newline, begun = start.rpartition(FENCE)[2].partition("\n")
        program = reply.partition(FENCE)[2].partition("\n")[2] if FENCE in reply else f"{reply}\n{FENCE}"
        return ("" if newline else "\n") + program.removeprefix(begun) if program.startswith(begun) else None
    gap = "\n" if reply.startswith(FENCE) else " "
    return reply if start[-1].isspace() else gap + reply


def reply_sample(task: Task, reply: str, context: Context, weight: float = 1.0) -> Sample | None:
    text = after_start(reply, context.config.reply_start)
    return context.model.demonstration(task, text, weight) if text and reply else None


def known_sample(task: Task, context: Context, weight: float = 1.0) -> Sample | None:
    if task.recording:
        return context.model.recorded(task, weight)
    return reply_sample(task, worked_reply(task, context.config.answer_format), context, weight)


def learns_start(config: RunConfig) -> bool:
    return bool(config.reply_start) and config.part(AidSettings).learn_start


def start_sample(task: Task, context: Context, group: int | None, weight: float = 1.0) -> Sample:
    """Teaches the reply's start, which is otherwise a part of the prompt."""
    return replace(Sample.of(*context.model.renderer.start_apart(task), weight), group=group)


def graded_as_replies(tasks: Sequence[Task], samples: Sequence[Sample], context: Context) -> list[Verdict]:
    """As the grader would see them from the model. Imitating what it rejects would only undo what rewards teach."""
    groups = []
    for task, sample in zip(tasks, samples, strict=True):
        rollout = Rollout(text=context.model.renderer.completion_text(sample.prompt, sample.targets))
        if task.recording:
            rollout = Rollout(text=task.recording[-1]["content"], transcript=Transcript(messages=task.recording))
        groups.append(Group(task=task, rollouts=(replace(rollout, token_ids=sample.targets),)))
    with without_trace(context.grader):
        return [group.verdicts[0] for group in scored(context.grader, groups)] if groups else []


def answers_are_replies(tasks: Sequence[Task]) -> bool:
    """Whether the answer is all that a reply to these needs, as a label, a query or a call is."""
    return not (kind_of(tasks[0]).needs_working or tasks[0].recording) and any(task.answer for task in tasks)


def accepted_replies(context: Context) -> dict[str, tuple[list[Task], list[Verdict]]]:
    """By kind, the tasks with known replies and the verdicts on a few, if most of those are right."""
    grader = context.grader
    if context.config.environment:  # A recording can't be scored without playing it, so it is taken on trust.
        recorded = with_known_replies(context.data, context.config)
        return {kind: ([task for task in recorded if task.kind == kind], []) for kind in {t.kind for t in recorded}}
    if isinstance(grader, CombinedReward) and (len(grader.terms) > 1 or grader.measure):
        return {}  # A right answer may earn only one of the terms, and imitating it would forgo the others.
    known, accepted = with_known_replies(context.data, context.config), {}
    for kind in sorted({task.kind for task in known}):
        tasks = [task for task in known if task.kind == kind]
        verdicts = _some_verdicts(tasks, context)
        rejected = [verdict for verdict in verdicts if not verdict.solved]
        if len(rejected) < len(verdicts) / 2:
            accepted[kind] = tasks, verdicts
        elif rejected and any(task.solution or task.recording for task in tasks):
            what = "recorded episodes" if tasks[0].recording else "worked solutions"
            found = len(rejected), len(verdicts), rejected[0].reason
            log.warning("The %s are not used, since %d of %d fail as replies (the first: %s).", what, *found)
    return accepted


def _some_verdicts(tasks: Sequence[Task], context: Context) -> list[Verdict]:
    drawn = random.Random(0).sample(tasks, min(GRADED, len(tasks)))
    fitting = [(task, sample) for task in drawn if (sample := known_sample(task, context))]
    return graded_as_replies([task for task, _ in fitting], [sample for _, sample in fitting], context)


def longest_reply(tasks: Sequence[Task], context: Context) -> int:
    """In tokens, leaving aside the longest in a hundred."""
    measured = tasks[:: 1 + len(tasks) // MEASURED]
    renderer = context.model.renderer

    def length(task: Task) -> int:
        turns = [len(renderer.turn_tokens(turn)) for turn in task.recording if turn["role"] == "assistant"]
        return max(turns or [len(renderer.reply_tokens(worked_reply(task, context.config.answer_format)))])

    lengths = sorted(map(length, measured))
    return lengths[-1 - len(lengths) // 100] if lengths else 0


def check_lengths(tasks: Sequence[Task], context: Context) -> None:
    measured = tasks[:: 1 + len(tasks) // MEASURED]
    skipped = fmean([known_sample(task, context) is None for task in measured] or [1])
    cause = f"don't fit in {context.config.max_new_tokens} tokens"
    if context.config.reply_start:
        cause += " or can't follow --reply-start"
    if skipped == 1:
        raise InputError(f"The replies to imitate {cause}. Raise --max-new-tokens.")
    if skipped:
        log.warning("About %.0f%% of the replies to imitate %s, and are skipped.", 100 * skipped, cause)
