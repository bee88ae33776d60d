"""Draws a lesson from math groups in which every reply is wrong.

A reply that runs on, gives no answer or repeats a number from the question could not have been right. One that works
out an answer could. Preferring it teaches a small model to try, long before it succeeds often enough to learn that.
"""

from collections.abc import Sequence
from dataclasses import replace

from stepwell.core import Group, Hook, Rollout, Step, Task, Verdict
from stepwell.grading.settings import AnswerFormat
from stepwell.grading.voting import is_copied, stated_answer
from stepwell.loop import Context, Problems
from stepwell.methods.auto.luck import can_be_copied, chance, lacks_signal

PAIR = (Verdict(score=1.0), Verdict(score=0.0))
WEIGHT = 2**0.5
"""Makes the pair's standardised advantages ±1."""


def is_attempt(task: Task, rollout: Rollout, answer_format: AnswerFormat) -> bool:
    answer = stated_answer(task, rollout, answer_format) if rollout.finish == "stop" else None
    return answer is not None and not is_copied(answer, task)


def with_attempt_preferred(group: Group, answer_format: AnswerFormat) -> Group:
    """One reply of each sort is kept, since the whole group would triple the cost of a step."""
    task = group.task
    if task.kind != "math" or set(group.rewards) != {0} or group.hinted or chance(task) or can_be_copied(task):
        return group
    scored = (r for r, verdict in zip(group.rollouts, group.verdicts, strict=True) if verdict.score is not None)
    sorts = {is_attempt(task, rollout, answer_format): rollout for rollout in scored}
    if len(sorts) < 2:
        return group
    return replace(group, rollouts=(sorts[True], sorts[False]), verdicts=PAIR, weight=WEIGHT)


class Attempts(Hook):
    name = "attempts"

    def __init__(self, context: Context, problems: Problems) -> None:
        self.applies = lacks_signal(context.given)
        self.answer_format = context.given["answer_format"]

    def lessons(self, step: Step, groups: Sequence[Group]) -> Sequence[Group]:
        return [with_attempt_preferred(group, self.answer_format) for group in groups] if self.applies else groups
