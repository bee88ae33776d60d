"""Answers on disk: a journal while the work goes on, and then the CSV or JSONL file itself."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.core import InputError, log
from stepwell.core.atomic import check_free, exists, new_file, sole_writer, working_name, write_text, writing
from stepwell.evaluation.answers import Answer
from stepwell.runs.config import FORMAT_VERSION
from stepwell.runs.folder import check_outside_runs, read_lines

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
                f"{self.journal} holds answers from another model, data or settings. "
                "Repeat that command to finish it, or delete it, or choose another --out."
            )
        write_text(self.journal, _lines([head, *done]))  # This drops a torn last line.
        return done

    def extend(self, answers: Sequence[Answer]) -> None:
        with writing(self.journal), self.journal.open("a", encoding="utf-8") as file:
            file.write(_lines(answers))

    def finish(self, answers: Sequence[Answer]) -> None:
        text = _table(answers) if self.path.suffix.lower() == ".csv" else _lines(answers)
        with new_file(self.path, replace=False) as partial:
            partial.write_text(text, encoding="utf-8", newline="")
        self.journal.unlink()


def _lines(rows: Sequence[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _table(answers: Sequence[Answer]) -> str:
    writer = csv.writer(table := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(Answer.__annotations__)
    writer.writerows([_cell(name, value) for name, value in answer.items()] for answer in answers)
    text = table.getvalue()
    return text if text.isascii() else f"\ufeff{text}"  # Excel needs the mark to read UTF-8.


def _cell(column: str, value: Any) -> Any:
    """An apostrophe keeps a cell from being run or converted."""
    risky = isinstance(value, str) and (_FORMULA.match(value) or (column != "id" and _DATE_OR_CODE.fullmatch(value)))
    return f"'{value}" if risky else value
