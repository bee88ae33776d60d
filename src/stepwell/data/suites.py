"""Finds a row's code tests, in the layouts of public data sets."""

import ast
import base64
import json
import pickletools
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stepwell.core import CodeSuite, CodeTest
from stepwell.core.python_source import parse_python
from stepwell.data.code_cases import case_suite, named_arguments
from stepwell.data.columns import Columns, find, structured
from stepwell.data.limits import MAX_DOCUMENT_CHARACTERS
from stepwell.data.report import RowProblem

SCRIPT_COLUMNS = ("test", "test_code", "unit_tests", "unit_test")
# LiveCodeBench, CodeContests and Codeforces spread their tests over several columns.
PART_COLUMNS = (
    *("public_test_cases", "private_test_cases", "public_tests", "private_tests"),
    *("official_tests", "generated_tests"),
)
TRUTH_COLUMNS = ("reward_model.ground_truth", "ground_truth")
SCRIPT_KEYS = ("pytest", "functional", "assert_case")

_SOLUTION_METHOD = re.compile(r"^Solution(?:\(\))?\.")


def read_suite(row: Mapping[Any, Any], question: str, columns: Columns) -> CodeSuite | None:
    if not (labels := _test_columns(row, columns)):
        return None
    values = [structured(columns.get(row, "tests", (label,))[1]) for label in labels]
    function = find(row, ("entry_point", "fn_name", "func_name", "metadata.func_name"))[1]
    function = _SOLUTION_METHOD.sub("", str(function)) if function else None
    setup = "\n".join(_lines(find(row, (name,))[1]) for name in ("test_imports", "test_setup_code")).strip()
    try:
        value = [case for part in values for case in _cases(part)] if labels[0] in PART_COLUMNS else values[0]
        suite = _suite(value, function, question, setup)
    except (KeyError, TypeError, AttributeError, ValueError, zlib.error) as error:
        raise RowProblem(f"the tests in {' and '.join(map(repr, labels))} are not in a known layout") from error
    if not suite.tests:
        return None
    starter, seconds = find(row, ("starter_code",))[1], find(row, ("time_limit.seconds",))[1]
    return replace(
        suite,
        starter=suite.starter or (starter if isinstance(starter, str) else ""),
        prelude=suite.prelude or _prelude(row, question, suite.function),
        seconds=suite.seconds or (float(seconds) if isinstance(seconds, int | float) else None),
    )


def _test_columns(row: Mapping[Any, Any], columns: Columns) -> list[str]:
    label, raw = find(row, columns.paths["tests"])
    value = structured(raw)
    if isinstance(value, Mapping) and "ground_truth" in value and not {"inputs", "test_cases"} & set(value):
        return []  # A math problem of the verifiable corpus.
    if "tests" in columns.named:
        return [label] if label else []
    # LeetCode's `input_output` only lists what its script checks, and can't say that a list stands for a tree.
    listing = isinstance(value, list) and isinstance(value[0] if value else None, Mapping)
    listing = listing and named_arguments(value[0].get("input")) is not None
    if label is None or label.lower() == "test" or listing:
        script_label, script = find(row, SCRIPT_COLUMNS)
        if script_label and _is_code(script):
            return [script_label]
    if label and label.lower() != "test":  # That column may mark the test split.
        return [label]
    parts = [name for name in PART_COLUMNS if isinstance(find(row, (name,))[1], str | list | Mapping)]
    return parts or _truth_column(row)


def _is_code(value: Any) -> bool:
    text = str(value)
    return "assert" in text or (
        re.search(r"\b(?:def|import|raise) ", text) is not None and parse_python(text) is not None
    )


