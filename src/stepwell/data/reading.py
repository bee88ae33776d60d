"""Reads sources into tasks, and accounts for every row."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from stepwell.core.errors import InputError
from stepwell.core.records import Kind, Task
from stepwell.core.settings import suggestion
from stepwell.data.choices import Options, answer_letters
from stepwell.data.columns import has_column, is_blank
from stepwell.data.json_answers import are_arrays, decoded, json_text
from stepwell.data.labels import holds_labels, spellings
from stepwell.data.layouts import RowReader
from stepwell.data.limits import excess, row_error
from stepwell.data.report import Report, RowProblem
from stepwell.data.settings import DataSettings
from stepwell.data.sources import Source, each_source, open_source

log = logging.getLogger(__name__)

COLUMNS_LISTED = 30


@dataclass(frozen=True, slots=True)
class Skipped:
    id: str
    reason: str


@dataclass(frozen=True)
class Reading:
    entries: list[Task | Skipped]
    """One for each row that isn't empty, in order."""
    report: Report

    @property
    def tasks(self) -> list[Task]:
        return [entry for entry in self.entries if isinstance(entry, Task)]


def read_tasks(data: Any, settings: DataSettings, *, split: str = "train", keep_columns: bool = False) -> list[Task]:
    """The tasks of one source or several, with a warning for whatever was skipped."""
    readings = read_sources(data, settings, split=split, keep_columns=keep_columns)
    for reading in readings:
        for warning in reading.report.warnings():
            log.warning("%s", warning)
    return [task for reading in readings for task in reading.tasks]


def read_sources(
    data: Any, settings: DataSettings, *, split: str = "train", keep_columns: bool = False
) -> list[Reading]:
    specs = each_source(data)
    # Ids from different sources would collide.
    return [
        _read(open_source(spec, settings, split), f"{number}:" if len(specs) > 1 else "", keep_columns)
        for number, spec in enumerate(specs, 1)
    ]


def _read(source: Source, id_prefix: str, keep_columns: bool) -> Reading:
    report = source.report
    reader = RowReader(source.settings, report, keep_columns=keep_columns)
    entries: list[Task | Skipped] = []
    unresolved: list[tuple[int, str, Task, Options]] = []
    arrays: dict[int, Any] = {}
    seen_columns: dict[Any, Any] = {}
    for place, row in source.rows:
        if isinstance(row, Task):
            entries.append(replace(row, id=id_prefix + row.id))
            continue
        if not isinstance(row, Mapping):
            message = f'expected an object with named columns, such as {{"question": ...}}, not {type(row).__name__}.'
            raise row_error(report.source, place, message)
        if problem := excess(row):
            raise row_error(report.source, place, problem)
        if all(map(is_blank, row.values())):
            continue
        if len(seen_columns) < 1000:
            seen_columns.update(row)
        identifier = id_prefix + reader.identify(row, len(entries) + 1)
        try:
            task, options, array = reader.read(row, identifier, place)
        except RowProblem as problem:
            report.skipped[str(problem)].add(place)
            entries.append(Skipped(identifier, str(problem)))
            continue
        if options and task.answer is not None:
            unresolved.append((len(entries), place, task, options))
        if array is not None:
            arrays[len(entries)] = array
        entries.append(task)

    _resolve_choices(entries, unresolved, source)
    _resolve_json(entries, arrays)
    _resolve_labels(entries, reader)
    reading = Reading(entries, report)
    for task in reading.tasks:
        report.kinds[task.kind] += 1
        report.unlabelled += not task.labelled
    _check_found(reader, seen_columns)
    return reading


def _resolve_choices(entries: list[Task | Skipped], rows: list[tuple[int, str, Task, Options]], source: Source) -> None:
    if not rows:
        return
    answers = [(task.answer or "", options) for _, _, task, options in rows]
    letters = answer_letters(answers, source.settings.choice_answers, source.report)
    for (index, place, task, _), letter in zip(rows, letters, strict=True):
        if letter is None:
            reason = "the answer names none of the choices"
            source.report.skipped[reason].add(place)
            entries[index] = Skipped(task.id, reason)
        else:
            entries[index] = replace(task, answer=letter, other_answers=())


def _open_tasks(entries: list[Task | Skipped], *kinds: Kind) -> dict[int, Task]:
    return {index: task for index, task in enumerate(entries) if isinstance(task, Task) and task.kind in kinds}


def _resolve_json(entries: list[Task | Skipped], arrays: dict[int, Any]) -> None:
    """Flat lists are JSON where every answer is, and so are the rows without an answer."""
    records = _open_tasks(entries, "json")
    rest = _open_tasks(entries, "math", "judged") if records or arrays else {}
    if not rest or any(task.labelled and index not in arrays for index, task in rest.items()):
        return
    if records or are_arrays([decoded(array) for array in arrays.values()]):
        for index, task in rest.items():
            entries[index] = replace(task, kind="json", answer=json_text(arrays[index]) if index in arrays else None)


def _resolve_labels(entries: list[Task | Skipped], reader: RowReader) -> None:
    if not reader.kinds_declared and "question" in reader.report.mapping:
        tasks = _open_tasks(entries, "math", "judged")
        if not holds_labels(list(tasks.values()), reader.report):
            return
    else:
        tasks = {index: task for index, task in _open_tasks(entries, "label").items() if not task.labels}
    names = spellings(list(tasks.values()))
    labels = tuple(names.values())
    for index, task in tasks.items():
        entries[index] = replace(
            task, kind="label", labels=labels, answer=task.answer and names[task.answer.casefold()]
        )


def _check_found(reader: RowReader, seen: dict[Any, Any]) -> None:
    report, names = reader.report, [str(name) for name in seen]
    listed = ", ".join(names[:COLUMNS_LISTED])
    for field, name in reader.columns.named.items():
        if seen and field not in report.mapping and not has_column(seen, (name,)):
            raise InputError(
                f"{report.source} has no column {name!r} for --{field}-column, only: {listed}."
                f"{suggestion(name, names)} To map one source alone, write '{report.source}?{field}_column=NAME'."
            )
    if report.kinds:
        return
    if not seen:
        raise InputError(f"{report.source} has no rows.")
    if not has_column(seen, reader.columns.paths["question"]):
        raise InputError(f"{report.source} has no question in its columns ({listed}). Name one with --question-column.")
    raise InputError(f"No row could be read. {' '.join(report.warnings())}")
