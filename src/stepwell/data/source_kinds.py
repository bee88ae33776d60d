"""The kinds that only a whole source can show."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stepwell.core import Task
from stepwell.data.columns import CLASS_COLUMNS, CLASS_LIST_COLUMNS, PROBLEM_COLUMNS, TEXT_COLUMNS, normal_name
from stepwell.data.schemas import with_schema_shown
from stepwell.data.sources import Source
from stepwell.kinds import KINDS, kind_of
from stepwell.kinds.base import Evidence

COLUMN_MEANINGS = {
    "problems": ("question", PROBLEM_COLUMNS),
    "texts": ("question", TEXT_COLUMNS),
    "classes": ("answer", (*CLASS_COLUMNS, *CLASS_LIST_COLUMNS)),
    "targets": ("answer", ("target",)),
}


def settled(
    tasks: dict[int, Task], arrays: dict[int, Any], source: Source, declared: set[int], refined: bool
) -> dict[int, Task]:
    """One kind may claim the tasks, and then each refines them. Those at the `declared` places keep their kinds."""
    columns = frozenset(
        meaning
        for meaning, (field, names) in COLUMN_MEANINGS.items()
        if any(normal_name(column) in names for column in source.report.mapping.get(field, ()))
    )

    def claimed(tasks: dict[int, Task]) -> Evidence:
        undecided = {index: task for index, task in tasks.items() if index not in declared and kind_of(task).tentative}
        database = source.settings.database
        evidence = Evidence(tasks=tasks, undecided=undecided, lists=arrays, columns=columns, database=database)
        # A claim rests on all of a source's answers.
        open_to_claims = replace(evidence, undecided={}) if declared else evidence
        claims = (kind.claim(open_to_claims) for kind in reversed(KINDS.values()))
        return replace(evidence, tasks=tasks | next(filter(None, claims), {}))

    evidence = claimed(tasks)
    if refined and columns & {"classes", "targets"} and _marks_unlabelled(tasks):
        cleared = claimed({i: replace(task, answer=None) if task.answer == "-1" else task for i, task in tasks.items()})
        if all(task.kind == "label" or not task.labelled for task in cleared.tasks.values()):
            evidence = cleared
            evidence.notes.append("the label -1 was read as no label")
    for kind in reversed(KINDS.values()) if refined else ():
        evidence = replace(evidence, tasks={**evidence.tasks, **kind.refine(evidence)})
    for note in evidence.notes:
        source.report.notes[note].add("every row")
    return {index: with_schema_shown(task) if task.kind == "sql" else task for index, task in evidence.tasks.items()}


def _marks_unlabelled(tasks: Mapping[int, Task]) -> bool:
    """Whether -1 stands for no label, as in SNLI and GLUE. On a scale such as -1, 0, 1, it is a class."""
    answers = {task.answer for task in tasks.values() if task.answer}
    others = answers - {"-1"}
    is_scale = (others and others <= {"0", "1"}) or any(answer.startswith("-") for answer in others)
    return "-1" in answers and len(tasks) > 1 and not is_scale
