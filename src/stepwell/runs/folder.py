"""A run's folder: who may write to it, and its logs."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stepwell.core import InputError, Row, Summary
from stepwell.core.atomic import PARTIAL, sync, write_text, writing
from stepwell.runs.config import read_config

LOGS = ("metrics.jsonl", "rollouts.jsonl")
LOCK = ".lock"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.summary = self.path / "summary.json"
        self.checkpoints = self.path / "checkpoints"

    @property
    def holds_run(self) -> bool:
        return os.path.isfile(self.config)  # noqa: PTH113 - Path.is_file raises on long names.

    def saved_settings(self) -> dict[str, Any]:
        return read_config(self.config).values

    def saved_summary(self) -> Summary | None:
        return json.loads(self.summary.read_text(encoding="utf-8")) if self.summary.exists() else None

    def save_summary(self, summary: Summary) -> None:
        write_text(self.summary, json.dumps(summary, indent=2) + "\n")

    def evaluation(self, step: int | None) -> Path:
        """The file of each question's results after a step, or with None for the run's result."""
        return self.path / "evaluations" / ("final.jsonl" if step is None else f"{step:08d}.jsonl")

    def evaluations(self) -> list[Path]:
        """In order, the final one last."""
        return sorted((self.path / "evaluations").glob("[0-9f]*.jsonl"))

    def table(self, name: str) -> Iterator[Row]:
        path = self.path / f"{name}.jsonl"
        return read_lines(path) if path.exists() else iter(())

    def result(self) -> Path:
        """The folder with the trained adapter or model."""
        for name in ("adapter", "model"):
            if (self.path / name).is_dir():
                return self.path / name
        if (self.path / "targets").is_dir():
            raise InputError(f"{self.path} has a run for each target. Name one, such as {self.path / 'targets/0001'}.")
        raise InputError(
            f"The run in {self.path} has no result yet. Finish it: stepwell train --resume --out {self.path}"
        )

    @contextmanager
    def claimed(self, *, resume: bool) -> Iterator[None]:
        """Holds the folder for one process. The system lets go of the lock if that process dies."""
        try:
            if self.path.exists() and not self.holds_run and any(map(_is_foreign, self.path.iterdir())):
                raise InputError(f"{self.path} is not empty, and holds no run. Choose a new or empty --out.")
            created = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / LOCK)
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another process is using the run in {self.path}. Wait, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Can't use {self.path} as a run folder: {error.strerror}. Choose another --out."
            ) from error
        try:
            if self.holds_run and not resume:
                raise InputError(
                    f"{self.path} already holds a run. Continue it with --resume, or choose another --out."
                )
            yield
        finally:
            if created and [entry.name for entry in self.path.iterdir()] == [LOCK] and os.name == "posix":
                (self.path / LOCK).unlink()
                self.path.rmdir()
            lock.release()

    def append(self, log: str, records: Iterable[Mapping[str, Any]]) -> None:
        with writing(self.path / log), (self.path / log).open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records))

    def log_sizes(self) -> dict[str, int]:
        """Flushes the logs to disk, and returns their sizes for a checkpoint to record."""
        with writing(self.path):
            for log in LOGS:
                sync(self.path / log)
        return {log: (self.path / log).stat().st_size for log in LOGS}

    def rewind_logs(self, sizes: Mapping[str, int]) -> None:
        """Drops the lines written after a checkpoint, since their steps will be taken again."""
        for log in LOGS:
            with writing(self.path / log), (self.path / log).open("ab") as file:
                file.truncate(min(file.tell(), sizes.get(log, 0)))


def read_lines(path: Path) -> Iterator[Any]:
    """The JSON lines that are whole. The last may be half written."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield json.loads(line)
                except (ValueError, RecursionError):
                    if line.endswith(b"\n"):
                        raise InputError(f"Line {number} of {path} is not JSON. Is it a file of Stepwell's?") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def run_at(model: Any) -> RunFolder | None:
    return RunFolder(model) if isinstance(model, str | os.PathLike) and RunFolder(model).holds_run else None


def model_source(model: Any) -> Any:
    """A run folder stands for its result."""
    return str(run.result()) if (run := run_at(model)) else model


def _is_foreign(entry: Path) -> bool:
    return entry.name != LOCK and not entry.name.endswith(PARTIAL)
