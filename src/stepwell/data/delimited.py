"""Rows from CSV and TSV files, as spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from stepwell.core import InputError
from stepwell.data.columns import KNOWN_COLUMNS, Columns, has_column, normal_name
from stepwell.data.limits import MAX_ROW_CHARACTERS, checked_lines, row_error
from stepwell.data.report import Report
from stepwell.data.settings import DataSettings

DELIMITERS = {",": "CSV", ";": "CSV with semicolons", "\t": "TSV", "|": "CSV with bars"}
HEADER_SEARCH_LINES = 50


def delimited_rows(stream: IO[str], settings: DataSettings, report: Report) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = checked_lines(stream, report.source)
    opening = list(islice(lines, HEADER_SEARCH_LINES))
    if not any(line.strip() for line in opening):
        return
    columns = Columns(settings, report)
    start, delimiter = _find_header(opening, columns, report.source)
    report.format = DELIMITERS[delimiter]
    for number, line in enumerate(opening[:start], 1):
        if line.strip(f"{delimiter} \n") and not line.startswith("sep="):
            report.notes["above the header, so not read as a task"].add(f"line {number}")

    rows = _cells(chain(opening[start:], lines), delimiter, start, report.source)
    place, header = next(rows)
    header = [name.strip() for name in header]
    _refuse_repeats(header, columns, report.source, place)
    for place, cells in rows:
        if not any(cell.strip() for cell in cells):
            continue
        if cells[0].strip() == header[0] and [cell.strip() for cell in cells] == header:
            report.notes["repeats the header, so not read as a task"].add(place)
            continue
        if len(cells) > len(header) and any(cell.strip() for cell in cells[len(header) :]):
            message = (
                f"{len(cells)} cells under {len(header)} headings. Put quotes around cells that hold {delimiter!r}."
            )
            raise row_error(report.source, place, message)
        if len(cells) < len(header):
            report.notes["fewer cells than headings, so the last columns are empty"].add(place)
            cells += [""] * (len(header) - len(cells))
        yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _cells(lines: Iterator[str], delimiter: str, offset: int, source: str) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        place = f"line {offset + reader.line_num + 1}"
        try:
            yield place, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            message = f"can't be split into cells ({error}). Close each quoted cell, and double the quotes inside it."
            raise row_error(source, place, message) from None


def _find_header(lines: list[str], columns: Columns, source: str) -> tuple[int, str]:
    """The first line that names the most fields, the question among them, so that a title is passed over."""
    best, found = 0, None
    for index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            try:
                cells = dict.fromkeys(next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), []))
            except csv.Error:
                continue
            fields = sum(has_column(cells, paths) for paths in columns.paths.values())
            if fields > best and has_column(cells, columns.paths["question"]):
                best, found = fields, (index, delimiter)
    if found is None:
        first = next(line for line in lines if line.strip()).strip()[:200]
        wanted = columns.named.get("question") or ", ".join(KNOWN_COLUMNS["question"][:4])
        raise InputError(
            f"{source} has no header with a question column ({wanted}) in its first {HEADER_SEARCH_LINES} lines. "
            f"It begins {first!r}. Add a header, or name the column with --question-column."
        )
    return found


def _refuse_repeats(header: list[str], columns: Columns, source: str, place: str) -> None:
    used = {normal_name(path) for paths in columns.paths.values() for path in paths}
    for name, count in Counter(map(normal_name, header)).items():
        if count > 1 and name in used:
            raise row_error(source, place, f"{count} columns are named {name!r}. Rename all but the one to read.")
