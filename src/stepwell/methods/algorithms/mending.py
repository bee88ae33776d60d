"""Learns from replies whose sum is nearly right.

A small model miscalculates about half of its sums, which rewards alone count against the choice of sum. And if it
learnt only from the operations that it already picks, it would soon pick the commonest one for everything.
"""

from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING

from stepwell.core import Group, Rollout, Sample, Step
from stepwell.core.reward import without_trace
from stepwell.grading.mending import mended
from stepwell.loop import Algorithm, Context, Method
from stepwell.methods.aids import AidSettings
from stepwell.rewards.guessing import can_be_copied

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

SHORT_REPLY = 64
"""In tokens. Mending keeps a reply only up to its result, which would cut longer reasoning short."""


def mended_sample(group: Group, context: Context) -> Sample | None:
    """One of the group's completions, put right."""
    task, start = group.task, context.config.reply_start
    if task.kind != "math" or not task.answer or can_be_copied(task):
        return None
    if not (text := mended(task.question, [rollout.text for rollout in group.rollouts], task.answer)):
        return None
    written = text.removeprefix(start) if start else text.lstrip()
    if not (sample := context.model.demonstration(task, written, weight=context.config.group_size / 2)):
        return None
    with without_trace(context.grader):  # It may want the answer in a box, or after the thinking has ended.
        [[verdict]] = context.grader.verdicts([Group(task=task, rollouts=(Rollout(text=text),))])
    return sample if verdict.solved else None


def _with_voted_answer(group: Group) -> Group:
    """A vote can find a result that no reply has calculated rightly."""
    label = next((verdict.label for verdict in group.verdicts if verdict.label), None)
    if not label or median(len(rollout.token_ids) for rollout in group.rollouts) > SHORT_REPLY:
        return group
    return replace(group, task=replace(group.task, answer=label))


class Mending(Algorithm):
    name = "mending"

    def __init__(self, context: Context) -> None:
        self.context, self.is_on = context, context.config.part(AidSettings).mending

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        groups = step.sampled if self.is_on else ()
        mendings = ((group, mended_sample(_with_voted_answer(group), self.context)) for group in groups)
        return [replace(sample, group=step.place_of(group)) for group, sample in mendings if sample]


MENDING = Method(algorithms=(Mending,))
