"""The kinds that only a whole source can show: JSON in flat lists, and labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepwell.core import Task
from stepwell.data.json_answers import are_arrays, decoded, json_text
from stepwell.data.labels import holds_labels, label_key, spellings
from stepwell.data.report import Report

GUESSED = ("math", "judged")


def as_json(tasks: Mapping[int, Task], arrays: Mapping[int, Any], report: Report) -> dict[int, Task]:
    """Flat lists are JSON where every answer is, and so are the rows without an answer."""
    has_records = any(task.kind == "json" for task in tasks.values())
    rest = {index: task for index, task in tasks.items() if task.kind in GUESSED} if has_records or arrays else {}
    if not rest or any(task.labelled and index not in arrays for index, task in rest.items()):
        return {}
    if not has_records:
        if not are_arrays([decoded(array) for array in arrays.values()]):
            return {}
        note = "lists were read as JSON arrays; --kind math reads them as the parts of one answer"
        report.notes[note].add("every row")
    return {
        index: replace(task, kind="json", answer=json_text(arrays[index]) if index in arrays else None)
        for index, task in rest.items()
    }


def as_labels(tasks: Mapping[int, Task], report: Report, *, guess: bool) -> dict[int, Task]:
    members = {index: task for index, task in tasks.items() if task.kind == "label" and not task.labels}
    if guess:
        members = {index: task for index, task in tasks.items() if task.kind in GUESSED}
        if not holds_labels(members.values(), report):
            return {}
    names = spellings(members.values())
    return dict(zip(members, _labelled(members.values(), names), strict=True))


def with_labels_of(tasks: Sequence[Task], others: Sequence[Task]) -> list[Task]:
    """Asks evaluation tasks or targets with the training data's labels, if their own answers are among those."""
    label_sets = {task.labels for task in others}
    names = {label_key(label): label for label in label_sets.pop()} if len(label_sets) == 1 else {}
    fits = (task.kind in (*GUESSED, "label") and (not task.answer or label_key(task.answer) in names) for task in tasks)
    return _labelled(tasks, names) if names and all(fits) else list(tasks)


def _labelled(tasks: Iterable[Task], names: dict[str, str]) -> list[Task]:
    labels = tuple(names.values())
    return [replace(t, kind="label", labels=labels, answer=t.answer and names[label_key(t.answer)]) for t in tasks]
