"""Only success beyond guessing is signal.

A lone success gets a group's largest advantage, whether it was worked out or guessed. Among problems that are too hard,
guesses are most of the successes, and the model learns to guess. In code, the guess is a constant, and the prompt's
example even shows one that passes a test.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from stepwell.core import Group, Task, Verdict, log
from stepwell.core.code_tests import CodeTest
from stepwell.loop import Method, Problems, RunConfig
from stepwell.methods.aids import AidSettings
from stepwell.rewards.voting import is_copied

LARGEST_SHARE = 0.25
"""Beyond this, finding the number is the task itself."""


def chance(task: Task) -> float:
    """Of a blind guess being right."""
    if options := task.choices or task.labels:
        return 1 / len(options)
    return 0.5 if (task.answer or "").casefold() in ("yes", "no", "true", "false") else 0.0


def can_be_copied(task: Task) -> bool:
    return task.kind == "math" and is_copied(task.answer or "", task)


def luck_discount(group: Group) -> float:
    """Where guessing would explain the successes, their advantage is about 1, in place of √(wrong / right)."""
    right, tried = sum(verdict.solved for verdict in group.verdicts), len(group.rewards)
    guessed = tried * (p := chance(group.task))
    if not 0 < right < tried / 2 or right > guessed + 2 * math.sqrt(guessed * (1 - p)):
        return 1.0
    return math.sqrt(right / (tried - right))


def _wanted(test: CodeTest) -> tuple[str, ...]:
    """The results that pass the test. Empty for a script, which may check many."""
    if test.style != "assert":
        return test.expected
    _, sign, result = (source := test.input.strip()).rpartition("==")
    return (result.strip(),) if sign and "\n" not in source else ()


def _is_like_a_constant(tests: Sequence[CodeTest], verdict: Verdict) -> bool:
    results = {_wanted(test) for test in compress(tests, verdict.tests)}
    return bool(verdict.score) and not verdict.solved and len(results) == 1 and () not in results


def without_constants(group: Group) -> Group:
    """A wrong program earns nothing by tests that all want one result. Tiers have their own rule, and more tests."""
    if not (suite := group.task.suite) or any(test.tier for test in suite.tests):
        return group
    verdicts = (replace(own, score=0.0) if _is_like_a_constant(suite.tests, own) else own for own in group.verdicts)
    return replace(group, verdicts=tuple(verdicts))


def without_copyable(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if not config.part(AidSettings).drop_copyable:
        return problems
    kept = [task for task in problems.train if not can_be_copied(task)]
    if not 0 < (lucky := len(problems.train) - len(kept)) <= LARGEST_SHARE * len(problems.train):
        return problems
    log.info(
        "Left out %d tasks whose answer is a number in the question, since they would teach the model to copy.", lucky
    )
    return replace(problems, train=kept, counts=problems.counts | {"lucky_removed": lucky})
