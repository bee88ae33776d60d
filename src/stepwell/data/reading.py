"""Reads sources into tasks, and accounts for every row."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from stepwell.core import InputError, Task, log
from stepwell.core.settings import suggestion
from stepwell.data.choices import answer_letters
from stepwell.data.columns import (
    has_column,
    is_blank,
)
from stepwell.data.games import Shown, States
from stepwell.data.layouts import Episodes, RowReader
from stepwell.data.limits import excess, row_error
from stepwell.data.nesting import flattened
from stepwell.data.options import Options
from stepwell.data.question_columns import refuse_empty_questions
from stepwell.data.report import Report, RowProblem, Rows
from stepwell.data.settings import DataSettings
from stepwell.data.source_kinds import settled
from stepwell.data.sources import Source, each_source, open_source
from stepwell.data.unused import filled, may_hold_answers

COLUMNS_LISTED = 30
SAMPLE_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Skipped:
    id: str
    reason: str
    columns: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Reading:
    entries: list[Task | Skipped]
    """One for each row that isn't empty, or for each call of a conversation, in order.

    With `questions_only`, every row up to the last has exactly one.
    """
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
    data: Any,
    settings: DataSettings,
    *,
    split: str = "train",
    keep_columns: bool = False,
    questions_only: bool = False,
    optional: Collection[str] = (),
    refined: bool = True,
    episodes: Episodes = None,
) -> list[Reading]:
    """With `questions_only`, entries line up with the rows, and an answer that can't be read costs no question.

    `optional` names settings such as `answer_column`, which a source without that column is read without.
    Runs of format 1 go on with tasks that aren't `refined`.
    """
    specs = [list(spec) if optional and isinstance(spec, Iterator) else spec for spec in each_source(data)]
    responses = getattr(settings, "response_column", None)

    def read(spec: Any, settings: DataSettings, id_prefix: str) -> Reading:
        source = open_source(spec, settings, split)
        source.report.needs_question = episodes != "environment"
        reader = RowReader(
            source.settings,
            source.report,
            keep_columns=keep_columns or episodes == "environment",
            episodes=episodes,
            questions_only=questions_only,
            responses=responses,
            refined=refined,
        )
        entries, seen = _read(source, reader, id_prefix)
        missing = [f"{field}_column" for field in _missing_columns(reader, seen)]
        if dropped := [name for name in missing if name in optional and getattr(settings, name)]:
            log.info("%s has no column %r, as the run's data had.", source.report.source, getattr(settings, dropped[0]))
            return read(spec, settings.model_copy(update=dict.fromkeys(dropped)), id_prefix)
        _check_found(reader, seen, needs_solutions=split == "train" and len(specs) == 1)
        if episodes == "environment":
            states = States(split)
            entries = [states.added_to(entry) if isinstance(entry, Task) else entry for entry in entries]
        return Reading(entries, source.report)

    # Ids from different sources would collide.
    return [read(spec, settings, f"{number}:" if len(specs) > 1 else "") for number, spec in enumerate(specs, 1)]


def _read(source: Source, reader: RowReader, id_prefix: str) -> tuple[list[Task | Skipped], dict[Any, Any]]:
    """An entry for each row, and the columns that were seen."""
    report = source.report
    entries: list[Task | Skipped] = []
    unresolved: list[tuple[int, str, Task, Options]] = []
    arrays: dict[int, Any] = {}
    declared: set[int] = set()
    seen_columns: dict[Any, Any] = {}
    rows = _checked_rows(source, keep_empty=reader.questions_only)
    if reader.episodes == "environment":
        rows = _as_games(rows, reader, source.settings)
    opening = list(islice(rows, SAMPLE_ROWS))
    sample = [row for _, row in opening if isinstance(row, Mapping)]
    guesses_question = "question" not in reader.columns.named and reader.episodes != "environment"
    asking = reader.preview(sample)
    for number, (place, row) in enumerate(chain(opening, rows), 1):
        if isinstance(row, Task):
            entries.append(replace(row, id=id_prefix + row.id))
            continue
        if len(seen_columns) < 1000:
            seen_columns.update(row)
        identifier = id_prefix + reader.identify(row, number)
        try:
            drafts = reader.read(row, identifier, place, asking)
        except RowProblem as problem:
            report.skipped[str(problem)].add(place)
            entries.append(Skipped(identifier, str(problem), row if reader.keep_columns else None))
            continue
        for task, options, array, declares_kind in drafts:
            if declares_kind:
                declared.add(len(entries))
            if options and task.answer is not None:
                unresolved.append((len(entries), place, task, options))
            if array is not None:
                arrays[len(entries)] = array
            entries.append(task)

    _resolve_choices(entries, unresolved, source)
    tasks = {index: task for index, task in enumerate(entries) if isinstance(task, Task)}
    if "question" not in report.mapping:  # Tasks that came ready-made stay as they are, but for a query's tables.
        tasks = {index: task for index, task in tasks.items() if task.kind == "sql"}
    for index, task in settled(tasks, arrays, source, declared, reader.refined).items():
        entries[index] = task
    if 0 < 2 * reader.references.dates.count <= len(entries):
        report.notes["the answer is a date, which a spreadsheet may have made of a fraction"] = reader.references.dates
    report.unused = reader.columns.unused(seen_columns)
    _check_cells(report, reader)
    # A file of responses to grade may well have stand-ins for its questions.
    has_responses = has_column(dict.fromkeys(report.unused), ("response", *reader.columns.taken))
    if guesses_question and not has_responses:
        refuse_empty_questions([entry for entry in entries[:SAMPLE_ROWS] if isinstance(entry, Task)], sample, report)
    # The limit comes last: the first rows alone may lack some labels, or suggest another kind.
    for count, entry in enumerate(entries, 1):
        if isinstance(entry, Task):
            report.kinds[entry.kind] += 1
            report.unlabelled += not entry.labelled
            if source.settings.limit and report.kinds.total() == source.settings.limit:
                entries = entries[:count]
                break
    if report.unlabelled == report.kinds.total():
        report.answer_like.update(name for name in report.unused if may_hold_answers(name, filled(sample, name)))
    return entries, seen_columns


def _as_games(rows: Rows, reader: RowReader, settings: DataSettings) -> Iterator[tuple[str, Any]]:
    """A row needs no question, since the environment may ask its own."""
    for number, (place, row) in enumerate(rows, 1):
        shown = Shown(row, settings) if isinstance(row, Mapping) else row
        if isinstance(shown, Shown) and not shown.has_question:
            answer = reader.columns.get(shown, "answer")[1]
            answer = None if answer is None else str(answer)
            shown = Task(
                id=reader.identify(row, number), question="", answer=answer, columns=row, level=reader.level(row)
            )
        yield place, shown


def _checked_rows(source: Source, *, keep_empty: bool) -> Iterator[tuple[str, Any]]:
    """Empty rows at the end are always left out."""
    empty: list[tuple[str, Any]] = []
    for place, row in flattened(source.rows):
        if not isinstance(row, Mapping | Task):
            message = f'expected an object with named columns, such as {{"question": ...}}, not {type(row).__name__}.'
            raise row_error(source.report.source, place, message)
        if isinstance(row, Mapping) and all(map(is_blank, row.values())):
            if keep_empty:
                empty.append((place, row))
            continue
        if problem := excess(row):
            raise row_error(source.report.source, place, problem)
        yield from empty
        empty.clear()
        yield place, row


def _check_cells(report: Report, reader: RowReader) -> None:
    """A cell whose value is unknown matters only in a column that is read."""
    asked = report.mapping.get("question", set()) | report.mapping.get("choices", set())
    for column, (place, problem) in report.unreadable.items():
        if column in asked or (column and column not in report.unused and not reader.questions_only):
            raise row_error(report.source, place, f"in {column!r}, {problem}.")
        if reader.keep_columns:
            report.notes[f"in {column!r}, {problem}"].add(place)


def _resolve_choices(entries: list[Task | Skipped], rows: list[tuple[int, str, Task, Options]], source: Source) -> None:
    if not rows:
        return
    answers = [(task.answer or "", options) for _, _, task, options in rows]
    letters = answer_letters(answers, source.settings.choice_answers, source.report)
    for (index, place, task, _), letter in zip(rows, letters, strict=True):
        if letter is None:
            reason = "the answer names none of the choices"
            source.report.skipped[reason].add(place)
            source.report.answer_like.update(source.report.mapping["answer"])
            entries[index] = Skipped(task.id, reason, task.columns)
        else:
            entries[index] = replace(task, answer=letter, other_answers=())


def _missing_columns(reader: RowReader, seen: dict[Any, Any]) -> dict[str, str]:
    named = reader.columns.named.items() if seen else ()
    return {
        field: name for field, name in named if field not in reader.report.mapping and not has_column(seen, (name,))
    }


def _check_found(reader: RowReader, seen: dict[Any, Any], *, needs_solutions: bool) -> None:
    report, names = reader.report, [str(name) for name in seen]
    listed = ", ".join(names[:COLUMNS_LISTED])
    for field, name in _missing_columns(reader, seen).items():
        if field != "solution" or needs_solutions:  # Evaluation data, or one source of several, may well lack them.
            raise InputError(
                f"{report.source} has no column {name!r} for --{field}-column, only: {listed}."
                f"{suggestion(name, names)} To map one source alone, write '{report.source}?{field}_column=NAME'."
            )
    if report.kinds:
        return
    if not seen:
        raise InputError(f"{report.source} has no rows.")
    if not reader.fields(tuple(seen)).question:
        raise InputError(f"{report.source} has no question in its columns ({listed}). Name one with --question-column.")
    raise InputError(f"No row could be read. {' '.join(report.warnings())}")
