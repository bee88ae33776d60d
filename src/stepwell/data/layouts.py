"""One row, in any known layout, into one task."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from stepwell.core.code_tests import CodeSuite
from stepwell.core.records import Kind, Message, Task
from stepwell.data.answers import (
    LIST_COLUMNS,
    is_prose,
    may_be_accounting_negative,
    may_have_decimal_comma,
    reference_answers,
    scalar_text,
    with_decimal_point,
)
from stepwell.data.choices import Options, read_options
from stepwell.data.columns import (
    CLASS_COLUMNS,
    TEXT_COLUMNS,
    Columns,
    column_of,
    find,
    has_column,
    normal_name,
    structured,
)
from stepwell.data.delimited import DELIMITERS
from stepwell.data.json_answers import decoded, is_record, json_text
from stepwell.data.limits import row_error
from stepwell.data.report import Report, RowProblem
from stepwell.data.settings import DataSettings
from stepwell.data.suites import read_suite

DECLARED_KINDS: dict[str, Kind] = {"verifier": "judged", **{kind: kind for kind in get_args(Kind) if kind != "gym"}}

_SURROGATE = re.compile("[\ud800-\udfff]")


class Draft(NamedTuple):
    """A task, with what only the whole source can settle."""

    task: Task
    options: Options | None
    """With these, the task still holds its answer as the file spells it."""
    array: Any
    """Its answer, if that is a flat list which may be meant as JSON."""


class RowReader:
    def __init__(self, settings: DataSettings, report: Report, *, keep_columns: bool) -> None:
        self.settings = settings
        self.report = report
        self.columns = Columns(settings, report)
        self.keep_columns = keep_columns
        self.kinds_declared = False

    def identify(self, row: Mapping[Any, Any], ordinal: int) -> str:
        value = self.columns.get(row, "id")[1]
        return scalar_text(value) if isinstance(value, str | int | float) else str(ordinal if value is None else value)

    def read(self, row: Mapping[Any, Any], identifier: str, place: str) -> Draft:
        question, messages = self._question(row)
        suite = read_suite(row, question, self.columns)
        options = None if suite else read_options(row, self.columns)
        kind = "code" if suite else "choice" if options else self._declared_kind(row)
        column, value = (None, None) if suite else self._answer_cell(row, has_options=options is not None)
        data = None if kind else decoded(value)
        answers: tuple[str, ...]
        if column is None:
            answers = ()
        elif kind == "json" or (data and is_record(data)):
            kind, answers = "json", (json_text(value),)
        else:
            answers = self._answers(column, value, place, has_options=options is not None)
        if suite and not messages:
            question = _with_interface(question, suite, row)
        elif options and not messages:
            question = f"{question}\n{options.listed()}"
        description = find(row, ("description",))[1] if has_column(row, ("kind",)) else None
        description = description if isinstance(description, str) else ""
        texts = [question, description, identifier, *answers, *(turn["content"] for turn in messages or ())]
        if any(not text.isascii() and _SURROGATE.search(text) for text in texts):
            raise RowProblem("its text holds half of a Unicode character")
        task = Task(
            id=identifier,
            question=question,
            answer=answers[0] if answers else None,
            other_answers=answers[1:],
            description=description,
            kind=kind or _apparent_kind(row, answers),
            choices=options.texts if options else (),
            suite=suite,
            messages=messages,
            columns=row if self.keep_columns else None,
        )
        is_array = data is not None and not kind and normal_name(column).rpartition(".")[2] not in LIST_COLUMNS
        return Draft(task, options, value if is_array else None)

    def _question(self, row: Mapping[Any, Any]) -> tuple[str, tuple[Message, ...] | None]:
        label, value = self.columns.get(row, "question")
        if label is None:
            raise RowProblem("no question")
        turns = structured(value)
        if isinstance(turns, list) and turns and all(isinstance(turn, Mapping) and "role" in turn for turn in turns):
            messages = _conversation(turns)
            return messages[-1]["content"].strip(), messages
        parts = [value if isinstance(value, str) else scalar_text(value)]
        if "question" not in self.columns.named:
            if normal_name(label) == "instruction":
                parts.append(self.columns.get(row, "question", ("input",))[1])
            elif normal_name(label) == "question":
                parts.insert(0, self.columns.get(row, "question", ("body", "passage", "context"))[1])
        text = " ".join(part.strip() for part in parts if isinstance(part, str))
        return text.replace("\r\n", "\n"), None

    def _answer_cell(self, row: Mapping[Any, Any], *, has_options: bool) -> tuple[str | None, Any]:
        paths = self.columns.paths["answer"]
        if "answer" not in self.columns.named:
            if has_options:
                paths = (*paths, "label")
            elif has_column(row, paths):
                paths = (*paths, "verification_info.ground_truth")
            else:
                # Beside a problem, a category is its subject. Beside a text, it is the answer.
                is_text = normal_name(find(row, self.columns.paths["question"])[0]) in TEXT_COLUMNS
                classes = CLASS_COLUMNS if is_text else ("label",)
                paths = ("verification_info.ground_truth", column_of(row, classes)[0] or "label")
        label, value = self.columns.get(row, "answer", paths)
        if label is None and (cell := column_of(row, paths))[1] in ([], {}):
            return cell
        return label, value

    def _answers(self, label: str, value: Any, place: str, *, has_options: bool) -> tuple[str, ...]:
        if not value and isinstance(value, list | dict):
            return ()
        answers = reference_answers(label, value)
        if not answers:
            self.report.notes[f"{label!r} holds no final answer in a box or after ####, so there is no label"].add(
                place
            )
        if (
            self.report.format in DELIMITERS.values()
            and not has_options
            and any(map(may_be_accounting_negative, answers))
        ):
            raise RowProblem("an answer like (3) or 3- may be a spreadsheet's negative number; write -3 or 3")
        if self.settings.decimal == "comma":
            return tuple(map(with_decimal_point, answers))
        if self.settings.decimal is None and self.report.format == DELIMITERS[";"]:
            for answer in filter(may_have_decimal_comma, answers):
                message = (
                    f"the comma in {answer!r} may be a decimal mark. Say so with --decimal comma, or --decimal point."
                )
                raise row_error(self.report.source, place, message)
        return answers

    def _declared_kind(self, row: Mapping[Any, Any]) -> Kind | None:
        declared = self.settings.kind or find(row, ("kind",))[1]
        if isinstance(declared, str) and declared in DECLARED_KINDS:
            self.kinds_declared = True
            return DECLARED_KINDS[declared]
        return None


def _apparent_kind(row: Mapping[Any, Any], answers: tuple[str, ...]) -> Kind:
    if answers:
        return "judged" if is_prose(answers[0]) else "math"
    return "code" if has_column(row, ("test_list", "entry_point", "input_output")) else "math"


def _conversation(turns: list[Any]) -> tuple[Message, ...]:
    messages = []
    for turn in turns:
        content = turn.get("content")
        if isinstance(content, list) and all(
            isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content
        ):
            content = "".join(part["text"] for part in content)
        if not isinstance(content, str):
            raise RowProblem("a turn of its conversation is not text")
        messages.append({"role": str(turn["role"]), "content": content})
    # A closing reply is the solution, which must never reach the prompt.
    while messages and messages[-1]["role"] != "user":
        messages.pop()
    if not messages or not messages[-1]["content"].strip():
        raise RowProblem("no question")
    return tuple(messages)


def _with_interface(question: str, suite: CodeSuite, row: Mapping[Any, Any]) -> str:
    """Adds what a solver must know and the statement leaves out, such as the function's name."""
    starter = find(row, ("starter_code",))[1]
    if isinstance(starter, str) and starter.strip() not in question:
        return f"{question}\n\nStart from this code:\n```python\n{starter.rstrip()}\n```"
    if suite.function:
        return question if suite.function in question else f"{question}\n\nName the function `{suite.function}`."
    first = suite.tests[0]
    if first.style == "assert" and "\n" not in first.input.strip() and first.input.strip() not in question:
        return f"{question}\nFor example: {first.input.strip()}"
    return question
