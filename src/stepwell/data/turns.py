"""Conversations in transformers' chat format, from the forms in which data sets store them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.core import Message
from stepwell.data.calls import Call, read_calls, tagged_calls, written_calls
from stepwell.data.columns import Columns, find, structured, unpadded
from stepwell.data.report import RowProblem
from stepwell.data.tools import Tool

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_call_output"), "tool"),
    **dict.fromkeys(("function_response", "tool_response", "tool_result"), "tool"),
}
SYSTEM_COLUMNS = ("system", "system_prompt", "system_message", "responses_create_params.instructions")
HISTORY_COLUMNS = ("history", "chat_history", "conversation_history")
MEDIA = ("image", "audio", "video", "file", "document")

_SPEAKER = re.compile(r"(?:\A\s*|\n\n+)(USER|ASSISTANT|FUNCTION RESPONSE): ")
_RESULT = re.compile(r"<tool_response>\s*(.*?)\s*</tool_response>", re.DOTALL)


def read_turns(value: Any) -> list[Message] | None:
    """None if the value is no conversation."""
    turns = structured(value)
    if not isinstance(turns, list) or not turns:
        return None
    if all(isinstance(inner, list) and all(map(_is_turn, inner)) for inner in turns) and turns[0]:
        if len(turns) > 1:
            raise RowProblem("its later turns depend on an environment, as in BFCL's multi-turn sets")
        [turns] = turns
    if not all(map(_is_turn, turns)):
        return None
    messages: list[Message] = []
    for message in (message for turn in turns for message in _messages(unpadded(turn))):
        if "tool_calls" in message and messages and messages[-1]["role"] == "assistant":
            # Some layouts give a remark and each parallel call a turn of its own.
            earlier = messages.pop()
            message["content"] = "\n".join(filter(None, (earlier["content"], message["content"])))
            message["tool_calls"] = earlier.get("tool_calls", []) + message["tool_calls"]
        messages.append(message)
    return messages


def reply_turns(value: Any) -> list[Message] | None:
    """A completion that is given as turns, as in TRL. Records with some other `role` are no turns."""
    turns = structured(value)
    turns = [turns] if isinstance(turns, Mapping) else turns
    first = turns[0] if isinstance(turns, list) and turns and _is_turn(turns[0]) else {}
    return read_turns(turns) if find(first, ("role", "from"))[1] in ("assistant", "gpt", "function_call") else None


def transcript_turns(text: str) -> list[Message] | None:
    """Glaive's form, which is one text with the speakers' names."""
    opening, *parts = _SPEAKER.split(text.replace("<|endoftext|>", ""))
    turns = [{"role": role, "content": said.strip()} for role, said in zip(parts[::2], parts[1::2], strict=True)]
    return None if opening else read_turns(turns)


def with_earlier_turns(row: Mapping[Any, Any], columns: Columns, turns: list[Message]) -> list[Message]:
    """Puts a system message and a history from other columns before the question's own turns."""
    label, system = find(row, SYSTEM_COLUMNS)
    # A word or two, such as "Windows 11", name some other kind of system.
    is_name = label == "system" and re.fullmatch(r"[\w./-]*\w(?: [\w.]*\w)?", str(system), re.ASCII)
    if label and isinstance(system, str) and not is_name and label not in columns.taken:
        columns.note("system", label)
        system = system.strip().removeprefix("SYSTEM: ")
        if not any(turn["role"] == "system" and system in turn["content"] for turn in turns):
            turns = [{"role": "system", "content": system}, *turns]
    label, history = find(row, HISTORY_COLUMNS)
    history = structured(history)
    if label and isinstance(history, list) and (earlier := read_turns(history) or _paired_turns(history)):
        columns.note("history", label)
        start = next((n for n, turn in enumerate(turns) if turn["role"] != "system"), 0)
        turns = [*turns[:start], *earlier, *turns[start:]]
    return turns


