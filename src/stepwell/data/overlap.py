"""Keeping evaluation questions out of the training data."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from stepwell.core import InputError, Task, derive_seed

# Operators and the points inside numbers change a question. Case, spacing and sentence marks don't.
_IGNORED = re.compile(r"[\s?\"'’‘“”$]|(?<!\d)[.,;:!]|[.,;:](?!\d)")


def question_key(task: Task) -> str:
    earlier = [turn["content"] for turn in (task.messages or ())[:-1] if turn["role"] != "system"]
    return _IGNORED.sub("", unicodedata.normalize("NFKC", " ".join([*earlier, task.question])).casefold())


def without_questions(tasks: Sequence[Task], others: Iterable[Task]) -> list[Task]:
    keys = {question_key(task) for task in others}
    return [task for task in tasks if question_key(task) not in keys] if keys else list(tasks)


def hold_out(tasks: Sequence[Task], count: int) -> tuple[list[Task], list[Task]]:
    """Splits off distinct questions by their hash, so that every seed and method holds out the same ones."""
    first = {question_key(task): index for index, task in reversed(list(enumerate(tasks)))}
    if count >= len(first):
        raise InputError(f"--holdout {count} leaves nothing to train on: the data has {len(first)} distinct questions.")
    held = {first[key] for key in sorted(first, key=lambda key: derive_seed("holdout", key))[:count]}
    return [task for i, task in enumerate(tasks) if i not in held], [tasks[i] for i in sorted(held)]


def shares_questions(tasks: Sequence[Task], others: Iterable[Task]) -> bool:
    return len(without_questions(tasks, others)) < len(tasks)
