"""Rows from Excel workbooks."""

import warnings
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import IO, Any

from stepwell.core import InputError, describe
from stepwell.data.answers import scalar_text
from stepwell.data.columns import Columns, is_blank
from stepwell.data.report import Report
from stepwell.data.settings import DataSettings
from stepwell.data.tables import HEADER_SEARCH_LINES, header_score, headings, named_rows, no_header


def workbook_rows(
    stream: IO[bytes], settings: DataSettings, split: str | None, report: Report
) -> Iterator[tuple[str, Any]]:
    report.format, report.is_table = "Excel", True
    columns = Columns(settings, report)
    sheets = _sheets(stream, report.source)
    scores = {name: [header_score(row, columns) for row in rows[:HEADER_SEARCH_LINES]] for name, rows in sheets.items()}
    usable = [name for name in sheets if any(scores[name])]
    if not usable:
        opening = next((str(cell) for rows in sheets.values() for row in rows for cell in row if cell != ""), "")
        raise no_header(report.source, columns, opening)
    if split not in usable and (split or len(usable) > 1):
        raise InputError(f"{report.source} has rows on the sheets {', '.join(usable)}. Name one: ?split={usable[0]}")
    name = split or usable[0]
    start = scores[name].index(max(scores[name]))
    rows = ((f"row {number}", cells) for number, cells in enumerate(sheets[name], 1))
    for place, cells in islice(rows, start):
        if not all(map(is_blank, cells)):
            report.notes["above the header, so not read as a task"].add(place)
    place, cells = next(rows)
    header = headings(cells, columns, report.source, place)
    # A sheet doesn't store the empty cells at the end of a row.
    yield from named_rows(header, ((at, row + [""] * (len(header) - len(row))) for at, row in rows), report)


def _sheets(stream: IO[bytes], source: str) -> dict[str, list[list[Any]]]:
    import openpyxl

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and charts that it doesn't load.
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some writers state too small a size, which would cut rows off.
                sheets[sheet.title] = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    except Exception as error:  # The library lets the errors of zipfile and its XML parser through.
        raise InputError(
            f"{source} is a zip archive, but no whole Excel workbook ({describe(error)}). Save or unpack it as CSV."
        ) from error
    return sheets


def _shown(cell: Any) -> Any:
    """The value as the user sees it, where that differs from how it is stored."""
    value, style = cell.value, cell.number_format or ""
    if isinstance(value, datetime) and "mmm" in style and "y" not in style:
        return f"{value.day}-{value:%b}"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else scalar_text(value) if isinstance(value, datetime) else value
    if style.endswith("%"):
        return f"{value * 100:.15g}%"
    if isinstance(value, int):
        return str(value).zfill(len(style)) if set(style) == {"0"} else value
    return float(f"{value:.15g}")
