"""Learns from replies whose sum is nearly right.

A small model miscalculates about half of its sums, which rewards alone count against the choice of sum. And if it
learnt only from the operations that it already picks, it would soon pick the commonest one for everything.
"""

from collections.abc import Sequence

from stepwell.core import Group, Hook, Rollout, Step
from stepwell.core.reward import without_trace
from stepwell.grading.mending import mended
from stepwell.loop import Context, Problems
from stepwell.methods.auto.luck import can_be_copied, is_aided


def mended_lesson(group: Group, context: Context) -> Group | None:
    """One of the group's replies, put right, for the update to imitate."""
    task, start = group.task, context.solver.responder.prompter.form.reply_start
    if task.kind != "math" or not task.answer or can_be_copied(task):
        return None
    if not (text := mended(task.question, [rollout.text for rollout in group.rollouts], task.answer)):
        return None
    written = text.removeprefix(start) if start else text.lstrip()
    if not (lesson := context.solver.lesson(task, written, weight=context.given["group_size"] / 2)):
        return None
    with without_trace(context.grader):  # It may want the answer in a box, or after the thinking has ended.
        [[verdict]] = context.grader.verdicts([Group(task=task, rollouts=(Rollout(text=text),))])
    return lesson if verdict.solved else None


class Mending(Hook):
    name = "mending"

    def __init__(self, context: Context, problems: Problems) -> None:
        self.context = context

    def lessons(self, step: Step, groups: Sequence[Group]) -> Sequence[Group]:
        if not is_aided(self.context.given):
            return groups
        return [*groups, *filter(None, (mended_lesson(group, self.context) for group in step.sampled))]
