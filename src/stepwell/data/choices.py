"""Multiple-choice rows: their options, and what a file's answers mean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from stepwell.core import InputError
from stepwell.data.answers import scalar_text
from stepwell.data.columns import Columns, find, structured
from stepwell.data.report import Report, RowProblem

_PREFIXES = ("", "option_", "choice_")
_FIRST_OPTION = tuple(f"{prefix}a" for prefix in _PREFIXES)


@dataclass(frozen=True, slots=True)
class Options:
    texts: tuple[str, ...]
    labels: tuple[str, ...]

    def listed(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))


def read_options(row: Mapping[Any, Any], columns: Columns) -> Options | None:
    value = structured(columns.get(row, "choices")[1])
    if value is None:
        value = _option_columns(row, columns)
    if not value:
        return None
    labels = None
    if isinstance(value, list) and all(isinstance(item, Mapping) and "text" in item for item in value):
        value = {"text": [item["text"] for item in value], "label": [item.get("label") for item in value]}
    if isinstance(value, Mapping):
        labels, value = (value.get("label"), value["text"]) if "text" in value else (list(value), list(value.values()))
    if not isinstance(value, list | tuple) or not 2 <= len(value) <= len(LETTERS):
        raise RowProblem("the choices are not a list of 2 to 26 options")
    texts = [item.strip() if isinstance(item, str) else scalar_text(item) for item in value]
    if all(text.startswith((f"{c}. ", f"{c})", f"({c})", f"{c}: ")) for c, text in zip(LETTERS, texts, strict=False)):
        texts = [text.lstrip("(")[2:].strip() for text in texts]
    if not isinstance(labels, list) or len(labels) != len(texts) or None in labels:
        labels = list(LETTERS[: len(texts)])
    return Options(tuple(texts), tuple(str(label).upper() for label in labels))


def _option_columns(row: Mapping[Any, Any], columns: Columns) -> list[Any]:
    # Columns a and b alone are more often a generator's operands than options.
    if find(row, _FIRST_OPTION)[0] is None or find(row, ("c", "option_b", "choice_b"))[0] is None:
        return []
    values = []
    for letter in LETTERS.lower():
        label, value = columns.get(row, "choices", tuple(prefix + letter for prefix in _PREFIXES))
        if label is None:
            break
        values.append(value)
    return values


def _position(items: Sequence[str], item: str) -> int | None:
    return items.index(item) if item in items else None


def _counted_from(first: int) -> Callable[[str, Options], int | None]:
    return lambda answer, options: _position([str(first + i) for i in range(len(options.texts))], answer)


READINGS: dict[str, Callable[[str, Options], int | None]] = {
    "letter": lambda answer, options: _position(options.labels, answer.strip("().").upper()),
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
        report.notes["answers were read as positions from 0; --choice-answers index1 counts from 1"].add("every row")
    return [None if position is None else LETTERS[position] for position in results[best]]
