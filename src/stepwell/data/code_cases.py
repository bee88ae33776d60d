"""Tests that are data: standard input and output, or arguments and results."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from stepwell.core import CodeSuite, CodeTest
from stepwell.core.python_source import parse_python, read_literal
from stepwell.data.columns import structured
from stepwell.data.report import RowProblem

TIER_NAMES = {"medium": "intermediate", "high": "complex"}


def case_suite(info: Mapping[str, Any], function: Any) -> CodeSuite:
    if str(info.get("language") or "python").lower() not in ("python", "python3", "py"):
        raise RowProblem("the tests are for a language other than Python")
    if "test_cases" in info:
        cases = structured(info["test_cases"])
    else:
        outputs = info.get("outputs") or [None] * len(info["inputs"]) * (info.get("testtype") == "code")
        cases = [{"input": given, "output": wanted} for given, wanted in zip(info["inputs"], outputs, strict=True)]
    function = info.get("fn_name") or next((case["fn_name"] for case in cases if case.get("fn_name")), function)
    seconds = re.match(r"\d+(\.\d+)?", str(info.get("time_limit") or ""))
    return CodeSuite(
        tests=tuple(_case(case, info.get("testtype"), bool(function)) for case in cases),
        setup=str(info.get("context") or ""),
        function=str(function) if function else None,
        stub=str(info.get("stub") or ""),
        starter=str(info.get("starter_code") or ""),
        prelude=str(info.get("prelude") or ""),
        seconds=float(seconds[0]) if seconds else None,
    )


def _case(case: Mapping[str, Any], declared: str | None, has_function: bool) -> CodeTest:
    style = case.get("type") or case.get("testtype") or declared or ("functional" if has_function else "stdin")
    tier = TIER_NAMES.get(case.get("label") or "", case.get("label")) or case.get("tier")
    given, wanted = case["input"], case.get("output")
    if style in ("code", "assert"):
        return CodeTest(style="assert", input=str(given), tier=tier)
    if style.startswith("stdin"):
        return CodeTest(style="stdio", input=_stream_text(given), expected=(_stream_text(wanted),), tier=tier)
    if not has_function:
        raise RowProblem("function-call tests name no function (fn_name)")
    if (named := named_arguments(given)) is not None:
        # Such a result was written with str(), so text has no quotes.
        forms = [_literal(wanted), wanted] if isinstance(wanted, str) else [wanted]
        return CodeTest(style="call", input=json.dumps(named), expected=tuple(map(json.dumps, forms)), tier=tier)
    expected = tuple(map(json.dumps, case["accepted"])) if case.get("accepted") else _results(wanted, given)
    return CodeTest(style="call", input=json.dumps(_arguments(given)), expected=expected, tier=tier)


def _stream_text(value: Any) -> str:
    if value is None:
        raise TypeError("a missing stream")
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)


def _decode(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return structured(text)


def _literal(text: str) -> Any:
    try:
        return read_literal(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return _decode(text)


def named_arguments(given: Any) -> dict[str, Any] | None:
    """From LeetCode's `nums = [1, null], k = 2`."""
    tree = parse_python(f"f({given})") if isinstance(given, str) and re.match(r"\s*[A-Za-z_]\w* ?=", given) else None
    call = getattr(tree.body[0], "value", None) if tree else None
    if not isinstance(call, ast.Call):
        return None
    return {str(name.arg): _literal(ast.get_source_segment(f"f({given})", name.value) or "") for name in call.keywords}


def _arguments(given: Any) -> Any:
    """A list holds the arguments, an object holds them by name, and text holds one JSON value a line."""
    if isinstance(given, str):
        return [_decode(line) for line in given.strip().split("\n")]
    return given if isinstance(given, list | dict) else [given]


def _results(wanted: Any, given: Any) -> tuple[str, ...]:
    if isinstance(wanted, str) and isinstance(given, str):
        return (json.dumps(_decode(wanted)),)
    # APPS and TACO wrap most results, but not all, in a list of one.
    forms = (
        [wanted, wanted[0]] if isinstance(wanted, list) and len(wanted) == 1 and isinstance(given, list) else [wanted]
    )
    return tuple(json.dumps(form) for form in forms)
