"""Variants that are valid by construction: the numbers change in a question and in its working together."""

import random
import re
from collections.abc import Callable, Sequence
from fractions import Fraction

from stepwell.core import Task
from stepwell.grading.working import Sum, each_number, is_countable, sums_behind, with_numbers, worked_out

TRIES = 300
NUMBER_EDITS: dict[str, Callable[[int], tuple[int, int]]] = {
    "small numbers": lambda _: (2, 12),
    "smaller numbers": lambda number: (2, max(number, 12)),
    "numbers alike": lambda number: (max(2, number // 2), 2 * number + 1),
}
"""The least and the most that each lets a number become."""
SWAP = "swapped values"
SWAPPED_KINDS = ("json", "call", "sql")
# Formulas, times, fractions, percentages and ordinals hold numbers that mean more than an amount.
_NOT_AMOUNTS = re.compile(r"[\\^_]|\d[:/]\d|\d ?(?:%|percent)|\d[^\W\d]|[^\W\d]\d")


def has_amounts(question: str) -> bool:
    """With a number that stands twice, it would be unclear which of the two a sum means."""
    given = each_number(question)
    are_whole = all(number.denominator == 1 for number in given)
    return 1 < len(given) == len(set(given)) and are_whole and not _NOT_AMOUNTS.search(question)


def can_be_edited(task: Task) -> bool:
    return task.kind in SWAPPED_KINDS or (task.kind == "math" and not task.choices and has_amounts(task.question))


def working_for(label: str, question: str, reply: str, stated: str) -> list[Sum]:
    """The reply's sums, if they truly come to the label."""
    sums, given = sums_behind(question, reply, stated), each_number(question)
    results = worked_out(sums, {})
    is_clear = len({*given, *(step.result for step in sums)}) == len(given) + len(sums)
    return sums if is_clear and is_countable(results) and str(results[-1]) == label else []


def edited(question: str, working: Sequence[Sum], edit: str, rng: random.Random) -> tuple[str, str] | None:
    """A question and its answer. The numbers keep their order of size, and every result is whole and positive."""
    given = sorted(each_number(question))
    used = {operand for step in working for operand in step.operands}
    for _ in range(TRIES):
        # A number that the working leaves out may still matter, so it stays.
        drawn = [Fraction(rng.randint(*NUMBER_EDITS[edit](int(old)))) if old in used else old for old in given]
        new = dict(zip(given, drawn, strict=True))
        if drawn != given and drawn == sorted(set(drawn)):
            results = worked_out(working, new)
            if is_countable(results) and results[-1] not in drawn:
                return with_numbers(question, new), str(results[-1])
    return None
