"""Workbooks are read as they are shown, and packed files past a limit are refused."""

import gzip
import zipfile
from datetime import datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from openpyxl.styles.numbers import BUILTIN_FORMATS

from stepwell import InputError
from stepwell.data.reading import read_sources
from stepwell.data.settings import DataSettings

TYPED = Path(__file__).parents[1] / "cases" / "typed"


def read(path, **options):
    return read_sources(path, DataSettings(), **options)[0]


def answers(path):
    return [task.answer for task in read(path).tasks]


def workbook(folder, rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in parts.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new))
    return path


def test_saved_workbooks():
    assert answers(TYPED / "xlsx_fraction_format.xlsx") == ["1/3", "3/4", "3.33", "$6.67", "25:30", "33%"]
    assert answers(TYPED / "xlsx_merged_labels.xlsx") == ["billing"] * 4 + ["shipping"] * 4
    assert read(TYPED / "xlsx_x000D.xlsx").tasks[0].question == "line one\nline two?"
    assert read(TYPED / "xlsx_last_column.xlsx").tasks
    assert read(TYPED / "xlsx_row_2e9.xlsx").tasks


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        (2.675, "0.00", "2.68"),
        (2.5, "0", "3"),
        (2.5, "0.00", "2.5"),
        (1234567, "#,##0", "1234567"),
        (-1234.567, "#,##0.0_);[Red](#,##0.0)", "-1234.6"),
        (-0.001, "0.00", "0"),
        (1234.5, r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)', "$1,234.50"),
        (-5, BUILTIN_FORMATS[44], "-$5.00"),
        (20 / 3, r"#,##0.00\ [$€-407]", "6.67 €"),
        (2 / 3, "0.0%", "66.7%"),
        (0.25, "0.00%;-0.00%", "25%"),
        (3.14159, '0.0" m"', "3.1 m"),
        (2500000, '0.0,,"M"', "2.5M"),
        (123456, "0.00E+00", "123000"),
        (1.5, "# ?/?", "1 1/2"),
        (-1.5, "?/?", "-3/2"),
        (0.5, r"#\ ?/8", "4/8"),
        (3, "# ??/??", "3"),
        (0, '"yes";;"no"', "no"),
        (timedelta(minutes=90, seconds=5), "[mm]:ss", "90:05"),
        (time(0, 1, 30), "mm:ss", "01:30"),
        (time(13, 5), "h:mm AM/PM", "1:05 PM"),
        (datetime(2024, 1, 2), "m/d", "1/2"),
        (datetime(2024, 1, 2), "dddd", "Tuesday"),
        (datetime(2024, 1, 2, 9), "dd/mm/yyyy", "2024-01-02"),
    ],
)
def test_a_cell_is_what_it_shows(tmp_path, value, style, shown):
    rows = [["question", "answer"], ["Q", value]]
    assert answers(workbook(tmp_path, rows, lambda sheet: setattr(sheet["B2"], "number_format", style))) == [shown]


def test_an_unknown_format_is_refused(tmp_path):
    rows = [["question", "answer"], ["Q", 5551234]]
    with pytest.raises(InputError, match=r"row 2.*the format 000-0000"):
        read(workbook(tmp_path, rows, lambda sheet: setattr(sheet["B2"], "number_format", "000-0000")))


def test_formulas_need_values_only_where_they_are_read(tmp_path):
    path = workbook(tmp_path, [["question", "answer"], ["Q", 1], ["R", "=1+1"]])
    assert [task.question for task in read(path, questions_only=True).tasks] == ["Q", "R"]
    for unsaved in (TYPED / "xlsx_formulas_uncached.xlsx", path):
        with pytest.raises(InputError, match="'answer', a formula has no saved value"):
            read(unsaved)
    with pytest.raises(InputError, match=r"row 3.*no saved value"):
        read(rewritten(path, b"</f><v />", b"</f><v>0</v>"))
    assert answers(rewritten(path, b"</f><v>0</v>", b"</f><v>2</v>")) == ["1", "2"]
    assert answers(workbook(tmp_path, [["question", "answer", "check"], ["Q", 1, "=1+1"]])) == ["1"]


def test_hidden_rows_are_skipped_and_reported(tmp_path):
    rows = [["question", "answer"], ["Q", 1], ["R", 2], [], ["S", 3]]
    path = workbook(tmp_path, rows, lambda sheet: setattr(sheet.row_dimensions[3], "hidden", True))
    assert answers(path) == ["1", "3"]
    assert "row 3: the row is hidden" in read(path).report.warnings()[0]
    assert [task.id for task in read(path, questions_only=True).tasks] == ["1", "4"]


def test_files_past_a_limit_are_refused(tmp_path):
    with pytest.raises(InputError, match="limit of 1,048,576 rows"):
        read(rewritten(workbook(tmp_path, [["question"], ["Q"]]), b'<row r="2"', b'<row r="2000000000"'))
    huge_cell = rewritten(workbook(tmp_path, [["question"], ["HUGE"]]), b"HUGE", b"x" * 2**24)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"\n" * 2**20) * 1024)
    for path in (huge_cell, tmp_path / "a.csv.gz"):
        with pytest.raises(InputError, match="unpacks to more than the limit"):
            read(path)
