"""Rows for an environment. It starts from the whole row, of which the model is shown only the question."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from stepwell.core import InputError, Task, derive_seed
from stepwell.core.digests import object_digest
from stepwell.data.arithmetic import MAX_SIZE, SPLITS
from stepwell.data.columns import KNOWN_COLUMNS, normal_name
from stepwell.data.settings import DataSettings

SEEDS = "builtin:seeds"
QUESTIONS = ("prompt", "messages", "question", "problem")
NOT_STATE = (*QUESTIONS, *KNOWN_COLUMNS["id"])


def seed_rows(split: str, size: int | None = None, seed: int = 0) -> Iterator[dict[str, int]]:
    """For an environment that makes its own problems. The test split has the odd seeds."""
    size = SPLITS.get(split, 0) if size is None else size
    if split not in SPLITS or not 1 <= size <= MAX_SIZE:
        raise InputError(f"{SEEDS} makes 1 to {MAX_SIZE:,} rows, of the split train or test.")
    return ({"seed": 2 * (seed * MAX_SIZE + number) + (split == "test")} for number in range(size))


class Shown(dict[Any, Any]):
    """The columns that the reader may look at. It would add others to a question that is the same in every row."""

    def __init__(self, whole: Mapping[Any, Any], settings: DataSettings) -> None:
        names = set(map(normal_name, whole))
        question = settings.question_column or next((name for name in QUESTIONS if name in names), None)
        self.whole, self.has_question = whole, question is not None
        paths = (question, settings.answer_column or "answer", settings.id_column or "id", "level", "system")
        wanted = {normal_name(name) for path in paths if path for name in (path, path.partition(".")[0])}
        super().__init__({name: value for name, value in whole.items() if normal_name(name) in wanted})


@dataclass
class States:
    """A row that repeats another stands for one more game, which the environment draws from a seed of its own."""

    split: str
    _seen: Counter[str] = field(default_factory=Counter)

    def added_to(self, task: Task) -> Task:
        row = getattr(task.columns, "whole", task.columns or {})
        values = sorted((str(k), object_digest(v)) for k, v in row.items() if normal_name(k) not in NOT_STATE)
        state = f"{derive_seed(task.question, values):016x}"
        self._seen[state] += 1
        if self._seen[state] > 1 and "seed" not in row:
            state = f"{derive_seed(state, self.split, self._seen[state]):016x}"
        return replace(task, state=state, columns=row)
