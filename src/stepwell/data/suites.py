"""Code tests from the layouts of MBPP, HumanEval, APPS, TACO, open-r1 and the verifiable corpus."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from stepwell.core import CodeSuite, CodeTest
from stepwell.core.python_source import parse_python
from stepwell.data.columns import Columns, find, structured
from stepwell.data.report import RowProblem

TIER_NAMES = {"medium": "intermediate", "high": "complex"}


def read_suite(row: Mapping[Any, Any], question: str, columns: Columns) -> CodeSuite | None:
    label, raw = find(row, columns.paths["tests"])
    value = structured(raw)
    if label is None or (isinstance(value, Mapping) and not {"inputs", "test_cases"} & set(value) and _is_math(value)):
        return None
    if label.lower() == "test" and "tests" not in columns.named and "assert" not in str(value):
        return None  # A column that marks the test split.
    columns.get(row, "tests")
    function = find(row, ("entry_point", "fn_name"))[1]
    setup = "\n".join(_lines(find(row, (name,))[1]) for name in ("test_imports", "test_setup_code")).strip()
    try:
        if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
            return _script_suite(value, function, question, setup)
        if isinstance(value, list) and all(isinstance(test, str) for test in value):
            suite = CodeSuite(tests=tuple(CodeTest(style="assert", input=test) for test in value), setup=setup)
        else:
            suite = _case_suite({"test_cases": value} if isinstance(value, list) else value, function)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise RowProblem(f"the tests in {label!r} are not in a known layout") from error
    return suite if suite.tests else None


def _is_math(info: Mapping[str, Any]) -> bool:
    return "ground_truth" in info


def _lines(value: Any) -> str:
    value = structured(value)
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")


def _script_suite(script: str, function: Any, question: str, setup: str) -> CodeSuite:
    """HumanEval's layout: a `check(candidate)` function, and a prompt that is the start of the program."""
    function = str(function) if function else None
    stub = question if function and f"def {function}" in question and parse_python(question + "\n    pass") else ""
    tree = parse_python(script)
    check = next((n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == "check"), None) if tree else None
    if tree is None or check is None or function is None:
        return CodeSuite(tests=(CodeTest(style="assert", input=script),), setup=setup, function=function, stub=stub)

    # Plain assertions don't depend on each other, so each can have a result of its own.
    if len(check.args.args) == 1 and all(isinstance(statement, ast.Assert) for statement in check.body):
        name = check.args.args[0].arg
        tests = [ast.unparse(s) for s in check.body if re.search(rf"\b{name}\b", ast.unparse(s))]
        if tests and not re.search(r"^check\(", script, re.MULTILINE):
            script += f"\n{name} = {function}"
    else:
        tests = []
    return CodeSuite(
        tests=tuple(CodeTest(style="assert", input=test) for test in tests or [f"check({function})"]),
        setup=f"{setup}\n{script}".strip(),
        function=function,
        stub=stub,
    )


def _case_suite(info: Mapping[str, Any], function: Any) -> CodeSuite:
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
    return CodeTest(style="call", input=json.dumps(_arguments(given)), expected=_results(wanted, given), tier=tier)


def _stream_text(value: Any) -> str:
    if value is None:
        raise TypeError("a missing stream")
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value)


def _decode(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return structured(text)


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
