"""Sorts answers into blocs of equivalent ones, without comparing every pair.

Each answer gets keys, from its spelling and its values. Two that share no key can't be equivalent.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

from stepwell.grading.equivalence import Verbatim, equivalent, is_text, tidy
from stepwell.grading.literals import compare_literals
from stepwell.grading.numbers import parse_number
from stepwell.sandbox.worker import Worker, WorkerFailed

FEW = 8
"""For no more distinct answers than this, comparing them all is as quick."""
SECONDS = 5.0
RESOLUTION = 1e-5
"""Coarser than any rounding that `equivalent` forgives."""
LARGEST = 10**300

Keys = frozenset[str | int] | None
"""None for an answer that must be compared with every other."""

# Alternatives, times, ratios, lettered options, worked sums and decimal commas have rules of their own.
_OWN_RULES = re.compile(r"\sor\s|:|^\(? ?[A-Za-z] ?(?:[.)]|$)|^[-+*/×÷\d\s.,()]+=|^-?\d+,(?!\d{3}\b)\d+(?![\d,])")


def _near(values: Iterable[float]) -> set[int]:
    """Two neighbouring cells each, so that values on either side of a border meet."""
    return {math.floor(math.asinh(value) / RESOLUTION) + step for value in values for step in (0, 1)}


@cache
def _worker() -> Worker:
    return Worker("stepwell.grading.magnitudes")


@lru_cache(maxsize=65536)
def _magnitudes(answer: str) -> list[float] | None:
    try:
        return _worker().call([answer], SECONDS)
    except WorkerFailed:
        return None


def _has_own_rules(answer: str) -> bool:
    text = tidy(answer)
    return bool(_OWN_RULES.search(text)) or compare_literals(text, text) is not None


def _is_formula(answer: str) -> bool:
    return not (isinstance(answer, Verbatim) or parse_number(answer) or is_text(answer) or _has_own_rules(answer))


def _keys(answer: str, among_formulas: bool) -> Keys:
    if _has_own_rules(answer) and not isinstance(answer, Verbatim):
        return None
    spelling, values = tidy(answer).casefold().replace(" ", ""), []
    if number := parse_number(answer):
        if abs(number.value) > LARGEST:
            return None
        values = [float(number.value), *([float(number.value / 100)] if number.percent else [])]
    # Beside a formula, a number is read as one too, and perhaps differently.
    if among_formulas and (number or not is_text(answer)):
        if (more := _magnitudes(answer)) is None:
            return None
        values += more
    return frozenset({spelling, *_near(values)})


def leaders_of(answers: Iterable[str]) -> dict[str, str]:
    """For each answer, the first that leads a bloc and is equivalent to it, or else itself."""
    leader_of = {answer: answer for answer in answers}
    indexed = len(leader_of) > FEW
    among_formulas = indexed and any(map(_is_formula, leader_of))
    leaders: list[str] = []
    by_key: dict[str | int | None, list[int]] = defaultdict(list)
    for answer in leader_of:
        keys = _keys(answer, among_formulas) if indexed else None
        places = range(len(leaders)) if keys is None else sorted({p for key in (None, *keys) for p in by_key[key]})
        if (found := next((leaders[p] for p in places if equivalent(leaders[p], answer)), None)) is not None:
            leader_of[answer] = found
            continue
        for key in keys or [None]:
            by_key[key].append(len(leaders))
        leaders.append(answer)
    return leader_of