def with_written_calls(turn: Message, tools: Sequence[Tool]) -> Message:
    is_text = turn["role"] == "assistant" and "tool_calls" not in turn
    calls = written_calls(turn["content"], tools) if is_text else []
    return _reply("", calls, turn) if calls else turn


def _paired_turns(history: list[Any]) -> list[Message] | None:
    """Pairs of a question and its reply, or texts that take turns."""
    pairs = [list(pair.items()) if isinstance(pair, Mapping) else pair for pair in history]
    said = [text for pair in pairs for text in (pair if isinstance(pair, list | tuple) else [pair])]
    turns = [item if isinstance(item, tuple) else (("user", "assistant")[n % 2], item) for n, item in enumerate(said)]
    if len(turns) % 2 or not all(isinstance(text, str) and role in ROLES for role, text in turns):
        return None
    return read_turns([{"role": role, "content": text} for role, text in turns])


def _is_turn(turn: Any) -> bool:
    if not isinstance(turn, Mapping):
        return False
    return "role" in turn or "from" in turn or turn.get("type") in ("function_call", "function_call_output")


def _messages(turn: Mapping[str, Any]) -> list[Message]:
    """One turn may hold the results of several calls, which each become a turn."""
    speaker = str(find(turn, ("role", "from", "type"))[1])
    if not (role := ROLES.get(re.sub("[ -]", "_", speaker.lower()))):
        raise RowProblem(f"a turn has the unknown role {speaker!r:.40}")
    content = turn.get("content", turn.get("value", turn.get("output", "")))
    if role == "call":
        return [_reply("", read_calls(content or turn), turn)]
    if role == "tool":
        return _results(content, turn)
    parts = content if isinstance(content, list) else [content]
    uses, results = ([part for part in parts if _part_type(part) == name] for name in ("tool_use", "tool_result"))
    text = "".join(_text(part) for part in parts if _part_type(part) not in ("tool_use", "tool_result"))
    if role == "assistant":
        given = uses or structured(find(turn, ("tool_calls", "function_call"))[1])
        return [_reply(text, read_calls(given), turn) if given else _reply(*tagged_calls(text), turn)]
    if role == "user" and text.startswith("<tool_response>") and not _RESULT.sub("", text).strip():
        return _results(text, turn)
    answered = [message for part in results for message in _results(part.get("content", ""), part)]
    return answered if answered and not text else [*answered, {"role": role, "content": text}]


def _reply(text: str, calls: list[Call], turn: Mapping[str, Any]) -> Message:
    message: Message = {"role": "assistant", "content": text}
    for call in calls:
        identifier = {"id": call.pop("id")} if "id" in call else {}
        message.setdefault("tool_calls", []).append({**identifier, "type": "function", "function": call})
    # OpenAI's mark for a turn that is not to be learned.
    return message | {"weight": 0} if calls and turn.get("weight") == 0 else message


def _results(content: Any, turn: Mapping[str, Any]) -> list[Message]:
    if isinstance(content, list) and content and all(map(_is_part, content)):
        content = "".join(map(_text, content))
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
    marks = {"name": turn.get("name"), "tool_call_id": find(turn, ("tool_call_id", "call_id", "tool_use_id"))[1]}
    marks = {name: value for name, value in marks.items() if value}
    return [{"role": "tool", "content": result, **marks} for result in _RESULT.findall(text) or [text]]


def _part_type(part: Any) -> str:
    return str(part.get("type", "text")) if isinstance(part, Mapping) else ""


def _is_part(part: Any) -> bool:
    return isinstance(part, Mapping) and (part.get("type") == "text" or str(part.get("type")).startswith("image"))


def _text(part: Any) -> str:
    if isinstance(part, str | int | float):
        return str(part)
    if medium := next((name for name in MEDIA if name in _part_type(part)), None):
        raise RowProblem(f"a turn holds a part of type {medium}, and only text can be shown to the model")
    text = part.get("text", part.get("value", part.get("content"))) if isinstance(part, Mapping) else None
    if not isinstance(text, str):
        raise RowProblem("a turn of its conversation is not text")
    return text
