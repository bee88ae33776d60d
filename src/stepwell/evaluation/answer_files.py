"""Answers on disk: a journal while the work goes on, and then the CSV or JSONL file itself."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.core import InputError, Row, log
from stepwell.core.atomic import check_free, exists, new_file, sole_writer, working_name, write_text
from stepwell.data.columns import is_blank
from stepwell.evaluation.answers import Answer
from stepwell.runs.config import FORMAT_VERSION
from stepwell.runs.folder import check_outside_runs
from stepwell.runs.jsonl import append_lines, json_lines, read_lines

LONGEST_NAME = 255
_FORMULA = re.compile(r"(?!-\d+(?:\.\d+)?\Z)(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_DATE_OR_CODE = re.compile(r"\d+(?: ?[-/:] ?\d+)+|0\d+|\d{16,}")
"""A spreadsheet would turn these into dates, or lose digits."""


@dataclass(frozen=True)
class AnswerFile:
    path: Path

    @property
    def journal(self) -> Path:
        name = f"{self.path.name}.unfinished"
        fits = len(os.fsencode(name)) <= LONGEST_NAME
        return self.path.with_name(name) if fits else working_name(self.path, ".unfinished")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if self.path.suffix.lower() not in (".csv", ".jsonl"):
            raise InputError(f"--out {self.path} must end in .csv or .jsonl.")
        check_outside_runs(self.path)
        with sole_writer(self.path):
            check_free(self.path)
            self._journal_lines()
            try:
                yield
            except KeyboardInterrupt:
                log.info("Stopped. The same command goes on from here.")
                raise

    def _journal_lines(self) -> list[Any]:
        if not exists(self.journal):
            return []
        with suppress(InputError):
            head = next(read_lines(self.journal), None)
            if isinstance(head, dict) and head.keys() == {"format_version", "job"}:
                return list(read_lines(self.journal))
        raise InputError(
            f"{self.journal} is damaged, or is no file of `stepwell answer`. Move it away, or choose another --out."
        )

    def begin(self, job: str | None) -> list[Answer]:
        """Returns what an earlier attempt at the same job has answered. None is a job that can't be recognized."""
        head = {"format_version": FORMAT_VERSION, "job": job}
        found, *done = self._journal_lines() or [head]
        if done and (found != head or job is None):
            raise InputError(
                f"{self.journal} holds answers from another model, data or settings, or another release. "
                "Repeat that command to finish it, or delete it, or choose another --out."
            )
        write_text(self.journal, json_lines([head, *done]))  # This drops a torn last line.
        return done

    def extend(self, answers: Sequence[Answer]) -> None:
        append_lines(self.journal, answers)

    def finish(self, rows: Sequence[Row]) -> None:
        text = _table(rows) if self.path.suffix.lower() == ".csv" else "".join(json_line(row) + "\n" for row in rows)
        with new_file(self.path, replace=False) as partial:
            partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        self.journal.unlink()


def with_columns(answers: Sequence[Answer], inputs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each answer, followed by its row's columns. One whose name is taken gets `input_` before it."""
    rows: list[dict[str, Any]] = [dict(answer) for answer in answers]
    names = dict.fromkeys(name for columns in inputs for name in columns)
    taken = {*Answer.__annotations__, *names}
    for name in names:
        cells = [(row, columns[name]) for row, columns in zip(rows, inputs, strict=True) if name in columns]
        is_copy = name in ("id", "question") and all(
            is_blank(value) or str(value).strip() == row[name].strip() for row, value in cells
        )
        if is_copy:
            continue
        new_name = str(name)
        while name in Answer.__annotations__ and new_name in taken:
            new_name = f"input_{new_name}"
        for row, value in cells:
            row[new_name] = None if isinstance(value, float) and math.isnan(value) else value
    return rows


def json_line(row: Mapping[str, Any]) -> str:
    """An input's dates and decimals become text."""
    return json.dumps(row, default=str)


def _table(rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(table := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_cell(name, name) for name in names)
    writer.writerows([_cell(name, row.get(name)) for name in names] for row in rows)
    text = table.getvalue()
    return text if text.isascii() else f"\ufeff{text}"  # Excel needs the mark to read UTF-8.


def _cell(column: str, value: Any) -> Any:
    """An apostrophe keeps a cell from being run or converted. The input's own dates and codes stay as they came."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if not isinstance(value, str):
        return value
    converted = column in ("question", "answer", "response") and _DATE_OR_CODE.fullmatch(value)
    return f"'{value}" if converted or _FORMULA.match(value) else value
