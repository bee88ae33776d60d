"""Evaluations of starting models, which the runs of a study share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from stepwell.core import InputError, Summary, Task, log
from stepwell.core.digests import digest
from stepwell.evaluation.records import Evaluation
from stepwell.loop.context import Context

if TYPE_CHECKING:
    from stepwell.evaluation.measure import Evaluator

COMPUTING = {"tokenizer", "device", "dtype", "load_in_4bit", "fast_paths", "sampler"}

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
    protocol: Summary

    def path(self, model: str | None) -> Path:
        """`model` is a digest. The path changes with anything that could change a response or its mark."""
        config, evaluator = self.context.config, self.evaluator
        seed = evaluator.seed if evaluator.sampling.temperature else None
        asking = self.protocol, evaluator.grading, evaluator.sources, seed, config.model_dump(include=COMPUTING)
        return self.folder / f"{digest(model or self.context.engines.base_model, self.tasks, asking)}.jsonl"

    def once(self, model: str | None, measure: Callable[[], Evaluation], checkpoint: Callable[[], None]) -> Evaluation:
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
