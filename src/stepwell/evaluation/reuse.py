"""Whether saved results may stand in for new ones."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.core import InputError, Task, derive_seed
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import task_key
from stepwell.runs.config import PYTHON_OBJECT


def model_identity(model: Any, seed: int) -> str:
    """Changes when a folder's weights do. A model in memory may have changed at any time."""
    if not isinstance(model, str):
        return PYTHON_OBJECT
    sizes = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(Path(model).glob("*"))]
    return f"{Path(model).resolve() if sizes else model} {derive_seed(sizes, seed):016x}"


def continued(path: Path, wanted: Evaluation, tasks: list[Task]) -> Evaluation:
    found = Evaluation.load(path)
    keys = [result.key for result in found.results]
    same = replace(found, results=[]) == wanted and keys == [task_key(task) for task in tasks[: len(keys)]]
    if not same or wanted.model == PYTHON_OBJECT:
        raise InputError(f"{path} holds an evaluation of another model, data or settings. Choose another --out.")
    return found
