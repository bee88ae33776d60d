"""Reads tool calls from a completion, as each family of models writes them. It needs no tokenizer."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from stepwell.core.thinking import outside_thinking

MAX_OPENINGS = 200
CONTEXT = 200

Call = dict[str, Any]
"""A `name`, and a dict of `arguments`."""

_NAME = r"[\w.-]+"
_HARMONY = rf"to=(?:functions\.)?({_NAME})[\w\s]*(?:<\|(?:channel|constrain)\|>[\w\s]*)*<\|message\|>(?!<)"
_OPENINGS = {
    # A name, and then its arguments as JSON: gpt-oss, Mistral, DeepSeek, Kimi and Llama.
    "named": (
        _HARMONY,
        rf"\[TOOL_CALLS\]({_NAME})(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|(?=\{{))",
        rf"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>({_NAME})\s*```json|({_NAME})<｜tool▁sep｜>)",
        rf"<\|tool_call_begin\|>\s*(?:functions\.)?({_NAME}):\d+\s*<\|tool_call_argument_begin\|>",
        rf"<function=({_NAME})>(?=\s*\{{)",
    ),
    # A name, and then an element for each argument: Qwen3-Coder, DeepSeek V4 and GLM.
    "xml": (
        rf"<function=({_NAME})>",
        rf'<[^<>"\n]{{0,12}}invoke name="({_NAME})">',
        rf"<tool_call>\s*({_NAME})\s*(?=<arg_key>|</tool_call>)",
    ),
    "gemma": (rf"(?:<\|tool_call>|<start_function_call>|\n)call:({_NAME})(?=\{{)",),
    "mark": (
        r"<(?!tool_call\|)\|?(?:tool_?calls?(?:_start|_begin)?|TOOLCALL|function_?calls?|start_function_call|python_tag)\|?>",
        r"\[TOOL_CALLS\]|<｜tool▁call▁begin｜>|<\|START_ACTION\|>|```tool_(?:code|call)|<function=|to=functions\.",
    ),
    "json": (r"""(?:\[\s*)?\{(?=\s*(?:["']|name\s*:))""",),
    "python": (r"\n(?=[ \t`]{0,20}(?:\[\s*)?[\w.-]{1,200}\()",),
}
_PATTERNS = {syntax: re.compile("|".join(patterns)) for syntax, patterns in _OPENINGS.items()}
_OPENING = re.compile("|".join(pattern for patterns in _OPENINGS.values() for pattern in patterns))
_HARMONY_CALL = re.compile(r"to=functions\.[\w.-]+[\w\s]*(?:<\||\Z)")
_STRAY_CLOSING = re.compile(r"</(?:tool_call|function)>")
_STRAY_BRACE = re.compile(r"\s*\}")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_ARGUMENT_KEY = re.compile(r"""\b(?:arguments|parameters)["']?\s*:""")
_XML_ARGUMENT = re.compile(
    r"\s*(?:<parameter=([^<>]+)>\n?(.*?)\n?</parameter>"
    r'|<[^<>"]{0,12}parameter name="([^"]+)"[^<>]*>(.*?)</[^<>]{0,12}parameter>'
    r"|<arg_key>([^<>]+)</arg_key>\s*<arg_value>(.*?)</arg_value>)",
    re.DOTALL,
)
_XML_END = re.compile(r"\s*</(?:function|tool_call|[^<>]{0,12}invoke)>")
_PYTHON_CALL = re.compile(rf"[\s`]*(\[)?\s*(?:print\((?={_NAME}\())?({_NAME})(?=\()")
_NEXT_PYTHON_CALL = re.compile(rf"[ \t]*[,;]()\s*({_NAME})(?=\()")
_KEYWORD = re.compile(r"\(\s*(?:\)|\w+\s*=)")
_SENTENCE = re.compile(r"\([^()\n]*\)`? \w")
_LINE_END = re.compile(r"[ \t`\])]*(?:\n|\Z)")
_LITERAL_PART = re.compile(
    r'(?P<quote><\|"\|>|<escape>)(?P<text>.*?)(?P=quote)'
    r"""|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|(?P<key>[^\W\d][\w-]*)\s*[=:]|\w+|.""",
    re.DOTALL,
)
_CONSTANTS = {"true": "True", "false": "False", "null": "None"}
_DECODER = json.JSONDecoder()
UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class Untyped(str):
    """An argument from a syntax without quotes, in which only the schema can tell 7 from "7"."""


@dataclass(frozen=True)
class Calls:
    calls: list[Call]
    malformed: bool
    """Whether a call that can't be read follows those."""


def written(calls: Iterable[Call]) -> str:
    """The plain format, which is that of Hermes, Qwen and Granite."""
    texts = (json.dumps({"name": c["name"], "arguments": c["arguments"]}, ensure_ascii=False) for c in calls)
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts)


def read_calls(completion: str, offered: Collection[str] = ()) -> Calls:
    """`offered` has the tools' names, which tell an attempt at a call from other JSON or code."""
    # gpt-oss calls from a channel that otherwise counts as reasoning.
    header = _HARMONY_CALL.search(completion) if "<|channel|>" in completion else None
    text = "\n" + (completion[header.start() :] if header else outside_thinking(completion))
    found: list[tuple[Call, bool]] = []
    try:
        for each in _scan(text, offered):  # Those before an error are kept.
            found.append(each)
    except UNREADABLE:
        return Calls([call for call, _ in found], malformed=True)
    # A line such as main() is code in a reply of prose, but a call beside other calls or by itself.
    if not any(certain for _, certain in found) and len(found) < len(text.strip().splitlines()):
        found = []
    return Calls([call for call, _ in found], malformed=not found and bool(_STRAY_CLOSING.search(text)))


def _scan(text: str, offered: Collection[str]) -> Iterator[tuple[Call, bool]]:
    """Each call, and whether it is certainly meant as one. What stands inside a call's arguments is skipped."""
    position, awaited, any_calls = 0, False, False
    for number in count():
        opening = _OPENING.search(text, position)
        if not opening or (number >= MAX_OPENINGS and not any_calls):
            break
        syntax = next(name for name, pattern in _PATTERNS.items() if pattern.match(text, opening.start()))
        if number >= MAX_OPENINGS or (awaited and syntax == "mark"):
            raise ValueError("Too many calls, or a mark without one.")
        position, certain = opening.end(), True
        awaited |= syntax == "mark"
        if syntax == "json":
            calls, position = _json_calls(text, opening.start(), offered, expected=awaited or any_calls)
        elif syntax in ("mark", "python"):
            calls, position, certain = _python_calls(text, position, offered, expected=awaited)
        else:
            arguments, position = _READERS[syntax](text, position)
            calls = [_call(next(filter(None, opening.groups())), arguments)]
        if calls:
            awaited, any_calls = False, any_calls or certain
        yield from ((call, certain) for call in calls)
    if awaited:
        raise ValueError("A mark without a call.")


def _call(name: Any, arguments: Any) -> Call:
    if isinstance(arguments, str):  # OpenAI's way.
        arguments = json.loads(arguments or "{}")
    if not isinstance(name, str) or not isinstance(arguments, dict | None):
        raise ValueError("A call needs a name, and its arguments by name.")
    return {"name": name, "arguments": arguments or {}}


def _json(text: str, start: int) -> tuple[Any, int]:
    value, end = _DECODER.raw_decode(text, len(text) - len(text[start:].lstrip()))
    if _STRAY_BRACE.match(text, end):
        raise ValueError("A brace too many.")
    return value, end


def _json_calls(text: str, start: int, offered: Collection[str], *, expected: bool) -> tuple[list[Call], int]:
    try:
        value, end = _json(text, start)
    except ValueError:
        seen = text[start : start + CONTEXT]
        if expected or _ARGUMENT_KEY.search(seen) or any(word in offered for word in re.findall(_NAME, seen)):
            raise
        return [], start + 1
    calls = calls_in(value, offered)
    fields = value if isinstance(value, dict) and not calls else {}
    if (expected and "name" in fields) or any(name in (*fields, *fields.values()) for name in offered):
        raise ValueError("A tool is named, but not as a call.")
    return calls, end


def calls_in(value: Any, offered: Collection[str] = ()) -> list[Call]:
    """The calls in a JSON value, inside any of OpenAI's wrappers."""
    if isinstance(value, list):
        each = [calls_in(item, offered) for item in value]
        if any(each) and not all(each):
            raise ValueError("A list of calls holds something else.")
        return [call for calls in each for call in calls]
    if not isinstance(value, dict):
        return []
    for wrapper in ("tool_calls", "tool_call", "function_call", "function"):
        if isinstance(value.get(wrapper), dict | list):
            return calls_in(value[wrapper], offered)
    name = next((value[key] for key in ("name", "tool_name", "function", "tool") if key in value), None)
    arguments = [value[key] for key in _ARGUMENT_KEYS if key in value]
    if name is not None and (arguments or (len(value) == 1 and name in list(offered))):
        return [_call(name, arguments[0] if arguments else {})]
    # BFCL's way, in which only the name of a tool on offer tells a call from other JSON.
    is_keyed = len(value) == 1 and all(key in offered and isinstance(item, dict) for key, item in value.items())
    return [_call(*next(iter(value.items())))] if is_keyed else []


def _xml(text: str, position: int) -> tuple[Any, int]:
    arguments = {}
    while element := _XML_ARGUMENT.match(text, position):
        key, value = (group for group in element.groups() if group is not None)
        arguments[key], position = Untyped(value), element.end()
    end = _XML_END.match(text, position)
    if not end:
        raise ValueError("The call is not closed.")
    return arguments, end.end()


def _python_calls(
    text: str, position: int, offered: Collection[str], *, expected: bool
) -> tuple[list[Call], int, bool]:
    """Calls such as [f(a=1), g()], at the start of a line or after a mark."""
    calls, end = [], position
    match = _PYTHON_CALL.match(text, position)
    listed = bool(match and match[1])
    certain = expected or bool(match and (match[2] in offered or (listed and _KEYWORD.match(text, match.end()))))
    if match and not certain:  # Code may open a bracket on each line, so we read no further than its end.
        text = text[: match.end()] + text[match.end() :].partition("\n")[0]
    while match:
        try:
            arguments, end = literal(text, match.end())
            calls.append(_call(match[2], arguments))
        except UNREADABLE:
            if expected or calls or (certain and not _SENTENCE.match(text, match.end())):
                raise
            return [], position, False
        certain |= match[2] in offered
        match = _NEXT_PYTHON_CALL.match(text, end)
    if calls and listed and not text[end : end + CONTEXT].lstrip(", \n").startswith("]"):
        raise ValueError("The list is not closed.")
    # A sentence may begin with a tool's name.
    return calls if expected or listed or _LINE_END.match(text, end) else [], end, certain


def literal(text: str, start: int = 0) -> tuple[Any, int]:
    """A value in brackets, as Python or Gemma writes it, and its end. (a=1) and {a:1} are both dicts."""
    parts, depth = [], 0
    for part in _LITERAL_PART.finditer(text, start):
        if part["quote"]:
            parts.append(repr(part["text"]))
        else:
            parts.append(f"{part['key']!r}:" if part["key"] else _CONSTANTS.get(part[0], part[0]))
        depth += (part[0] in ("(", "[", "{")) - (part[0] in (")", "]", "}"))
        if depth <= 0:
            if (parts[0], parts[-1]) == ("(", ")"):
                parts[0], parts[-1] = "{", "}"
            with warnings.catch_warnings(action="ignore"):  # Python warns of an unknown escape in a string.
                return json.loads(json.dumps(ast.literal_eval("".join(parts)))), part.end()
    raise ValueError("A bracket is not closed.")


_READERS = {"named": _json, "xml": _xml, "gemma": literal}
