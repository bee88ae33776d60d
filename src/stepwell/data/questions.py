"""A row's question, whole: with its passage, its conversation, or the code to start from."""

import json
import re
from collections.abc import Mapping
from typing import Any

from stepwell.core import CodeSuite, Message
from stepwell.data.answers import is_error_value, scalar_text
from stepwell.data.columns import Columns, find, normal_name, present
from stepwell.data.exchanges import Question, templated_question
from stepwell.data.options import Options
from stepwell.data.report import RowProblem
from stepwell.data.turns import read_turns, transcript_turns

PASSAGES = (
    *("body", "passage", "context", "article", "paragraph", "story", "narrative", "flores_passage", "passages"),
    *("contexts", "paragraphs", "passage_text", "context_text", "background", "scenario", "excerpt", "stimulus"),
)
# Beside a question these are what it is about, unless they hold it: then they are the whole example, with its answer.
SUBJECTS = ("premise", "sentence", "text", "content", "document", "documents", "review", "input", "table", "dialogue")
COMPANIONS = {
    **dict.fromkeys(("question", "problem", "query", "question_text"), (*PASSAGES, *SUBJECTS, "instruction")),
    "prompt": ("question", "problem", *PASSAGES),
    "instruction": ("input", "context", *PASSAGES),
    # These two are found before `query`, though beside it they are its passage.
    "text": ("query", "question_text", *PASSAGES, "instruction"),
    "input": ("query", "question_text", *PASSAGES),
}
# The first of these is added even if the question repeats it.
USUAL = {"question": (*PASSAGES, "premise", "sentence"), "instruction": ("input", "context")}
PAIRS = {"premise": "hypothesis", "sentence1": "sentence2", "question1": "question2", "text1": "text2"}
STATEMENTS = ("problem_description", "question_content", "problem_statement", "question", "description", "content")
# What a text is classified with regard to, as in WiC and WSC.
FOCUSES = {"word": "Word", "aspect": "Aspect", "span1_text": "Noun", "span2_text": "Pronoun that may refer to it"}
FOCUSES |= {f"target.{name}": FOCUSES[name] for name in ("span1_text", "span2_text")}

_IMPORTS = re.compile(r"\s*(?:import \w|from [\w.]+ import )")
_WORD = re.compile(r"\w+|\S")

Messages = tuple[Message, ...] | None


def read_question(
    row: Mapping[Any, Any], paths: tuple[str, ...], columns: Columns, subject: Any
) -> Question | list[Message]:
    """`subject` is the column, if any, without which the question is only a stock phrase."""
    label, value = find(row, paths[:1])
    if label is None:
        raise RowProblem("no question")
    is_named = "question" in columns.named
    if not is_named and isinstance(value, str) and _IMPORTS.match(value) and (statement := _statement(row, value)):
        label, value = statement
    columns.note("question", label)
    if turns := transcript_turns(value) if label == "chat" and isinstance(value, str) else read_turns(value):
        return turns
    if isinstance(value, str) and (templated := templated_question(value)):
        return templated
    if isinstance(value, Mapping) and "stem" in value:
        value = value["stem"]
    text = value.strip() if isinstance(value, str) else scalar_text(value)
    if not text or is_error_value(text):
        raise RowProblem("no question")
    return Question((text if is_named else _with_other_parts(text, label, row, columns, subject)).replace("\r\n", "\n"))


def _statement(row: Mapping[Any, Any], prompt: str) -> tuple[str, str] | None:
    """In LeetCode's layout the prompt is only imports and helpers. In HumanEval's, its docstring is the statement."""
    label, statement = find(row, STATEMENTS)
    if label is None or not isinstance(statement, str) or statement.strip() in prompt:
        return None
    return None if prompt.rstrip().endswith(('"""', "'''")) else (label, statement)


def _with_other_parts(text: str, label: str, row: Mapping[Any, Any], columns: Columns, subject: Any) -> str:
    """A passage goes before a question, and an input after an instruction."""
    name = normal_name(label)
    column, second = _part(row, PAIRS[name]) if name in PAIRS else ("", "")
    if second:
        columns.note("question", column)
        return f"{name.capitalize()}: {text}\n{PAIRS[name].capitalize()}: {second}"
    paths = present(row, COMPANIONS.get(name, PASSAGES))
    if paths and find(row, columns.paths["tests"])[0]:
        paths = USUAL.get(name, ())  # Beside tests, an input is one of them.
    whole = text
    for path in dict.fromkeys((*paths, *([normal_name(subject)] if subject in row else []))):
        column, part = _part(row, path)
        if not part or path == name or path in columns.taken:
            continue
        is_usual = whole == text and path in USUAL.get(name, ())
        if is_usual or not (_holds(whole, part) or (path not in PASSAGES and _holds(part, text))):
            columns.note("question", column)
            is_after = name == "instruction" or path in ("question", "problem", "query", "question_text", "input")
            is_after |= name == "prompt" and path not in PASSAGES
            whole = f"{whole} {part}" if is_after else f"{part} {whole}"
    return whole


def _holds(text: str, part: str) -> bool:
    """Word for word, so that "12" doesn't hold "1"."""
    return f" {' '.join(_WORD.findall(part))} " in f" {' '.join(_WORD.findall(text))} "


def _part(row: Mapping[Any, Any], path: str) -> tuple[str, str]:
    """The column's label and its text."""
    label, value = find(row, (f"{path}.contexts", path))
    if label is None:
        return "", ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(value)
    return label, value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def with_focus(text: str, row: Mapping[Any, Any], columns: Columns) -> str:
    found = {title: value for path, title in FOCUSES.items() if (value := columns.get(row, "question", (path,))[1])}
    return "\n".join([text, *(f"{title}: {value}" for title, value in found.items())])


def with_options(text: str, messages: Messages, options: Options) -> tuple[str, Messages]:
    """A conversation is left alone if it names any of them."""
    if messages and any(option in turn["content"] for turn in messages for option in options.texts):
        return text, messages
    return reworded(f"{text}\n{options.listed()}", messages)


def reworded(text: str, messages: Messages) -> tuple[str, Messages]:
    """With another text in the last user turn."""
    if not messages:
        return text, None
    last = max(index for index, turn in enumerate(messages) if turn["role"] == "user")
    return text, (*messages[:last], {"role": "user", "content": text}, *messages[last + 1 :])


def with_interface(question: str, suite: CodeSuite, row: Mapping[Any, Any]) -> str:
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
