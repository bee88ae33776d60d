"""The cells of a workbook's sheets, as they are shown."""

import re
import warnings
import zipfile
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import IO, Any

from stepwell.core import InputError, describe
from stepwell.data.cell_formats import UnknownFormat, shown_number, shown_time
from stepwell.data.columns import is_blank
from stepwell.data.limits import MAX_WORKBOOK_BYTES, check_unpacked

UNREADABLE = "#N/A"
UNSAVED = "a formula has no saved value. Open the workbook in a spreadsheet program and save it again"

_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F)_", re.IGNORECASE)

Position = tuple[int, int]


@dataclass
class Sheet:
    """Rows and columns count from 1. Empty cells take no room, however far apart the others are."""

    rows: dict[int, dict[int, Any]] = field(default_factory=dict)
    hidden: set[int] = field(default_factory=set)
    merged_down_to: dict[Position, int] = field(default_factory=dict)
    unreadable: dict[Position, str] = field(default_factory=dict)


def read_sheets(stream: IO[bytes], source: str) -> dict[str, Sheet]:
    import openpyxl

    try:
        with zipfile.ZipFile(stream) as archive:
            parts = [part for part in archive.infolist() if "/media/" not in part.filename]
            sizes = [(part.file_size, part.compress_size) for part in parts]
            for size, packed in [*sizes, (sum(size for size, _ in sizes), sum(packed for _, packed in sizes))]:
                check_unpacked(source, size, packed, MAX_WORKBOOK_BYTES, "Save the sheet as CSV.")
            # This reads piece by piece, so it is safe where the stated sizes are wrong.
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
            books = [archive.read(part) for part in parts if part.filename.endswith("workbook.xml")]
        never_calculated = any(b'fullCalcOnLoad="1"' in book for book in books)
        with warnings.catch_warnings(action="ignore"):  # About styles and charts that it doesn't load.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            return {sheet.title: _read_sheet(sheet, never_calculated) for sheet in book.worksheets}
    except InputError:
        raise
    except Exception as error:  # The library lets the errors of zipfile and its XML parser through.
        raise InputError(
            f"{source} is a zip archive, but no whole Excel workbook ({describe(error)}). Save or unpack it as CSV."
        ) from error


def _read_sheet(worksheet: Any, never_calculated: bool) -> Sheet:
    """Uses openpyxl's parser directly: its worksheets either fill in every empty cell, or forget merged cells."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    sheet, book = Sheet(), worksheet.parent
    formulas: dict[Position, Any] = {}

    def parse_cell(element: Any) -> dict[str, Any]:
        cell = WorkSheetParser.parse_cell(parser, element)
        if element.find(FORMULA_TAG) is not None and cell["data_type"] != "str":
            formulas[cell["row"], cell["column"]] = cell["value"]
        return cell

    with worksheet._get_source() as xml:
        formats = (book.epoch, book._date_formats, book._timedelta_formats)
        parser = WorkSheetParser(xml, worksheet._shared_strings, True, *formats)
        parser.parse_cell = parse_cell
        for number, cells in parser.parse():
            if parser.row_dimensions.pop(str(number), {}).get("hidden") in ("1", "true"):
                sheet.hidden.add(number)
            for cell in cells:
                if is_blank(cell["value"]):
                    continue
                position, style = (number, cell["column"]), ReadOnlyCell(worksheet, **cell).number_format
                try:
                    sheet.rows.setdefault(number, {})[cell["column"]] = _shown(cell["value"], style)
                except UnknownFormat:
                    sheet.unreadable[position] = f"the format {style} can't be read. Save the sheet as CSV"
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        sheet.merged_down_to[merged.min_row, merged.min_col] = merged.max_row
    # Some libraries save 0 for every formula, and ask the spreadsheet program to calculate them.
    are_placeholders = never_calculated and not any(formulas.values())
    for position, value in formulas.items():
        if value is None or are_placeholders:
            sheet.unreadable[position] = UNSAVED
    for number, column in sheet.unreadable:
        sheet.rows.setdefault(number, {})[column] = UNREADABLE
    return sheet


@lru_cache(maxsize=64)  # Cells may share one long text.
def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text).replace("\r\n", "\n").replace("\r", "\n")


def _shown(value: Any, style: str) -> Any:
    if isinstance(value, str):
        return _unescaped(value)
    if isinstance(value, datetime | time | timedelta):
        return shown_time(value, style)
    return shown_number(value, style) if isinstance(value, int | float) and not isinstance(value, bool) else value
