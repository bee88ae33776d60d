"""One row, in any known layout, into one task."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from stepwell.core import InputError, Task
from stepwell.data.answers import scalar_text
from stepwell.data.columns import Columns, find, has_column
from stepwell.data.damage import refuse_broken_text
from stepwell.data.fields import fields_of
from stepwell.data.options import Options, read_options
from stepwell.data.question_columns import QuestionColumns
from stepwell.data.questions import read_question, with_interface, with_options
from stepwell.data.references import Reference, ReferenceReader
from stepwell.data.report import Report, RowProblem
from stepwell.data.settings import DataSettings
from stepwell.data.solutions import worked_solution
from stepwell.data.suites import read_suite
from stepwell.kinds import KINDS


class Draft(NamedTuple):
    """A task, with what only the whole source can settle."""

    task: Task
    options: Options | None
    """With these, the task still holds its answer as the file spells it."""
    array: tuple[Any, str] | None


class RowReader:
    def __init__(
        self, settings: DataSettings, report: Report, *, keep_columns: bool, questions_only: bool, responses: str | None
    ) -> None:
        self.report = report
        self.columns = Columns(settings, report)
        self.references = ReferenceReader(settings, self.columns, report)
        self.keep_columns = keep_columns
        self.questions_only = questions_only
        self.fields = lru_cache(maxsize=256)(lambda keys: fields_of(keys, self.columns, responses))

    def identify(self, row: Mapping[Any, Any], ordinal: int) -> str:
        value = self.columns.get(row, "id")[1]
        return scalar_text(value) if isinstance(value, str | int | float) else str(ordinal if value is None else value)

    def read(self, row: Mapping[Any, Any], identifier: str, place: str, asking: QuestionColumns) -> Draft:
        if place in self.report.hidden:
            raise RowProblem("the row is hidden; show it to have it read")
        if asking.lacks_subject(row):
            raise RowProblem("no question")
        asked = asking.without_idle(row)
        fields = self.fields(tuple(asked))
        text, messages, reply = read_question(asked, fields.question, self.columns, asking.subject)
        # What only grading needs may be unreadable in a row that is only asked.
        tolerated = (RowProblem, InputError) if self.questions_only else ()
        suite = None
        with suppress(*tolerated):
            suite = read_suite(row, text, self.columns) if fields.may_have_tests else None
        options = None if suite else read_options(row, self.columns, fields.options)
        if suite:
            reference = Reference(kind="code")
            text = text if messages else with_interface(text, suite, row)
        elif options and options.right:
            reference = Reference((options.right,), "choice")
        else:
            reference = Reference(kind="choice" if options else self.references.settings.kind)
            with suppress(*tolerated):
                reference = self.references.read(row, fields, reply, place, "choice" if options else None)
            if options and self.questions_only:
                reference = Reference(kind="choice")
        if options:
            text, messages = with_options(text, messages, options)
        answers = reference.answers
        description = self.columns.get(row, "description", ("description",))[1] if fields.declares_kind else None
        description = description if isinstance(description, str) else ""
        refuse_broken_text(text, description, identifier, *answers, *[turn["content"] for turn in messages or ()])
        task = Task(
            id=identifier,
            question=text,
            answer=answers[0] if answers else None,
            other_answers=answers[1:],
            description=description,
            solution=self._solution(row, fields.program if suite else fields.solution, reference, reply),
            kind=reference.kind or _apparent_kind(row, answers),
            choices=options.texts if options else (),
            labels=reference.labels,
            suite=suite,
            messages=messages,
            columns=row if self.keep_columns else None,
        )
        return Draft(task, None if options and options.right else options, reference.array)

    def _solution(
        self, row: Mapping[Any, Any], paths: tuple[str, ...], reference: Reference, reply: str | None
    ) -> str | None:
        label, value = find(row, paths) if paths else (None, None)
        if label and (text := worked_solution(value, reference.answers)):
            self.columns.note("solution", label)
            return text
        working = reference.working or reply
        return worked_solution(working, reference.answers) if working else None


def _apparent_kind(row: Mapping[Any, Any], answers: tuple[str, ...]) -> str:
    for kind in reversed(KINDS.values()):
        if kind.recognises(answers[0]) if answers else kind.columns and has_column(row, kind.columns):
            return kind.name
    return "math"
