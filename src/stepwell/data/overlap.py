"""Keeping evaluation questions, and their near copies, out of the training data.

With `exact`, only `question_key` counts, which gives the splits that runs of the first releases began with.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from stepwell.core import InputError, Task, derive_seed
from stepwell.data.lookalikes import Lookalikes, templates
from stepwell.data.wording import Wording, conversation, subject, wordings

# Operators and the points inside numbers change a question. Case, spacing and sentence marks don't.
_IGNORED = re.compile(r"[\s?\"'’‘“”$]|(?<!\d)[.,;:!]|[.,;:](?!\d)")


def question_key(task: Task) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFKC", " ".join(conversation(task))).casefold()) + subject(task)


def _compared(task: Task, shared: set[int]) -> list[Wording]:
    return [wording for wording in wordings(task) if wording.is_whole or hash(wording.words) not in shared]


def without_questions(tasks: Sequence[Task], others: Iterable[Task], *, exact: bool = False) -> list[Task]:
    """The tasks that are no exact or near copy of any of the others, in their order. A family goes as a whole."""
    others = list(others)
    kept = _without_copies(tasks, others, exact)
    remaining = set(map(id, kept))
    families = {task.family for task in (*others, *(task for task in tasks if id(task) not in remaining))} - {""}
    return [task for task in kept if task.family not in families]


def _without_copies(tasks: Sequence[Task], others: Sequence[Task], exact: bool) -> list[Task]:
    if not tasks or not others:
        return list(tasks)
    keys = set(map(question_key, others))
    kept = [task for task in tasks if question_key(task) not in keys]
    if exact or not kept:
        return kept
    shared = templates(tasks, others)
    known: Iterable[Wording] = (wording for task in others for wording in _compared(task, shared))
    if 2 * len(kept) < len(others):  # Most of a long list can't match, and needn't be held in memory.
        shapes = {wording.shape for task in kept for wording in wordings(task)}
        known = (wording for wording in known if wording.shape in shapes)
    index = Lookalikes(known)
    return [task for task in kept if not any(wording in index for wording in _compared(task, shared))]


def shares_questions(tasks: Sequence[Task], others: Iterable[Task], *, exact: bool = False) -> bool:
    return len(without_questions(tasks, others, exact=exact)) < len(tasks)


def _distinct(tasks: Sequence[Task], exact: bool) -> Iterator[int]:
    """A position for each problem, in the order of the questions' hashes, with a family's side by side.

    A task is passed over only for one that was chosen, so copies of copies never chain into a cluster.
    """
    first = {question_key(task): position for position, task in reversed(list(enumerate(tasks)))}
    shared, chosen = set() if exact else templates(tasks), Lookalikes()
    for key in sorted(first, key=lambda key: (derive_seed("holdout", tasks[first[key]].family or key), first[key])):
        compared = [] if exact else _compared(tasks[first[key]], shared)
        if not any(wording in chosen for wording in compared):
            yield first[key]
            for wording in compared:
                chosen.add(wording)


def distinct(tasks: Sequence[Task], at_most: int) -> list[Task]:
    """What `hold_out` would take, though it may be everything."""
    return [tasks[position] for position in sorted(islice(_distinct(tasks, False), at_most))]


def count_distinct(tasks: Sequence[Task], at_most: int, *, exact: bool = False) -> int:
    return sum(1 for _ in islice(_distinct(tasks, exact), at_most))


def hold_out(tasks: Sequence[Task], count: int, *, exact: bool = False) -> tuple[list[Task], list[Task]]:
    """Splits off distinct problems by their hash, so that every seed and method holds out the same ones.

    Their copies, and what is left of the last family, stay among the rest, for `without_questions` to remove.
    """
    found = list(islice(_distinct(tasks, exact), count + 1))
    if count >= len(found):
        raise InputError(f"--holdout {count} leaves nothing to train on: the data has {len(found)} distinct questions.")
    held = set(found[:count])
    return [task for i, task in enumerate(tasks) if i not in held], [tasks[i] for i in sorted(held)]
