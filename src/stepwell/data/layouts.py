"""One row, in any known layout, into one task."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from stepwell.core.records import Kind, Task
from stepwell.data.answers import (
    ALTERNATIVES_COLUMNS,
    LIST_COLUMNS,
    accepted_texts,
    has_marked_answer,
    is_prose,
    reference_answers,
    scalar_text,
)
from stepwell.data.columns import Columns, column_of, find, has_column, short_name, structured
from stepwell.data.damage import MISSING, check_cell, is_date, refuse_broken_text, with_decimal_point
from stepwell.data.fields import REPLY_COLUMNS, Fields, fields_of
from stepwell.data.json_answers import decoded, is_record, json_text
from stepwell.data.options import Options, read_options
from stepwell.data.questions import Question, read_question, with_interface
from stepwell.data.report import Report, Tally
from stepwell.data.settings import DataSettings
from stepwell.data.solutions import first_solution, shows_working
from stepwell.data.suites import read_suite

DECLARED_KINDS: dict[str, Kind] = {"verifier": "judged", **{kind: kind for kind in get_args(Kind) if kind != "gym"}}
CLOSING_REPLY = "the closing reply"


class Draft(NamedTuple):
    """A task, with what only the whole source can settle."""

    task: Task
    options: Options | None
    """With these, the task still holds its answer as the file spells it."""
    array: Any
    """Its answer, if that is a flat list which may be meant as JSON."""


class Reference(NamedTuple):
    answers: tuple[str, ...] = ()
    kind: Kind | None = None
    labels: tuple[str, ...] = ()
    array: Any = None
    working: str | None = None


class RowReader:
    def __init__(self, settings: DataSettings, report: Report, *, keep_columns: bool, responses: str | None) -> None:
        self.settings = settings
        self.report = report
        self.columns = Columns(settings, report)
        self.keep_columns = keep_columns
        self.kinds_declared = False
        self.dates = Tally()
        self.fields = lru_cache(maxsize=256)(lambda keys: fields_of(keys, self.columns, responses))
        self._worked_columns = {"solution"}
        if settings.answer_column is None:
            self._worked_columns |= set(
                map(short_name, (CLOSING_REPLY, *REPLY_COLUMNS, settings.solution_column or ""))
            )

    def identify(self, row: Mapping[Any, Any], ordinal: int) -> str:
        value = self.columns.get(row, "id")[1]
        return scalar_text(value) if isinstance(value, str | int | float) else str(ordinal if value is None else value)

    def read(self, row: Mapping[Any, Any], identifier: str, place: str) -> Draft:
        fields = self.fields(tuple(row))
        question = read_question(row, fields.question, self.columns)
        text, messages = question.text, question.messages
        suite = read_suite(row, text, self.columns)
        options = None if suite else read_options(row, self.columns, fields.options)
        if suite:
            reference = Reference(kind="code", working=question.reply)
            text = text if messages else with_interface(text, suite, row)
        elif options and options.right:
            reference = Reference((options.right,), "choice")
        else:
            reference = self._reference(row, fields, question, place, has_options=options is not None)
        if options and not messages:
            text = f"{text}\n{options.listed()}"
        elif (
            options and messages and not any(option in turn["content"] for turn in messages for option in options.texts)
        ):
            text = f"{text}\n{options.listed()}"
            messages = (*messages[:-1], {"role": "user", "content": text})
        answers = reference.answers
        description = self.columns.get(row, "description", ("description",))[1] if has_column(row, ("kind",)) else None
        description = description if isinstance(description, str) else ""
        refuse_broken_text(text, description, identifier, *(turn["content"] for turn in messages or ()), *answers)
        task = Task(
            id=identifier,
            question=text,
            answer=answers[0] if answers else None,
            other_answers=answers[1:],
            description=description,
            solution=self._solution(row, fields.program if suite else fields.solution, reference),
            kind=reference.kind or _apparent_kind(row, answers),
            choices=options.texts if options else (),
            labels=reference.labels,
            suite=suite,
            messages=messages,
            columns=row if self.keep_columns else None,
        )
        return Draft(task, None if options and options.right else options, reference.array)

    def _reference(
        self, row: Mapping[Any, Any], fields: Fields, question: Question, place: str, *, has_options: bool
    ) -> Reference:
        kind = "choice" if has_options else self._declared_kind(row)
        paths = fields.choice_answer if has_options else fields.answer
        column, value = self.columns.get(row, "answer", paths)
        if column is None and fields.reply_answers and question.reply:
            column, value = CLOSING_REPLY, question.reply
            self.columns.note("answer", column)
        elif column is None and (cell := column_of(row, paths))[1] in ([], {}):
            return (
                Reference(("[]" if cell[1] == [] else "{}",), kind)
                if kind == "json"
                else Reference(kind=kind, array=cell[1])
            )
        labels = self._listed_labels(row) if kind == "label" else ()
        if kind in (None, "label") and (classes := self.report.classes.get(column or column_of(row, paths)[0])):
            return Reference(
                classes[value : value + 1] if isinstance(value, int) and value >= 0 else (), "label", classes
            )
        if column is None:
            return Reference(kind=kind, labels=labels, working=question.reply)
        if self.report.is_table and not kind and value in MISSING:
            self.report.notes[f"{value!r} was read as a missing answer; with --kind it is kept"].add(place)
            return Reference()

        name = short_name(column)
        if (
            kind != "json"
            and name in ("answer", *ALTERNATIVES_COLUMNS)
            and (texts := accepted_texts(value)) is not None
        ):
            return Reference(texts, kind)
        data = None if kind else decoded(value)
        if data and isinstance(value, Mapping) and column.startswith("reward_model."):
            note = "the ground truth is an object, so it is left for --reward; --kind json makes it the answer"
            self.report.notes[note].add(place)
            return Reference()
        if kind == "json" or (data and is_record(data)):
            return Reference((json_text(value),), "json")
        answers = self._answers(column, value, place, has_options=has_options)
        is_array = data is not None and name not in LIST_COLUMNS
        is_worked = isinstance(value, str) and (not answers or has_marked_answer(value))
        working = value if is_worked else question.reply
        return Reference(answers, kind, labels, value if is_array else None, working)

    def _answers(self, column: str, value: Any, place: str, *, has_options: bool) -> tuple[str, ...]:
        refuse_broken_text(value)
        name = short_name(column)
        answers = reference_answers(name, value, is_worked=name in self._worked_columns)
        if not answers:
            note = f"{column!r} holds no final answer in a box or after ####, so there is no label"
            self.report.notes[note].add(place)
        elif self.report.is_table and isinstance(value, str) and not has_options:
            check_cell(answers[0], self.settings, self.report, place)
            if is_date(answers[0]):
                self.dates.add(place)
        if self.settings.decimal == "comma" and not isinstance(value, float):
            return tuple(map(with_decimal_point, answers))
        return answers

    def _solution(self, row: Mapping[Any, Any], paths: tuple[str, ...], reference: Reference) -> str | None:
        label, value = find(row, paths) if paths else (None, None)
        if label and (text := first_solution(value)) and shows_working(text, reference.answers):
            self.columns.note("solution", label)
            return text
        text = first_solution(reference.working) if reference.working else None
        return text if text and shows_working(text, reference.answers) else None

    def _declared_kind(self, row: Mapping[Any, Any]) -> Kind | None:
        declared = self.settings.kind or find(row, ("kind",))[1]
        if not isinstance(declared, str) or declared not in DECLARED_KINDS:
            return None
        self.kinds_declared = True
        if not self.settings.kind:
            self.columns.get(row, "kind", ("kind",))
        return DECLARED_KINDS[declared]

    def _listed_labels(self, row: Mapping[Any, Any]) -> tuple[str, ...]:
        """Rows that say their kind may list the labels too, since a part of a data set need not use them all."""
        listed = structured(self.columns.get(row, "labels", ("labels",))[1]) if has_column(row, ("kind",)) else None
        return tuple(map(scalar_text, listed)) if isinstance(listed, list) else ()


def _apparent_kind(row: Mapping[Any, Any], answers: tuple[str, ...]) -> Kind:
    if answers:
        return "judged" if is_prose(answers[0]) else "math"
    return "code" if has_column(row, ("test_list", "entry_point", "input_output")) else "math"
