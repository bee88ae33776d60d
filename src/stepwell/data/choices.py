"""What the answers of a multiple-choice source mean."""

import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase as LETTERS

from stepwell.core import InputError
from stepwell.data.answers import scalar_text
from stepwell.data.columns import normal_name
from stepwell.data.options import Options
from stepwell.data.report import Report

_LETTER_AND_TEXT = re.compile(r"\(?(\w)[).:]\s*(.+)", re.DOTALL)


def _position(items: Sequence[str], item: str) -> int | None:
    return items.index(item) if item in items else None


def _named(answer: str, options: Options) -> int | None:
    """By its letter, by its letter and its text, or by its column."""
    if (position := _position(options.labels, answer.strip("().").upper())) is not None:
        return position
    if (both := _LETTER_AND_TEXT.fullmatch(answer)) and both[2] in options.texts:
        return _position(options.labels, both[1].upper())
    return _position([normal_name(column) for column in options.columns], normal_name(answer))


def _counted_from(first: int) -> Callable[[str, Options], int | None]:
    return lambda answer, options: _position([str(first + i) for i in range(len(options.texts))], answer)


READINGS: dict[str, Callable[[str, Options], int | None]] = {
    "letter": _named,
    "index0": _counted_from(0),
    "index1": _counted_from(1),
    "text": lambda answer, options: _position([scalar_text(text) for text in options.texts], answer),
}


def answer_letters(answers: list[tuple[str, Options]], reading: str | None, report: Report) -> list[str | None]:
    """Reads all of a source's answers one way, since a lone "2" could be an index or an option's text."""
    results = {name: [read(*pair) for pair in answers] for name, read in READINGS.items() if reading in (None, name)}
    misses = {name: positions.count(None) for name, positions in results.items()}
    best, *tied = (name for name in results if misses[name] == min(misses.values()))
    rivals = [name for name in tied if results[name] != results[best]]
    if best != "letter" and "text" in rivals:
        raise InputError(
            f"{report.source}: answers such as {answers[0][0]!r} could be an option's position or its text. "
            f"Say which with --choice-answers {best} or --choice-answers text."
        )
    if best == "index0" and rivals:
        columns = answers[0][1].columns
        best, other = ("index1", 0) if columns and columns[0].endswith("1") else ("index0", 1)
        note = f"answers were read as positions from {1 - other}; --choice-answers index{other} counts from {other}"
        report.notes[note].add("every row")
    return [None if position is None else LETTERS[position] for position in results[best]]
