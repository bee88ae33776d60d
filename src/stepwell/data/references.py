"""What a row says is right: its answers, and the kind that they show."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stepwell.data.answers import (
    LIST_COLUMNS,
    decoded,
    has_marked_answer,
    is_record,
    json_text,
    reference_answers,
    scalar_text,
    sql_query,
    states_answer,
    wrapped_answers,
)
from stepwell.data.calls import calls_in, calls_text
from stepwell.data.columns import (
    CLASS_COLUMNS,
    CLASS_LIST_COLUMNS,
    Columns,
    column_of,
    find,
    has_column,
    short_name,
    structured,
)
from stepwell.data.damage import SEMICOLONS, check_cell, is_date, is_missing, refuse_broken_text, with_decimal_point
from stepwell.data.exchanges import Question
from stepwell.data.fields import REPLY_COLUMNS, Fields
from stepwell.data.report import Report, RowProblem, Tally
from stepwell.data.settings import DataSettings
from stepwell.data.tools import TOOL_COLUMNS, Tool
from stepwell.kinds import KINDS

CLOSING_REPLY = "the closing reply"
PUZZLE = (
    "'target' is a puzzle's goal and not its answer, so it is left for --reward; --answer-column target overrules this"
)


class Reference(NamedTuple):
    answers: tuple[str, ...] = ()
    kind: str | None = None
    """None unless the row alone settles it."""
    labels: tuple[str, ...] = ()
    array: tuple[Any, str] | None = None
    """The items and their JSON text, if the answer is a flat list which may be meant as JSON."""
    working: str | None = None
    """The text that the answer was taken from."""


class ReferenceReader:
    def __init__(self, settings: DataSettings, columns: Columns, report: Report, refined: bool) -> None:
        self.settings = settings
        self.columns = columns
        self.report = report
        self.refined = refined
        self.dates = Tally()
        self.are_puzzles = False
        stand_ins = () if settings.answer_column else (CLOSING_REPLY, *REPLY_COLUMNS, settings.solution_column or "")
        self._worked_columns = {"solution", *map(short_name, stand_ins)}

    def read(
        self,
        row: Mapping[Any, Any],
        fields: Fields,
        question: Question,
        place: str,
        kind: str | None,
        tools: Sequence[Tool],
    ) -> Reference:
        paths = fields.choice_answer if kind == "choice" else fields.answer
        column, value = self.columns.get(row, "answer", paths)
        if column and self.are_puzzles and short_name(column) == "target":
            self.report.notes[PUZZLE].add(place)
            self.report.answer_like.add(column)
            return Reference(kind=kind)
        reply = (question.calls if kind in (None, "call", "json") else None) or question.reply
        if column is None and fields.reply_answers and reply:
            column, value = CLOSING_REPLY, reply
            self.columns.note("answer", column)
        elif column is None:
            column, value = column_of(row, paths)
            value = value if isinstance(value, list | dict) else None  # As JSON, an empty one is an answer.
            kind = kind or ("call" if value == [] and has_column(row, TOOL_COLUMNS) else None)

        if kind in (None, "label", "multilabel") and (classes := self.report.classes.get(column)):
            numbers = value if isinstance(value, list) else [value]
            names = tuple(classes[n] for n in numbers if isinstance(n, int) and 0 <= n < len(classes))
            if not isinstance(value, list):
                return Reference(names, kind or "label", classes)
            if len(set(names)) == len(names) and short_name(str(column)) in (*CLASS_COLUMNS, *CLASS_LIST_COLUMNS):
                return Reference((json_text(names),), "multilabel", classes)
        try:
            if column and kind in (None, "call") and (calls := self._calls(column, value, tools, kind)) is not None:
                return Reference((calls,), "call")
            reference = Reference(kind=kind) if not column or value is None else self._cell(column, value, kind, place)
        except RowProblem:
            self.report.answer_like.add(str(column))
            raise
        if kind in ("label", "multilabel") and fields.declares_kind:
            # A part of a data set need not use all of its labels.
            listed = structured(self.columns.get(row, "labels", ("labels",))[1])
            labels = tuple(map(scalar_text, listed)) if isinstance(listed, list) else ()
            if kind == "label" and labels and reference.answers and reference.answers[0] not in labels:
                raise RowProblem("the answer is none of its labels")
            return reference._replace(labels=labels)
        return reference

    def _calls(self, column: str, value: Any, tools: Sequence[Tool], kind: str | None) -> str | None:
        """A reply in words, where tools were offered, shows that no call is right."""
        if (calls := calls_in(value, tools)) is not None:
            return calls_text(calls)
        if kind and decoded(value):
            raise RowProblem("the answer is not a list of calls, each with a name and arguments")
        if not isinstance(value, str) or decoded(value):
            return None
        is_talk = tools and short_name(column) in self._worked_columns and not states_answer(value)
        is_toolrl = column.startswith("reward_model.") and value.rstrip().endswith("</response>")
        return "[]" if kind or is_talk or is_toolrl else None

    def declared_kind(self, row: Mapping[Any, Any], fields: Fields) -> str | None:
        label, declared = find(row, ("kind",)) if fields.declares_kind else (None, None)
        declared = "judged" if declared == "verifier" else declared
        is_known = isinstance(declared, str) and declared in KINDS and declared != "gym"  # No row holds a generator.
        kind = self.settings.kind or (declared if is_known else None)
        if kind and label and not self.settings.kind:
            self.columns.note("kind", label)
        return kind

    def _cell(self, column: str, value: Any, kind: str | None, place: str) -> Reference:
        if kind == "json" or (kind == "multilabel" and decoded(value) is not None):
            return Reference((json_text(value),), kind)
        if self.refined and kind in (None, "sql") and (query := sql_query(value)):
            return Reference((query.replace("\r\n", "\n"),), "sql")
        if self.report.is_table and kind in (None, "math") and is_missing(column, value):
            self.report.notes[f"{value!r} was read as a missing answer; --kind label keeps it"].add(place)
            return Reference(kind=kind)
        if (data := decoded(value)) is not None:
            if (texts := wrapped_answers(short_name(column), value)) is not None:
                return Reference(texts, kind)
            if kind == "text" and isinstance(data, list) and all(isinstance(item, str) for item in data):
                return Reference(tuple(data), kind)
            if not kind and isinstance(value, Mapping) and column.startswith("reward_model."):
                note = "the ground truth is an object, so it is left for --reward; --kind json makes it the answer"
                self.report.notes[note].add(place)
                self.report.answer_like.add(column)
                return Reference()
            if not kind and is_record(data):
                return Reference((json_text(value),), "json")
        answers = self._answers(column, value, kind, place) if data is None or data or isinstance(value, str) else ()
        if isinstance(value, str) and (not answers or has_marked_answer(value)):
            is_json = not kind and answers and answers[0].startswith('{"') and decoded(answers[0])
            return Reference(answers, "json" if is_json else kind, working=value)
        is_array = data is not None and not kind and short_name(column) not in LIST_COLUMNS
        return Reference(answers, kind, array=(data, json_text(value)) if is_array else None)

    def _answers(self, column: str, value: Any, kind: str | None, place: str) -> tuple[str, ...]:
        refuse_broken_text(value)
        name = short_name(column)
        answers = reference_answers(name, value, is_worked=name in self._worked_columns)
        if not answers:
            note = f"{column!r} holds no final answer in a box or after ####, so there is no label"
            self.report.notes[note].add(place)
            self.report.answer_like.add(column)
        elif self.report.is_table and isinstance(value, str) and kind != "choice":
            if self.report.format == SEMICOLONS or not has_marked_answer(value):
                check_cell(answers[0], self.settings, self.report, place)
            if is_date(answers[0]):
                self.dates.add(place)
        if self.settings.decimal == "comma" and not isinstance(value, float):
            return tuple(map(with_decimal_point, answers))
        return answers
