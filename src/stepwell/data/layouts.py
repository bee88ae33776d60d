"""One row, in any known layout, into its tasks. Only a conversation with several calls has more than one."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from stepwell.core import InputError, Message, Task, derive_seed
from stepwell.data.answers import scalar_text
from stepwell.data.columns import Columns, find, has_column
from stepwell.data.damage import refuse_broken_text
from stepwell.data.exchanges import Question, each_question, last_question, recorded_question, templated_question
from stepwell.data.fields import Fields, fields_of
from stepwell.data.options import Options, read_options
from stepwell.data.question_columns import QuestionColumns, are_puzzles
from stepwell.data.questions import read_question, reworded, with_focus, with_interface, with_options
from stepwell.data.references import Reference, ReferenceReader
from stepwell.data.report import Report, RowProblem
from stepwell.data.schemas import Database, json_schema, read_database, with_schema_shown
from stepwell.data.settings import DataSettings
from stepwell.data.solutions import worked_solution
from stepwell.data.suites import read_suite
from stepwell.data.tools import Tool, lifted_tools, read_tools
from stepwell.data.turns import reply_turns, with_earlier_turns, with_written_calls
from stepwell.kinds import KINDS

_LEVEL = re.compile(r"(?:level ?)?(-?\d{1,9})(?:\.0)?", re.IGNORECASE)

Episodes = Literal["tools", "environment"] | None
"""With either, a recorded conversation is one task, and the tools that run are the only ones on offer."""


class Layout(NamedTuple):
    """What all the tasks of a row share."""

    row: Mapping[Any, Any]
    place: str
    fields: Fields
    kind: str | None
    """As the user or the row declares it."""
    database: Database | None
    tools: tuple[Tool, ...]
    is_plain: bool
    """Whether the question came as a bare text, so that parts may be added to it."""


class Draft(NamedTuple):
    """A task, with what only the whole source can settle."""

    task: Task
    options: Options | None
    """With these, the task still holds its answer as the file spells it."""
    array: tuple[Any, str] | None
    declares_kind: bool


class RowReader:
    def __init__(
        self,
        settings: DataSettings,
        report: Report,
        *,
        keep_columns: bool,
        questions_only: bool,
        responses: str | None,
        refined: bool,
        episodes: Episodes,
    ) -> None:
        self.report, self.episodes = report, episodes
        self.columns = Columns(settings, report)
        self.references = ReferenceReader(settings, self.columns, report, refined)
        self.refined = refined
        self.keep_columns = keep_columns
        self.questions_only = questions_only
        self.one_task_each = questions_only or responses is not None
        self._has_spans = False
        self.fields = lru_cache(maxsize=256)(lambda keys: fields_of(keys, self.columns, responses, self._has_spans))

    def preview(self, sample: Sequence[Mapping[Any, Any]]) -> QuestionColumns:
        """A source's first rows show which columns hold something other than their names suggest."""
        self._has_spans = any(find(row, ("target.span1_text",))[0] for row in sample[:1])
        self.references.are_puzzles = "answer" not in self.columns.named and are_puzzles(sample)
        return QuestionColumns([] if "question" in self.columns.named else sample, self.columns.taken)

    def identify(self, row: Mapping[Any, Any], ordinal: int) -> str:
        value = self.columns.get(row, "id")[1]
        return scalar_text(value) if isinstance(value, str | int | float) else str(ordinal if value is None else value)

    def read(self, row: Mapping[Any, Any], identifier: str, place: str, asking: QuestionColumns) -> list[Draft]:
        if place in self.report.hidden:
            raise RowProblem("the row is hidden; show it to have it read")
        if asking.lacks_subject(row):
            raise RowProblem("no question")
        asked = asking.without_idle(row)
        fields = self.fields(tuple(asked))
        kind = self.references.declared_kind(row, fields)
        database = self._database(asked, fields, kind)
        if database:
            asked = {key: value for key, value in asked.items() if key not in database.columns}
            fields = self.fields(tuple(asked))
            fields = replace(fields, answer=(database.query_column,)) if database.query_column else fields
        found = read_question(asked, fields.question, self.columns, asking.subject)
        if fields.declares_kind and isinstance(found, list) and len(found) == 1:
            found = templated_question(found[0]["content"]) or found  # As `select` writes it.
        is_plain = isinstance(found, Question) and not found.templated
        tools = read_tools(row, self.columns)
        layout = Layout(row, place, fields, kind, database, () if self.episodes else tools, is_plain)
        if isinstance(found, Question) and found.templated:
            questions = [found]
        else:
            turns = [{"role": "user", "content": found.text}] if isinstance(found, Question) else found
            layout, questions = self._questions(layout, with_earlier_turns(row, self.columns, turns))
        if len(questions) == 1:
            family = find(row, ("family",))[1] if fields.declares_kind else None
            return [self._draft(layout, questions[0], identifier, str(family or ""))]
        family = f"{derive_seed(questions, layout.tools):016x}"
        return [self._draft(layout, question, f"{identifier}#{n}", family) for n, question in enumerate(questions, 1)]

    def _database(self, row: Mapping[Any, Any], fields: Fields, kind: str | None) -> Database | None:
        if kind not in (None, "sql") or not self.refined:
            return None
        database = read_database(row, self.columns, find(row, fields.answer)[1], declared=bool(kind))
        # A query with no question beside it is what the row asks about.
        has_question = database and self.fields(tuple(key for key in row if key not in database.columns)).question
        return database if has_question else None

    def _questions(self, layout: Layout, turns: list[Message]) -> tuple[Layout, list[Question]]:
        fields, start = layout.fields, 0
        label, answer = find(layout.row, fields.answer)
        if label and (completion := reply_turns(answer)):
            self.columns.note("answer", label)
            fields, start, turns = replace(fields, answer=(), reply_answers=True), len(turns), turns + completion
        if layout.is_plain and (start or len(turns)) == 1 and len(turns) <= 2:
            return layout._replace(fields=fields), [last_question(turns)._replace(messages=None)]
        tools = layout.tools
        if (fields.reply_answers or self.episodes) and turns[0]["role"] == "system":
            # The model's own template shows the tools, so they would stand twice.
            system, defined = lifted_tools(turns[0]["content"])
            turns, tools = [turns[0] | {"content": system}, *turns[1:]], tools or defined
        if fields.reply_answers or self.episodes:
            turns = [with_written_calls(turn, tools) for turn in turns]
        if self.episodes:
            question = recorded_question(turns, is_game=self.episodes == "environment")
            return layout._replace(fields=fields, tools=()), [question]
        # A prompt's earlier calls are only its history.
        last_role = turns[-1]["role"]
        is_finished = last_role == "assistant" or (last_role == "tool" and (start or "prompt" not in fields.question))
        splits = is_finished and fields.reply_answers and layout.kind in (None, "call") and not self.one_task_each
        questions = each_question(turns, start) if splits else [last_question(turns)]
        return layout._replace(fields=fields, tools=tools), questions

    def _draft(self, layout: Layout, question: Question, identifier: str, family: str) -> Draft:
        row, fields, database = layout.row, layout.fields, layout.database
        text, messages = question.text, question.messages
        if find(row, ("image", "images"))[0] and any(
            "<image>" in t["content"] for t in messages or [{"content": text}]
        ):
            raise RowProblem("its question holds an image, and only text can be shown to the model")
        if database and (database.before or database.after) and not question.templated:
            before = "" if database.before.strip() in text else database.before
            text, messages = reworded(before + text + database.after, messages)
        if layout.is_plain and fields.may_have_focus:
            text, messages = reworded(with_focus(text, row, self.columns), messages)
        # What only grading needs may be unreadable in a row that is only asked.
        tolerated = (RowProblem, InputError) if self.questions_only else ()
        suite = None
        with suppress(*tolerated):
            suite = read_suite(row, text, self.columns) if fields.may_have_tests else None
        options = None if suite else read_options(row, self.columns, fields.options)
        if suite:
            reference = Reference(kind="code")
            if layout.is_plain:
                text, messages = reworded(with_interface(text, suite, row), messages)
        elif options and options.right:
            reference = Reference((options.right,), "choice")
        else:
            reference = Reference(kind="choice" if options else layout.kind)
            with suppress(*tolerated):
                reference = self.references.read(row, fields, question, layout.place, reference.kind, layout.tools)
            is_unmarked = options and reference.answers == ("-1",) and "-1" not in options.texts
            if is_unmarked or (options and self.questions_only):
                reference = Reference(kind="choice")
        if options and not question.templated:
            text, messages = with_options(text, messages, options)
        answers = reference.answers
        description = self.columns.get(row, "description", ("description",))[1] if fields.declares_kind else None
        description = description if isinstance(description, str) else ""
        refuse_broken_text(text, description, identifier, *answers, *[turn["content"] for turn in messages or ()])
        kind = reference.kind or _apparent_kind(layout, answers)
        schema = database.schema if database else ""
        may_be_json = kind == "json" or reference.array or not (answers or reference.kind or database or layout.tools)
        if may_be_json and self.refined:
            schema = json_schema(row, self.columns, is_json=bool(answers or reference.kind))
            kind = "json" if schema else kind
            answers = (reference.array[1],) if schema and reference.array else answers
        task = Task(
            id=identifier,
            question=text,
            answer=answers[0] if answers else None,
            other_answers=answers[1:],
            description=description,
            solution=self._solution(row, fields.program if suite else fields.solution, reference, question.reply),
            kind=kind,
            choices=options.texts if options else (),
            labels=reference.labels,
            suite=suite,
            messages=messages,
            tools=layout.tools,
            templated=question.templated,
            database=database.name if database else None,
            schema=schema,
            family=family,
            recording=question.recording,
            level=self.level(row),
            columns=row if self.keep_columns else None,
        )
        task = with_schema_shown(task) if kind == "json" else task
        return Draft(task, None if options and options.right else options, reference.array, bool(layout.kind))

    def level(self, row: Mapping[Any, Any]) -> int | None:
        """MATH writes "Level 3"."""
        label, value = find(row, ("level",))
        number = label not in (None, *self.columns.taken) and _LEVEL.fullmatch(str(value).strip())
        return int(number[1]) if number else None

    def _solution(
        self, row: Mapping[Any, Any], paths: tuple[str, ...], reference: Reference, reply: str | None
    ) -> str | None:
        label, value = find(row, paths) if paths else (None, None)
        if label and (text := worked_solution(value, reference.answers)):
            self.columns.note("solution", label)
            return text
        working = None if reference.kind in ("call", "sql") else reference.working or reply
        return worked_solution(working, reference.answers) if working else None


def _apparent_kind(layout: Layout, answers: tuple[str, ...]) -> str:
    if not answers and (layout.database or layout.tools):
        return "sql" if layout.database else "call"
    for kind in reversed(KINDS.values()):
        if kind.recognises(answers[0]) if answers else kind.columns and has_column(layout.row, kind.columns):
            return kind.name
    return "math"
