"""A row's question, whole: with its passage, its conversation, or the code to start from."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from stepwell.core import CodeSuite, Message
from stepwell.data.answers import scalar_text
from stepwell.data.columns import Columns, find, normal_name, structured
from stepwell.data.options import Options
from stepwell.data.report import RowProblem

PASSAGES = ("body", "passage", "context", "context.contexts", "article", "paragraph", "story", "narrative")
BEFORE = {"question": (*PASSAGES, "flores_passage", "premise", "sentence")}
AFTER = {"instruction": ("input", "context")}
PAIRS = {"premise": "hypothesis", "sentence1": "sentence2", "question1": "question2", "text1": "text2"}
STATEMENTS = ("problem_description", "question_content", "problem_statement", "question", "description", "content")
ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}

_IMPORTS = re.compile(r"\s*(?:import \w|from [\w.]+ import )")

Messages = tuple[Message, ...] | None


class Question(NamedTuple):
    text: str
    messages: Messages = None
    reply: str | None = None
    """What closed the conversation, which must never reach the prompt."""


def read_question(row: Mapping[Any, Any], paths: tuple[str, ...], columns: Columns) -> Question:
    label, value = find(row, paths)
    if label is None:
        raise RowProblem("no question")
    is_named = "question" in columns.named
    if not is_named and isinstance(value, str) and _IMPORTS.match(value) and (statement := _statement(row, value)):
        label, value = statement
    columns.note("question", label)
    turns = structured(value)
    if isinstance(turns, list) and turns and all(map(_is_turn, turns)):
        if turns[-1].get("tool_calls") or turns[-1].get("function_call") or turns[-1].get("from") == "function_call":
            columns.report.answer_like.add(label)
        return _conversation(turns)
    if isinstance(value, Mapping) and "stem" in value:
        value = value["stem"]
    text = value.strip() if isinstance(value, str) else scalar_text(value)
    if not text:
        raise RowProblem("no question")
    return Question((text if is_named else _with_other_parts(text, label, row, columns)).replace("\r\n", "\n"))


def _statement(row: Mapping[Any, Any], prompt: str) -> tuple[str, str] | None:
    """In LeetCode's layout the prompt is only imports and helpers. In HumanEval's, its docstring is the statement."""
    label, statement = find(row, STATEMENTS)
    if label is None or not isinstance(statement, str) or statement.strip() in prompt:
        return None
    return None if prompt.rstrip().endswith(('"""', "'''")) else (label, statement)


def _with_other_parts(text: str, label: str, row: Mapping[Any, Any], columns: Columns) -> str:
    name = normal_name(label)
    if name in BEFORE:
        return f"{_part(row, BEFORE[name], columns)} {text}".lstrip()
    if name in AFTER:
        return f"{text} {_part(row, AFTER[name], columns)}".rstrip()
    if name in PAIRS and (second := _part(row, (PAIRS[name],), columns)):
        return f"{name.capitalize()}: {text}\n{PAIRS[name].capitalize()}: {second}"
    return text


def _part(row: Mapping[Any, Any], paths: tuple[str, ...], columns: Columns) -> str:
    label, value = find(row, paths)
    if label is None:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(value)
    if not isinstance(value, str):
        return _part(row, paths[1:], columns)
    columns.note("question", label)
    return value.strip()


def _is_turn(turn: Any) -> bool:
    return isinstance(turn, Mapping) and ("role" in turn or "from" in turn)


def _conversation(turns: list[Any]) -> Question:
    messages = [_message(turn) for turn in turns]
    reply = messages[-1]["content"] if messages[-1]["role"] == "assistant" else None
    while messages and messages[-1]["role"] != "user":
        messages.pop()
    if not messages or not messages[-1]["content"].strip():
        raise RowProblem("no question")
    return Question(messages[-1]["content"].strip(), tuple(messages), reply)


def _message(turn: Mapping[str, Any]) -> Message:
    content = turn.get("content", turn.get("value"))
    if isinstance(content, list) and all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise RowProblem("a turn of its conversation is not text")
    role = str(turn.get("role", turn.get("from")))
    return {"role": ROLES.get(role, role), "content": content}


def with_options(text: str, messages: Messages, options: Options) -> tuple[str, Messages]:
    """A conversation is left alone if it names any of them."""
    if messages and any(option in turn["content"] for turn in messages for option in options.texts):
        return text, messages
    text = f"{text}\n{options.listed()}"
    return text, messages and (*messages[:-1], {"role": "user", "content": text})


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
