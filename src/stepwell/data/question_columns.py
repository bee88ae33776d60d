"""Columns that are named like a question, but whose values show that they don't hold all of it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.core import InputError, Task
from stepwell.data.columns import (
    KNOWN_COLUMNS,
    OTHER_QUESTIONS,
    PROBLEM_COLUMNS,
    find,
    has_column,
    is_blank,
    normal_name,
)
from stepwell.data.questions import PASSAGES
from stepwell.data.report import Report
from stepwell.data.unused import filled, is_metadata

Row = Mapping[Any, Any]

CANDIDATES = (*KNOWN_COLUMNS["question"], *OTHER_QUESTIONS)
WRAPPERS = ("prompt", "messages")
ROWS_PER_STOCK_QUESTION = 10
PUZZLE_PIECES = ("nums", "numbers", "cards")

_GOAL = r"\b(?:makes?|reach|get|obtain|equals?|evaluates|results? in|target)(?: (?:to|of|is|the|number|exactly))*:? "
_NUMBERING = re.compile(
    r"(?:q|question|problem|no|ex|exercise|item|task)?[\s.#(_-]*\d+(?:\.\d+)*\s?\(?[a-z]?[.):]?", re.I
)


def _is_numbering(value: Any) -> bool:
    return isinstance(value, str | int | float) and bool(_NUMBERING.fullmatch(str(value).strip()))


def _distinct(values: Sequence[Any]) -> int:
    return len(set(map(str, values)))


class QuestionColumns:
    """Judges by a source's first rows."""

    def __init__(self, sample: Sequence[Row], taken: Sequence[str]) -> None:
        """`taken` are the columns that the user named for other fields."""
        keys = {normal_name(key): key for row in sample for key in row}
        names = [name for name in dict.fromkeys(CANDIDATES) if name in keys and name not in taken]
        values = {name: filled(sample, keys[name]) for name in names}
        worded = [name for name in names if not all(map(_is_numbering, values[name]))]
        self._idle: list[Any] = []
        """Columns that only number the rows, or are empty throughout."""
        self.subject: Any = None
        """The column that a stock question, such as "Solve the problem.", is asked about."""
        self._question: Any = None
        self._stock: set[str] = set()
        self._wrappers = [keys[name] for name in names if name in WRAPPERS]
        if not any(name in PROBLEM_COLUMNS and name not in (*WRAPPERS, "instruction") for name in names):
            self._wrappers = self._wrappers[:-1]
        if not worded:
            return
        first, *others = worded
        # A remark may stand beside an empty question, but is no reason to ignore it.
        self._idle = [keys[name] for name in names[: names.index(first)] if values[name] or not _is_remark(first)]
        self._question = keys[first]
        if not all(isinstance(value, str) for value in values[first]) or _settles_answer(sample, self._question):
            return
        for name in (*others, *(name for name in PASSAGES if name in keys and name not in taken)):
            if not _is_remark(name) and 2 * _distinct(values[first]) <= _distinct(filled(sample, keys[name])):
                self.subject = keys[name]
                self._stock = {str(row.get(self._question)) for row in sample if not is_blank(row.get(self.subject))}
                self._stock &= set(values[first])
                break

    def lacks_subject(self, row: Row) -> bool:
        return self.subject in row and is_blank(row[self.subject]) and str(row.get(self._question)) in self._stock

    def without_idle(self, row: Row) -> Row:
        """An empty prompt gives way to the question that it would have wrapped."""
        idle = [key for key in self._idle if key in row and (is_blank(row[key]) or _is_numbering(row[key]))]
        idle += [key for key in self._wrappers if key in row and is_blank(row[key])]
        return {key: value for key, value in row.items() if key not in idle} if idle else row


def _settles_answer(sample: Sequence[Row], question: Any) -> bool:
    """Whether repeated questions have one answer each, as in a file with several responses to each."""
    pairs = {(str(row.get(question)), str(find(row, KNOWN_COLUMNS["answer"])[1])) for row in sample}
    return len({answer for _, answer in pairs}) > 1 and len(pairs) == len({text for text, _ in pairs})


def are_puzzles(sample: Sequence[Row]) -> bool:
    """Whether `target` is a number to reach: the numbers to use stand beside it, or every question sets it."""
    targets = [(row, str(find(row, ("target",))[1])) for row in sample]
    return bool(targets) and all(
        re.fullmatch(r"-?\d+(\.0)?", target)
        and (
            has_column(row, PUZZLE_PIECES)
            or re.search(rf"{_GOAL}{re.escape(target)}(?!\.?\d)", str(find(row, CANDIDATES)[1]), re.IGNORECASE)
        )
        for row, target in targets
        if target != "None"
    )


def _is_remark(name: str) -> bool:
    return name in ("description", "comment")


def refuse_empty_questions(tasks: Sequence[Task], sample: Sequence[Row], report: Report) -> None:
    """Refuses numbers or stock phrases as questions, if a column that wasn't read may hold the real ones."""
    answers = defaultdict(set)
    for task in tasks:
        answers[str(task.messages or task.question)].add(task.answer)
    is_numbered = len(tasks) > 1 and all(_is_numbering(task.question) for task in tasks)
    is_stock = len(tasks) > 2 and len(answers) <= max(1, len(tasks) // ROWS_PER_STOCK_QUESTION)
    # Repeats with one answer are only repeats.
    is_stock &= any(len(given) > 1 for given in answers.values()) or list(answers.values()) == [{None}]
    for name in report.unused if is_numbered or is_stock else ():
        texts = [value for value in filled(sample, name) if isinstance(value, str) and not _is_numbering(value)]
        is_remark = is_metadata(name) and not any(" " in text and len(text) > 8 for text in texts)
        if not is_remark and _distinct(texts) > (len(tasks) // 2 if is_numbered else 2 * len(answers)):
            raise InputError(
                f"{report.source}: the questions in {', '.join(map(repr, sorted(report.mapping['question'])))} are "
                f"{'only numbers' if is_numbered else 'the same in many rows'}, such as {tasks[0].question[:80]!r}, "
                f"while {name!r} is not read. Name the column of questions with --question-column."
            )
