"""Tells a source of classes from a source of problems, by its answers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from stepwell.core import Task
from stepwell.data.columns import CLASS_COLUMNS, PROBLEM_COLUMNS, normal_name
from stepwell.data.report import Report

MOST_LABELS = 200
FEW_LABELS = 10
LONGEST_LABEL = 80

_WORD = re.compile(r"[^\W\d_][^\\^=$*+{}]*\+*")
_NUMBER = re.compile(r"[-+$]?[\d.,/]+%?")
_NUMERALS = re.compile(r"\d[\d.,:/-]*")
_DIGITS = re.compile(r"(\d+)")


def holds_labels(tasks: Collection[Task], report: Report) -> bool:
    """Whether a few answers repeat. Sums repeat too, so numbers count only as the classes of texts."""
    answers = {task.answer.casefold() for task in tasks if task.answer is not None}
    if not 2 <= len(answers) <= MOST_LABELS or max(map(len, answers)) > LONGEST_LABEL:
        return False
    # A file of responses repeats each question, and its answer with it.
    repeats = len({task.question for task in tasks if task.answer is not None}) >= 2 * len(answers)
    of_texts = not _read_from(report, "question", PROBLEM_COLUMNS)
    is_binary = answers == {"0", "1"}
    if _read_from(report, "answer", (*CLASS_COLUMNS, "target") if is_binary and of_texts else CLASS_COLUMNS):
        if all(map(_NUMBER.fullmatch, answers)):
            return (of_texts or is_binary) and (repeats or len(answers) <= FEW_LABELS) and not _are_sums(tasks)
        if repeats or (of_texts and len(answers) <= FEW_LABELS):
            return of_texts or not any("\\" in answer or _NUMBER.fullmatch(answer) for answer in answers)
    # Lone letters are options that the question lists, or variables.
    words = sum(bool(_WORD.fullmatch(answer)) and (len(answer) > 1 or not answer.isascii()) for answer in answers)
    return repeats and 2 * words > len(answers) and not any(map(_NUMBER.fullmatch, answers))


def _are_sums(tasks: Collection[Task]) -> bool:
    return 3 * sum(len(_NUMERALS.findall(task.question)) > 1 for task in tasks) > 2 * len(tasks)


def _read_from(report: Report, field: str, names: Collection[str]) -> bool:
    return any(normal_name(column) in names for column in report.mapping.get(field, ()))


def label_key(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def spellings(tasks: Collection[Task]) -> dict[str, str]:
    """Each label as it is most often spelled, by its key. The order of rows makes no difference."""
    counts = Counter(task.answer for task in tasks if task.answer is not None)
    chosen = {label_key(label): label for label in sorted(counts, key=lambda label: (counts[label], label))}
    return {key: chosen[key] for key in sorted(chosen, key=_natural_order)}


def _natural_order(label: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), label) + label
