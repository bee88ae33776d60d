"""Rows from a table of cells, with a title above its header, empty rows or no header at all."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from string import ascii_uppercase as LETTERS
from typing import Any

from stepwell.core import InputError
from stepwell.data.columns import (
    CLASS_COLUMNS,
    KNOWN_COLUMNS,
    OTHER_QUESTIONS,
    Columns,
    has_column,
    is_blank,
    normal_name,
)
from stepwell.data.limits import row_error
from stepwell.data.report import Report

HEADER_SEARCH_LINES = 50
FOOTERS = ("total", "grand total", "```")


def header_score(cells: Sequence[Any], columns: Columns) -> int:
    """How well cells name a task's fields, or 0 without a question. A title scores below the header under it."""
    row = dict.fromkeys(cells)
    is_certain = has_column(row, columns.paths["question"])
    if not is_certain and ("question" in columns.named or not has_column(row, OTHER_QUESTIONS)):
        return 0
    fields = sum(has_column(row, paths) for field, paths in columns.paths.items() if field != "question")
    return 1 + is_certain + 2 * (fields + has_column(row, CLASS_COLUMNS))


def implied_header(rows: Sequence[Sequence[Any]], columns: Columns, report: Report) -> list[str] | None:
    """MMLU's files have none: each row is a question, its options and the right one's letter."""
    letters = list(LETTERS[: max(len(rows[0]) - 2, 0)]) if rows else []
    if columns.named or len(letters) < 3 or any(len(row) != len(letters) + 2 or row[-1] not in letters for row in rows):
        return None
    report.notes["no header, so read as a question, its options and the answer's letter"].add("every row")
    return ["question", *letters, "answer"]


def no_header(source: str, columns: Columns, opening: str) -> InputError:
    wanted = columns.named.get("question") or ", ".join(KNOWN_COLUMNS["question"][:5])
    return InputError(
        f"{source} has no header with a question column ({wanted}) in its first {HEADER_SEARCH_LINES} lines. "
        f"It begins {opening[:200]!r}. Add a header, or name the column with --question-column."
    )


def named_rows(
    header: list[str], rows: Iterable[tuple[str, list[Any]]], report: Report
) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, cells in rows:
        if all(map(is_blank, cells)):
            yield place, {name: "" for name in header if name}
            continue
        if str(cells[0]).strip() == header[0] and [str(cell).strip() for cell in cells] == header:
            report.notes["repeats the header, so not read as a task"].add(place)
            continue
        if str(cells[0]).strip().casefold() in FOOTERS and _has_no_words(cells[1:]):
            report.notes["a total or a code fence, so not read as a task"].add(place)
            continue
        if len(cells) < len(header):
            report.notes["fewer cells than headings, so the last columns are empty"].add(place)
            cells += [""] * (len(header) - len(cells))
        # A first column without a heading is a data frame's index.
        if any(not name and not is_blank(cell) for name, cell in zip_longest(header[1:], cells[1:])):
            report.answer_like.add("")
        yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _has_no_words(cells: list[Any]) -> bool:
    return not any(character.isalpha() for cell in cells for character in str(cell))


def headings(cells: Sequence[Any], columns: Columns, source: str, place: str) -> list[str]:
    header = [str(name).strip() for name in cells]
    used = {normal_name(path) for paths in columns.paths.values() for path in paths} | {"label"}
    for name, count in Counter(map(normal_name, header)).items():
        if count > 1 and name in used:
            raise row_error(source, place, f"{count} columns are named {name!r}. Rename all but the one to read.")
    return header
