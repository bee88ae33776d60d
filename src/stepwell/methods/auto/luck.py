"""Only success beyond guessing is signal.

A lone success gets a group's largest advantage, whether it was worked out or guessed. Among problems that are too hard,
guesses are most of the successes, and the model learns to guess.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from stepwell.core import Group, Hook, Step, Task, log
from stepwell.core.given import Given
from stepwell.grading.voting import is_copied
from stepwell.loop import Context, Problems

LARGEST_SHARE = 0.25
"""Beyond this, finding the number is the task itself."""


def grades_by_reference(given: Given) -> bool:
    """Only then is it known what the reward wants."""
    return not given["reward"] and "asks targets" not in given.traits


def is_aided(given: Given) -> bool:
    """A large model gains by reasoning at length and exploring, which the aids for small ones would narrow."""
    return grades_by_reference(given) and not given.facts.large


def chance(task: Task) -> float:
    """Of a blind guess being right."""
    if options := task.choices or task.labels:
        return 1 / len(options)
    return 0.5 if (task.answer or "").casefold() in ("yes", "no", "true", "false") else 0.0


def can_be_copied(task: Task) -> bool:
    return task.kind == "math" and is_copied(task.answer or "", task)


def discounted(group: Group) -> Group:
    """Where guessing would explain the successes, their advantage is about 1, in place of √(wrong / right)."""
    right, tried = sum(verdict.solved for verdict in group.verdicts), len(group.rewards)
    guessed = tried * (p := chance(group.task))
    if not 0 < right < tried / 2 or right > guessed + 2 * math.sqrt(guessed * (1 - p)):
        return group
    return replace(group, weight=group.weight * math.sqrt(right / (tried - right)))


class Discount(Hook):
    name = "luck"

    def __init__(self, context: Context, problems: Problems) -> None:
        self.applies = grades_by_reference(context.given)

    def lessons(self, step: Step, groups: Sequence[Group]) -> Sequence[Group]:
        return list(map(discounted, groups)) if self.applies else groups


def without_lucky(given: Given, problems: Problems) -> Problems:
    if not grades_by_reference(given):
        return problems
    kept = [task for task in problems.train if not can_be_copied(task)]
    if not 0 < (lucky := len(problems.train) - len(kept)) <= LARGEST_SHARE * len(problems.train):
        return problems
    log.info(
        "Left out %d tasks whose answer is a number in the question, since they would teach the model to copy.", lucky
    )
    return replace(problems, train=kept, counts=problems.counts | {"lucky_removed": lucky})
