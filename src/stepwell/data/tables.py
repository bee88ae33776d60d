"""Rows from a table of cells, with a title above its header, empty rows or no header at all."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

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
from stepwell.data.fields import REPLY_COLUMNS
from stepwell.data.limits import row_error
from stepwell.data.report import Report, Rows
from stepwell.data.unused import is_metadata

HEADER_SEARCH_LINES = 50
FOOTERS = ("total", "grand total", "```")


class Header(NamedTuple):
    row: int
    rank: int
    """How surely it is one, from 0 to 2."""


def find_header(rows: Sequence[Sequence[Any]], columns: Columns) -> Header | None:
    """The first row that names a question and another field, or else the likeliest that names only a question.

    A label such as "question" must not make a header of its row, whatever the real header is called.
    """
    texts = [[str(cell).strip() for cell in row] for row in rows]
    best, in_table = None, False
    for index, cells in enumerate(texts):
        names = [cell for cell in cells if cell]
        is_wide = len(names) > 1
        if _asks(names, columns) and not _holds_a_label(cells, texts, columns):
            others = [name for name in names if not _asks([name], columns)]
            if _names_a_field(others, columns):
                return Header(index, 2)
            # A row that names nothing else is a header only above the table. A title such as "Question" gives way.
            if not (in_table and is_wide) and (best is None or is_wide > best.rank):
                best = Header(index, int(is_wide))
        in_table |= is_wide
    if best is None and not columns.report.needs_question:
        return next((Header(index, int(len(cells) > 1)) for index, cells in enumerate(texts) if any(cells)), None)
    return best


def _asks(names: Sequence[str], columns: Columns) -> bool:
    others = () if "question" in columns.named else OTHER_QUESTIONS
    return has_column(names, (*columns.paths["question"], *others))


def _names_a_field(names: Sequence[str], columns: Columns) -> bool:
    paths = (*(path for paths in columns.paths.values() for path in paths), *CLASS_COLUMNS, *REPLY_COLUMNS)
    return has_column(names, paths) or any(" " not in name and is_metadata(name) for name in names)


def _holds_a_label(cells: list[str], rows: list[list[str]], columns: Columns) -> bool:
    """Whether every cell that names a question comes again and again in its column, as no heading does."""
    # A header may be repeated whole, but a lone word below the first line is a value.
    is_lone = len(cells) == 1 and rows[0] != cells
    others = [row for row in rows if row != cells or is_lone]
    return all(
        sum(row[position : position + 1] == [cell] for row in others) > 1
        for position, cell in enumerate(cells)
        if _asks([cell], columns)
    )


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


def named_rows(header: list[str], rows: Rows, report: Report) -> Rows:
    empty = {name: "" for name in header if name}
    for place, cells in rows:
        if all(map(is_blank, cells)):
            yield place, empty
        elif str(cells[0]).strip() == header[0] and [str(cell).strip() for cell in cells] == header:
            report.notes["repeats the header, so not read as a task"].add(place)
        elif str(cells[0]).strip().casefold() in FOOTERS and _has_no_words(cells[1:]):
            report.notes["a total or a code fence, so not read as a task"].add(place)
        else:
            if len(cells) < len(header):
                report.notes["fewer cells than headings, so the last columns are empty"].add(place)
            named = list(zip_longest(header, cells, fillvalue=""))
            # A first column without a heading is a data frame's index.
            if any(not name and not is_blank(cell) for name, cell in named[1:]):
                report.answer_like.add("")
            yield place, {name: cell for name, cell in named if name}


def _has_no_words(cells: list[Any]) -> bool:
    return not any(character.isalpha() for cell in cells for character in str(cell))


def headings(cells: Sequence[Any], columns: Columns, source: str, place: str) -> list[str]:
    header = [str(name).strip() for name in cells]
    used = {normal_name(path) for paths in columns.paths.values() for path in paths} | {"label"}
    for name, count in Counter(map(normal_name, header)).items():
        if count > 1 and name in used:
            raise row_error(source, place, f"{count} columns are named {name!r}. Rename all but the one to read.")
    return header
