"""Rows from CSV and TSV files, as spreadsheets save them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import IO, Any

from stepwell.data.columns import Columns
from stepwell.data.damage import SEMICOLONS
from stepwell.data.limits import MAX_ROW_CHARACTERS, checked_lines, row_error
from stepwell.data.report import Report
from stepwell.data.settings import DataSettings
from stepwell.data.tables import HEADER_SEARCH_LINES, find_header, headings, implied_header, named_rows, no_header

DELIMITERS = {",": "CSV", ";": SEMICOLONS, "\t": "TSV", "|": "CSV with bars"}

Cells = Iterator[tuple[str, list[str]]]


def delimited_rows(stream: IO[str], settings: DataSettings, report: Report) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = checked_lines(stream, report.source)
    opening = list(islice(lines, HEADER_SEARCH_LINES))
    if not any(line.strip() for line in opening):
        return
    columns = Columns(settings, report)
    start, delimiter, header = _find_header(opening, columns, report)
    report.format, report.is_table = DELIMITERS[delimiter], True
    for number, line in enumerate(opening[:start], 1):
        if line.strip(f"{delimiter} \n") and not line.startswith("sep="):
            report.notes["above the header, so not read as a task"].add(f"line {number}")

    rows = _cells(chain(opening[start:], lines), delimiter, start, report)
    if header is None:
        place, cells = next(rows)
        header = headings(cells, columns, report.source, place)
    yield from named_rows(header, _no_wider(rows, len(header), delimiter, report.source), report)


def _no_wider(rows: Cells, width: int, delimiter: str, source: str) -> Cells:
    for place, cells in rows:
        if len(cells) > width and any(cell.strip() for cell in cells[width:]):
            message = f"{len(cells)} cells under {width} headings. Put quotes around cells that hold {delimiter!r}."
            raise row_error(source, place, message)
        yield place, cells


def _cells(lines: Iterator[str], delimiter: str, offset: int, report: Report) -> Cells:
    row_start = 0

    def with_bare_quotes_escaped() -> Iterator[str]:
        first = next(lines)
        for number, (line, following) in enumerate(pairwise(chain([first], lines, [None]))):
            if line and number == row_start and '"' in line and _quotes_are_text(line, following, first.count("\t")):
                report.notes["its quotation marks were read as text"].add(f"line {offset + number + 1}")
                line = "\t".join('"' + cell.replace('"', '""') + '"' for cell in line.rstrip("\n").split("\t"))
            yield line or ""

    source = with_bare_quotes_escaped() if delimiter == "\t" else lines
    reader = csv.reader(source, delimiter=delimiter, strict=True, skipinitialspace=True)
    while True:
        row_start = reader.line_num
        place = f"line {offset + row_start + 1}"
        try:
            yield place, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            message = f"can't be split into cells ({error}). Close each quoted cell, and double the quotes inside it."
            raise row_error(report.source, place, message) from None


def _quotes_are_text(line: str, following: str | None, tabs: int) -> bool:
    """Many TSV files quote nothing. A line of one is a whole row as it stands, and no longer so if quotes count."""
    if not tabs or line.count("\t") != tabs:
        return False
    try:
        return len(next(csv.reader([line], delimiter="\t", strict=True, skipinitialspace=True))) <= tabs
    except csv.Error as error:
        if "end of data" not in str(error):
            return True
    # A quote is left open: either for a cell of several lines, or as text.
    if following is None or not following.strip():
        return following is None or not line.rpartition("\t")[2].lstrip().startswith('"')
    return following.count("\t") == tabs and not following.startswith("\t")


def _find_header(lines: list[str], columns: Columns, report: Report) -> tuple[int, str, list[str] | None]:
    """The first line that best names the fields, its delimiter, and the headings if the file leaves them out."""
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)]
            # The last row may go on beyond these lines.
            if header := implied_header(rows[:-1] or rows, columns, report):
                return 0, delimiter, header
    headers = {mark: find_header([_split(line, mark) for line in lines], columns) for mark in DELIMITERS}
    found = {mark: header for mark, header in headers.items() if header}
    if not found:
        raise no_header(report.source, columns, next(line for line in lines if line.strip()).strip())
    delimiter = min(found, key=lambda mark: (-found[mark].rank, found[mark].row))
    return found[delimiter].row, delimiter, None


def _split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])
    return []
