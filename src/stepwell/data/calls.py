"""Reference calls, from the forms in which data sets store them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.data.columns import structured, unpadded
from stepwell.data.report import RowProblem
from stepwell.data.tools import Tool
from stepwell.grading import call_syntax

Call = dict[str, Any]

_TAGGED = re.compile(
    r"<(tool_call|functioncall|function_call|TOOLCALL)>\s*(?=[\[{])(.*?)(?:</\1>|(?=<\1>)|\Z)", re.DOTALL
)
# Glaive puts the JSON of the arguments in single quotes, without escaping those within.
_QUOTED_ARGUMENTS = re.compile(r"""(?<="arguments":)\s*'(\{.*\})'(?=\s*\}\Z)""", re.DOTALL)


def calls_in(value: Any, tools: Sequence[Tool]) -> list[Call] | None:
    """The calls that an answer consists of. None if it is something else, such as a record with a name."""
    if isinstance(value, str) and (tagged := tagged_calls(value)[1]):
        return tagged
    value = structured(unpadded(value))
    if isinstance(value, Mapping) and value.keys() in ({"tool_calls"}, {"function_call"}):
        return read_calls(*value.values())
    texts = value if isinstance(value, list) else [value]
    if all(isinstance(text, str) for text in texts) and (written := written_calls("\n".join(texts), tools)):
        return written
    if not isinstance(value, Mapping | list) or not (value or tools):
        return None
    items = [structured(item) for item in (value if isinstance(value, list) else [value])]
    names = [tool["function"]["name"] for tool in tools]
    calls = [_by_name(item, names) or (_call(item) if _is_call(item, names) else None) for item in items]
    return list(filter(None, calls)) if all(calls) else None


def written_calls(text: str, tools: Sequence[Tool]) -> list[Call]:
    """Calls of these tools in any model's syntax, such as [f(a=1)]."""
    names = {tool["function"]["name"] for tool in tools}
    if not any(name in text for name in names):
        return []
    found = call_syntax.read_calls(text, names)
    if found.malformed:
        raise RowProblem("a call can't be read")
    return found.calls if all(call["name"] in names for call in found.calls) else []


def calls_text(calls: Sequence[Call]) -> str:
    """As a task's answer."""
    return json.dumps(
        [{key: call[key] for key in call if key != "id"} for call in calls], ensure_ascii=False, default=str
    )


def read_calls(value: Any) -> list[Call]:
    """For a value that can only be calls."""
    if isinstance(value, str) and (tagged := tagged_calls(value)[1]):
        return tagged
    value = structured(_QUOTED_ARGUMENTS.sub(r"\1", value.strip()) if isinstance(value, str) else unpadded(value))
    if isinstance(value, str) and "}\n" in value:  # ToolRL has one on each line.
        value = list(filter(str.strip, value.splitlines()))
    return [_call(structured(item)) for item in (value if isinstance(value, list) else [value])]


def tagged_calls(text: str) -> tuple[str, list[Call]]:
    """A text without the calls that it holds in tags, and those."""
    calls = [call for tag in _TAGGED.finditer(text) for call in read_calls(tag[2].strip().removesuffix("\\n"))]
    return _TAGGED.sub("", text).strip() if calls else text, calls


def _is_call(item: Any, names: Sequence[str]) -> bool:
    function = item.get("function", item) if isinstance(item, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        return False
    keys = function.keys() - {"name", "id", "call_id", "type"}
    return keys == {"arguments"} or (function["name"] in names and keys <= {"parameters", "args", "input", "accepted"})


def _by_name(item: Any, names: Sequence[str]) -> Call | None:
    """BFCL's form, which lists the accepted values of each argument."""
    if not isinstance(item, Mapping) or len(item) != 1:
        return None
    [(name, arguments)] = item.items()
    if name not in names or not isinstance(arguments, Mapping):
        return None
    lists_values = arguments and all(isinstance(values, list) for values in arguments.values())
    return {"name": name, "accepted" if lists_values else "arguments": arguments}


def _call(item: Any) -> Call:
    function = item.get("function", item) if isinstance(item, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise RowProblem("a call is not a JSON object with a name")
    key = next(filter(function.__contains__, ("accepted", "arguments", "parameters", "args", "input")), "arguments")
    arguments = structured(function.get(key)) or {}
    if not isinstance(arguments, Mapping):
        raise RowProblem("a call's arguments are not a JSON object")
    call = {"name": function["name"], "accepted" if key == "accepted" else "arguments": arguments}
    identifier = item.get("call_id", item.get("id"))
    return call | {"id": identifier} if identifier else call
