"""A run's folder: who may write to it, and its logs."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stepwell.core import InputError, Row, Summary, describe, log
from stepwell.core.atomic import PARTIAL, sync, working_name, write_text, writing
from stepwell.core.settings import Settings
from stepwell.runs.config import config_text, read_config
from stepwell.runs.jsonl import append_lines, read_lines
from stepwell.runs.migrations import upgraded_record

LOGS = ("metrics.jsonl", "rollouts.jsonl", "imitated.jsonl")
LOCK = ".lock"
RECORD, WEIGHTS, STATE = "record.json", "weights.safetensors", "state.pt"
"""The files of a checkpoint."""
RESULTS = ("adapter", "model")

_CHECKPOINT = re.compile(r"step-\d{8,}(-\d{6,})?")
_EVALUATION = re.compile(r"(\d{8,}|final)\.jsonl")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.summary = self.path / "summary.json"
        self.report = self.path / "report.html"
        self.answers = self.path / "answers.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.start = self.path / "start"

    @property
    def pending_start(self) -> Path:
        """What becomes `start` once the run has begun."""
        return working_name(self.start, PARTIAL)

    @property
    def holds_run(self) -> bool:
        return os.path.isfile(self.config)  # noqa: PTH113 - Path.is_file raises on long names.

    def saved_settings(self) -> dict[str, Any]:
        return read_config(self.config).values

    def save_config(self, config: Settings) -> None:
        write_text(self.config, config_text(config, self.path))

    def saved_summary(self) -> Summary | None:
        try:
            summary = json.loads(self.summary.read_bytes())
            if not isinstance(summary, dict):
                raise ValueError("it is not an object")
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise InputError(
                f"{self.summary} is damaged ({describe(error)}). Mend it: stepwell train --resume --out {self.path}"
            ) from None
        return summary

    def whole_summary(self) -> Summary | None:
        """For a run that can write it again."""
        try:
            return self.saved_summary()
        except InputError:
            log.warning("%s is damaged, and will be written again.", self.summary)
            return None

    def save_summary(self, summary: Summary) -> None:
        write_text(self.summary, json.dumps(summary, indent=2) + "\n")

    def last_record(self) -> dict[str, Any]:
        """Of the newest checkpoint, or an inner run's. It is loading that names any damage."""
        with suppress(OSError, ValueError, TypeError):
            kept = [path for folder in self.path.glob("**/checkpoints") for path in kept_checkpoints(folder)]
            return upgraded_record(json.loads((max(kept) / RECORD).read_bytes()))
        return {}

    def evaluation(self, step: int | None) -> Path:
        """The file of each question's results after a step, or with None for the run's result."""
        return self.path / "evaluations" / ("final.jsonl" if step is None else f"{step:08d}.jsonl")

    def evaluations(self) -> list[Path]:
        """In order, the final one last."""
        return sorted(path for path in self.path.glob("evaluations/*") if _EVALUATION.fullmatch(path.name))

    def table(self, name: str) -> Iterator[Row]:
        path = self.path / f"{name}.jsonl"
        return read_lines(path) if path.exists() else iter(())

    def result(self) -> Path:
        """The folder with the trained adapter or model."""
        for name in RESULTS:
            if (self.path / name).is_dir():
                if not self.summary.exists():
                    log.warning("The run in %s is unfinished. This is its result as of an earlier step.", self.path)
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
            shutil.rmtree(self.pending_start, ignore_errors=True)
            if created and [entry.name for entry in self.path.iterdir()] == [LOCK] and os.name == "posix":
                (self.path / LOCK).unlink()
                self.path.rmdir()
            lock.release()

    def append(self, name: str, records: Iterable[Mapping[str, Any]]) -> None:
        append_lines(self.path / name, records)

    def log_sizes(self) -> dict[str, int]:
        with writing(self.path):
            return {name: (self.path / name).stat().st_size for name in LOGS}

    def sync_logs(self) -> None:
        with writing(self.path):
            for name in LOGS:
                sync(self.path / name)

    def rewind_logs(self, sizes: Mapping[str, int]) -> None:
        """Drops the lines written after a checkpoint, since their steps will be taken again, and any torn one."""
        for name in LOGS:
            with writing(self.path / name), (self.path / name).open("a+b") as file:
                file.seek(0)
                wanted, kept = sizes.get(name, 0), 0
                for line in file:
                    if kept + len(line) > wanted or not line.endswith(b"\n") or b"\0" in line:
                        break
                    kept += len(line)
                file.truncate(kept)
            if kept < wanted:
                log.warning("%s has lost its last lines. The checkpoint holds their steps all the same.", name)


def kept_checkpoints(folder: Path) -> list[Path]:
    """The newest last. A copy under another name is the user's."""
    return sorted(path for path in folder.glob("step-*") if _CHECKPOINT.fullmatch(path.name))


def run_at(model: Any) -> RunFolder | None:
    return RunFolder(model) if isinstance(model, str | os.PathLike) and RunFolder(model).holds_run else None


def check_outside_runs(path: Path) -> None:
    """A run that goes on replaces its report, its result and its checkpoints, with whatever lies in them."""
    whole = Path(os.path.realpath(path))
    places = [whole] if whole.name == "report.html" else []
    places += [folder for folder in whole.parents if folder.name in (*RESULTS, "checkpoints")]
    for place in places:
        run = RunFolder(place.parent)
        if run.holds_run and kept_checkpoints(run.checkpoints):
            raise InputError(f"{place} belongs to the run in {run.path}, which may replace it. Choose another place.")


def model_source(model: Any) -> Any:
    """A run folder stands for its result."""
    return str(run.result()) if (run := run_at(model)) else model


def _is_foreign(entry: Path) -> bool:
    return entry.name != LOCK and not entry.name.endswith(PARTIAL)
