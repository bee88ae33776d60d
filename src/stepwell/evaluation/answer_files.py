"""Answers on disk: a journal while the work goes on, and then the CSV or JSONL file itself."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stepwell.core import InputError, log
from stepwell.core.atomic import exists, new_file, write_text, writing
from stepwell.evaluation.answers import Answer
from stepwell.runs.config import FORMAT_VERSION
from stepwell.runs.folder import read_lines

_FORMULA = re.compile(r"(?!-\d+(?:\.\d+)?\Z)(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_DATE_OR_CODE = re.compile(r"\d+(?: ?[-/:] ?\d+)+|0\d+|\d{16,}")
"""A spreadsheet would turn these into dates, or lose digits."""


@dataclass(frozen=True)
class AnswerFile:
    path: Path

    @property
    def journal(self) -> Path:
        return self.path.with_name(f"{self.path.name}.unfinished")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if self.path.suffix.lower() not in (".csv", ".jsonl"):
            raise InputError(f"--out {self.path} must end in .csv or .jsonl.")
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is writing {self.path}. Wait, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"Can't write {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            if exists(self.path):
                raise InputError(f"{self.path} already exists. Choose another --out.")
            yield
        except KeyboardInterrupt:
            log.info("Stopped. The same command goes on from here.")
            raise
        finally:
            lock.release()
            Path(lock.lock_file).unlink(missing_ok=True)

    def begin(self, job: str | None) -> list[Answer]:
        """Returns what an earlier attempt at the same job has answered. None is a job that can't be recognized."""
        head = {"format_version": FORMAT_VERSION, "job": job}
        found, *done = (exists(self.journal) and list(read_lines(self.journal))) or [head]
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
        with new_file(self.path) as partial:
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
