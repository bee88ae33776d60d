"""Rows from CSV and TSV files, as spreadsheets save them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

from stepwell.data.columns import Columns
from stepwell.data.damage import SEMICOLONS
from stepwell.data.limits import MAX_ROW_CHARACTERS, row_error
from stepwell.data.report import Report, Rows
from stepwell.data.tables import find_header, headings, implied_header, named_rows, no_header

DELIMITERS = {",": "CSV", ";": SEMICOLONS, "\t": "TSV", "|": "CSV with bars"}


def delimited_rows(opening: list[str], rest: Iterator[str], columns: Columns, report: Report) -> Rows:
    """The header is looked for in the `opening` lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    start, delimiter, header = _find_header(opening, columns, report)
    report.format, report.is_table = DELIMITERS[delimiter], True
    for number, line in enumerate(opening[:start], 1):
        if line.strip(f"{delimiter} \n") and not line.startswith("sep="):
            report.notes["above the header, so not read as a task"].add(f"line {number}")

    rows = _cells(chain(opening[start:], rest), delimiter, start, report)
    if header is None:
        place, cells = next(rows)
        header = headings(cells, columns, report.source, place)
    yield from named_rows(header, _no_wider(rows, len(header), delimiter, report.source), report)


def _no_wider(rows: Rows, width: int, delimiter: str, source: str) -> Rows:
    for place, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            message = f"{len(cells)} cells under {width} headings. Put quotes around cells that hold {delimiter!r}."
            raise row_error(source, place, message)
        yield place, cells


def _cells(lines: Iterator[str], delimiter: str, offset: int, report: Report) -> Rows:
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
    try:
        for cells in reader:
            yield f"line {offset + row_start + 1}", cells
            row_start = reader.line_num
    except csv.Error as error:
        message = f"can't be split into cells ({error}). Close each quoted cell, and double the quotes inside it."
        raise row_error(report.source, f"line {offset + row_start + 1}", message) from None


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
    # The header settles the delimiter: `csv.Sniffer` is misled by titles, by prose and by files of one column.
    found = {}
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            rows = [row for row in _split(lines, delimiter) if any(row)]
            # The last row may go on beyond these lines.
            if implied := implied_header(rows[:-1] or rows, columns, report):
                return 0, delimiter, implied
        # Line by line, since a title may leave a quote open.
        if header := find_header([next(_split([line[:65536]], delimiter)) for line in lines], columns):
            found[delimiter] = header
    if not found:
        raise no_header(report.source, columns, next(line for line in lines if line.strip()).strip())
    delimiter = min(found, key=lambda mark: (-found[mark].rank, found[mark].row))
    return found[delimiter].row, delimiter, None


def _split(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
