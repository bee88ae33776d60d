"""Rows from Excel workbooks."""

from itertools import islice
from typing import IO, Any

from stepwell.core import InputError
from stepwell.data.columns import Columns
from stepwell.data.limits import MAX_SHEET_CELLS, MAX_SHEET_ROWS, MAX_WORKBOOK_BYTES
from stepwell.data.report import Report, Rows
from stepwell.data.sheets import Sheet, read_sheets
from stepwell.data.tables import HEADER_SEARCH_LINES, find_header, headings, named_rows, no_header


def workbook_rows(stream: IO[bytes], columns: Columns, split: str | None, report: Report) -> Rows:
    report.format, report.is_table = "Excel", True
    sheets = read_sheets(stream, report.source)
    used = {name: sorted({column for row in sheet.rows.values() for column in row}) for name, sheet in sheets.items()}
    found = {
        name: find_header([cells for _, cells in islice(_rows(sheet, used[name]), HEADER_SEARCH_LINES)], columns)
        for name, sheet in sheets.items()
    }
    starts = {name: header.row + 1 for name, header in found.items() if header}
    if not starts:
        contents = (cell for sheet in sheets.values() for row in sheet.rows.values() for cell in row.values())
        raise no_header(report.source, columns, str(next(contents, "")))
    if split not in starts and (split or len(starts) > 1):
        names = list(starts)
        raise InputError(f"{report.source} has rows on the sheets {', '.join(names)}. Name one: ?split={names[0]}")
    name = split or next(iter(starts))
    sheet, start = sheets[name], starts[name]
    _check_size(max(sheet.rows), len(used[name]), report.source)
    _fill_merged(sheet, start)
    # A text that many cells share is stored only once.
    if sum(len(str(cell)) for row in sheet.rows.values() for cell in row.values()) > MAX_WORKBOOK_BYTES:
        raise InputError(f"{report.source} holds more than the limit of {MAX_WORKBOOK_BYTES:,} characters. Use CSV.")
    for number in range(1, start):
        if number in sheet.rows:
            report.notes["above the header, so not read as a task"].add(f"row {number}")
    rows = islice(_rows(sheet, used[name]), start - 1, None)
    place, cells = next(rows)
    header = headings(cells, columns, report.source, place)
    heading_of = dict(zip(used[name], header, strict=True))
    report.hidden = {f"row {number}" for number in sheet.hidden}
    for (number, column), problem in sheet.unreadable.items():
        if number > start and number not in sheet.hidden:
            report.unreadable.setdefault(heading_of[column], (f"row {number}", problem))
    yield from named_rows(header, rows, report)


def _rows(sheet: Sheet, columns: list[int]) -> Rows:
    for number in range(1, max(sheet.rows, default=0) + 1):
        row = sheet.rows.get(number)
        yield f"row {number}", [row.get(column, "") for column in columns] if row else []


def _check_size(height: int, width: int, source: str) -> None:
    if height > MAX_SHEET_ROWS or height * width > MAX_SHEET_CELLS:
        raise InputError(
            f"{source} has a sheet of {height:,} rows and {width:,} columns, over the limit of {MAX_SHEET_ROWS:,} "
            f"rows or {MAX_SHEET_CELLS:,} cells. Delete stray cells, or save the sheet as CSV."
        )


def _fill_merged(sheet: Sheet, header: int) -> None:
    """A cell that is merged across rows belongs to each of them."""
    spanning: dict[int, tuple[int, Any]] = {}
    for number in sorted(number for number in sheet.rows if number > header):
        row = sheet.rows[number]
        spanning = {column: (last, value) for column, (last, value) in spanning.items() if last >= number}
        for column, value in row.items():
            if (number, column) in sheet.merged_down_to:
                spanning[column] = sheet.merged_down_to[number, column], value
        row.update({column: value for column, (_, value) in spanning.items()})
