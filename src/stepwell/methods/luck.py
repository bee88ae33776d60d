"""Only success beyond guessing is signal.

A lone success gets a group's largest advantage, whether it was worked out or guessed. Among problems that are too hard,
guesses are most of the successes, and the model learns to guess.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from stepwell.core import Group, Hook, Step, Task, log
from stepwell.core.given import Given
from stepwell.core.settings import Settings, setting
from stepwell.grading.voting import is_copied
from stepwell.loop import Context, Method, Problems

LARGEST_SHARE = 0.25
"""Beyond this, finding the number is the task itself."""


class LuckSettings(Settings):
    topic = "Run"
    discount_luck: bool = setting(lambda _: False, "Learn less from answers that can be guessed. Default: with auto.")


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
        self.applies = context.given["discount_luck"]

    def lessons(self, step: Step, groups: Sequence[Group]) -> Sequence[Group]:
        return list(map(discounted, groups)) if self.applies else groups


def _without_lucky(given: Given, problems: Problems) -> Problems:
    if not given["discount_luck"] or given["reward"]:
        return problems
    kept = [task for task in problems.train if not can_be_copied(task)]
    if not 0 < (lucky := len(problems.train) - len(kept)) <= LARGEST_SHARE * len(problems.train):
        return problems
    log.info("Left out %d tasks whose answer is a number in the question. --no-discount-luck keeps them.", lucky)
    return replace(problems, train=kept, counts=problems.counts | {"lucky_removed": lucky})


LUCK = Method(settings=(LuckSettings,), preparations=(_without_lucky,), hooks=(Discount,))
