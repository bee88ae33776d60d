"""Evaluations of starting models, which the runs of a study share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from stepwell.core import InputError, Task, derive_seed, log
from stepwell.core.atomic import absolute, exists
from stepwell.evaluation.records import Evaluation
from stepwell.loop.method import Context
from stepwell.reports.card import FILE as CARD

if TYPE_CHECKING:
    from stepwell.evaluation.measure import Evaluator

COMPUTING = ("tokenizer", "device", "dtype", "load_in_4bit", "fast_paths", "sampler")

shared_folder: ContextVar[Path | None] = ContextVar("shared_folder", default=None)


@contextmanager
def sharing_starts(folder: Path) -> Iterator[None]:
    token = shared_folder.set(folder)
    try:
        yield
    finally:
        shared_folder.reset(token)


@dataclass(frozen=True)
class Starts:
    folder: Path
    context: Context
    evaluator: "Evaluator"
    tasks: Sequence[Task]

    def path(self, model: str) -> Path:
        """It changes with anything that could change a response or its mark."""
        given, own = self.context.given, self.evaluator
        files = sorted(file for file in Path(model).glob("*") if file.is_file()) if exists(model) else []
        files = [file for file in files if file.name != CARD]  # A run writes that after its last evaluation.
        stamps = [(absolute(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        weights = stamps or (model, self.context.solver.engines.base_model)
        seed = own.seed if own.sampling.temperature else None
        asking = own.protocol(self.tasks), own.grading, own.sources, seed, [given[name] for name in COMPUTING]
        return self.folder / f"{derive_seed(weights, self.tasks, asking):016x}.jsonl"

    def once(self, model: str, measure: Callable[[], Evaluation], checkpoint: Callable[[], None]) -> Evaluation:
        """Waits for another process that is measuring the same."""
        path = self.path(model)
        lock = FileLock(path.with_suffix(".lock"), timeout=1)
        while True:
            checkpoint()
            with suppress(Timeout), lock:
                with suppress(InputError):  # It is missing or damaged.
                    if len((found := Evaluation.load(path)).results) == len(self.tasks):
                        log.info("The starting model has been evaluated already.")
                        return found
                (evaluation := measure()).save(path)
                return evaluation
