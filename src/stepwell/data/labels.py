"""Tells a source of classes from a source of problems, by its answers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from stepwell.core import Task
from stepwell.data.columns import CLASS_COLUMNS, PROBLEM_COLUMNS, TEXT_COLUMNS, normal_name
from stepwell.data.report import Report

MANY_LABELS = 200
FEW_LABELS = 10
LONGEST_LABEL = 80
CLOSING_MARKS = " .,;:!?。、।"

_WORD = re.compile(r"[^\W\d_][^\\^=$*+{}]*\+*")
_NUMBER = re.compile(r"[-+$]?[\d.,/]+%?")
_DECIMAL = re.compile(r"[-+$]?\d*\.\d+%?")
_NUMERALS = re.compile(r"\d[\d.,:/-]*")
_DIGITS = re.compile(r"(\d+)")


def holds_labels(tasks: Collection[Task], report: Report) -> bool:
    """Whether the answers repeat. Sums repeat too, so numbers count only as the classes of texts."""
    # A file of responses repeats each question, and its answer with it.
    pairs = {(task.question, label_key(task.answer)) for task in tasks if task.answer is not None}
    uses = Counter(answer for _, answer in pairs)
    answers = set(uses)
    if len(answers) < 2 or max(map(len, answers)) > LONGEST_LABEL:
        return False
    repeats = len({question for question, _ in pairs}) >= 2 * len(answers)
    of_classes = _read_from(report, "answer", CLASS_COLUMNS)
    if len(answers) > MANY_LABELS and (not of_classes or any(map(_DECIMAL.fullmatch, answers))):
        # The answers of a large quiz repeat too, as do scores, but many of them come only once.
        repeats &= 10 * sum(count == 1 for count in uses.values()) <= len(answers)
    of_texts = not _read_from(report, "question", PROBLEM_COLUMNS)
    is_binary = answers == {"0", "1"}
    if _read_from(report, "answer", (*CLASS_COLUMNS, "target") if is_binary and of_texts else CLASS_COLUMNS):
        if all(map(_NUMBER.fullmatch, answers)):
            return (of_texts or is_binary) and (repeats or len(answers) <= FEW_LABELS) and not _are_sums(tasks)
        are_names = of_texts and _read_from(report, "question", TEXT_COLUMNS) and not any(map(_is_free, answers))
        if repeats or are_names or (of_texts and len(answers) <= FEW_LABELS):
            return of_texts or not any("\\" in answer or _NUMBER.fullmatch(answer) for answer in answers)
    # Lone letters are options that the question lists, or variables.
    words = sum(bool(_WORD.fullmatch(answer)) and (len(answer) > 1 or not answer.isascii()) for answer in answers)
    return repeats and 2 * words > len(answers) and not any(map(_NUMBER.fullmatch, answers))


def _is_free(answer: str) -> bool:
    """Whether an answer is a number, a formula or a sentence, more than the name of a class."""
    return not _WORD.fullmatch(answer) or answer.count(" ") > 4


def _are_sums(tasks: Collection[Task]) -> bool:
    return 3 * sum(len(_NUMERALS.findall(task.question)) > 1 for task in tasks) > 2 * len(tasks)


def _read_from(report: Report, field: str, names: Collection[str]) -> bool:
    return any(normal_name(column) in names for column in report.mapping.get(field, ()))


def label_key(label: str) -> str:
    """Case, spacing and a closing full stop or the like make no other label. The sign of "A+" or "C#" does."""
    plain = _plain(label)
    return plain.rstrip(CLOSING_MARKS) or plain


def _plain(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def spellings(tasks: Collection[Task]) -> dict[str, str]:
    """Each label by its key, as it is most often spelled without a closing mark. The rows' order doesn't matter."""
    counts = Counter(task.answer for task in tasks if task.answer is not None)
    ranked = sorted(counts, key=lambda label: (_plain(label) == label_key(label), counts[label], label))
    chosen = {label_key(label): label for label in ranked}
    return {key: chosen[key] for key in sorted(chosen, key=lambda key: _natural_order(_plain(chosen[key])))}


def _natural_order(label: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), label) + label