def _truth_column(row: Mapping[Any, Any]) -> list[str]:
    """verl keeps tests where other tasks have their answer."""
    label, raw = find(row, TRUTH_COLUMNS)
    if label is None or find(row, ("kind",))[1] not in (None, "code"):
        return []
    value = structured(raw)
    if str(find(row, ("ability",))[1]).lower() in ("code", "coding"):
        first = value[0] if isinstance(value, list) and value else value
        keys = {"input", "inputs", "test_cases", *SCRIPT_KEYS}
        return [label] if (keys & first.keys() if isinstance(first, Mapping) else _is_code(first)) else []
    streams = isinstance(value, Mapping) and all(isinstance(value.get(key), list) for key in ("inputs", "outputs"))
    return [label] if streams and label == TRUTH_COLUMNS[0] else []


def _cases(part: Any) -> list[Any]:
    if isinstance(part, str):
        # LiveCodeBench packs JSON text into a pickle, which is only scanned here, since loading one can run code.
        packed = zlib.decompressobj().decompress(base64.b64decode(part), MAX_DOCUMENT_CHARACTERS)
        return json.loads(max((text for _, text, _ in pickletools.genops(packed) if isinstance(text, str)), key=len))
    if isinstance(part, Mapping):
        return [{"input": given, "output": wanted} for given, wanted in zip(part["input"], part["output"], strict=True)]
    return part


def _suite(value: Any, function: str | None, question: str, setup: str) -> CodeSuite:
    if isinstance(value, Mapping):
        value = next((value[key] for key in SCRIPT_KEYS if value.get(key)), value)
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        return _script_suite(value, function, question, setup)
    if isinstance(value, list) and all(isinstance(test, str) for test in value):
        return CodeSuite(tests=tuple(CodeTest(style="assert", input=test) for test in value), setup=setup)
    if isinstance(value, Mapping) and isinstance(value.get("input"), list):
        value = _cases(value)
    return case_suite({"test_cases": value} if isinstance(value, list) else value, function)


def _lines(value: Any) -> str:
    value = structured(value)
    return "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")


def _prelude(row: Mapping[Any, Any], question: str, function: str | None) -> str:
    """LeetCode's `prompt` is no question, but imports and helpers such as `list_node`."""
    text = find(row, ("prompt",))[1]
    if not isinstance(text, str) or text.strip() in question or f"def {function}(" in text or not function:
        return ""
    return text if parse_python(text) and re.search(r"^(?:import|from|class|def) ", text, re.MULTILINE) else ""


def _script_suite(script: str, entry: str | None, question: str, setup: str) -> CodeSuite:
    """One test, except in HumanEval's layout: a `check(candidate)` function, and a prompt that starts the program."""
    function = entry if entry and entry.isidentifier() else None
    stub = question if function and f"def {function}" in question and parse_python(question + "\n    pass") else ""
    tree = parse_python(script)
    body = tree.body if tree else []
    check = next((n for n in body if isinstance(n, ast.FunctionDef) and n.name == "check"), None)
    calls = [n for n in body if isinstance(n, ast.Expr) and check and ast.unparse(n).startswith("check(")]
    if (
        check is None
        or entry is None
        or len(check.args.args) - len(check.args.defaults) > 1
        or not check.args.args
        or not all(entry in ast.unparse(call) or ast.unparse(call) == "check(candidate)" for call in calls)
    ):
        return CodeSuite(tests=(CodeTest(style="assert", input=script),), setup=setup, function=function, stub=stub)

    if calls:
        script = "\n".join(ast.unparse(statement) for statement in body if statement not in calls)
    tests = []
    # Plain assertions don't depend on each other, so each can have a result of its own.
    if len(check.args.args) == 1 and all(isinstance(statement, ast.Assert) for statement in check.body):
        name = check.args.args[0].arg
        tests = [test for test in map(ast.unparse, check.body) if re.search(rf"\b{name}\b", test)]
        script += f"\n{name} = {entry}" if tests else ""
    return CodeSuite(
        tests=tuple(CodeTest(style="assert", input=test) for test in tests or [f"check({entry})"]),
        setup=f"{setup}\n{script}".strip(),
        function=function,
        stub=stub,
    )
