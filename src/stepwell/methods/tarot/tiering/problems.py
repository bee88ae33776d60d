"""A coding problem as the tier builders see it: its reference solution, and its tests' inputs."""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stepwell.core import CodeSuite, CodeTest, Task
from stepwell.core.python_source import parse_python, read_literal
from stepwell.data.columns import find, structured
from stepwell.data.report import RowProblem
from stepwell.grading.code_blocks import extract_code
from stepwell.sandbox.plan import Ungradable, plan_suite

SOLUTION_COLUMNS = (
    *("reference_solution", "gold_standard_solution", "canonical_solution"),
    *("code", "solution", "solutions", "completion"),
)
MAX_SOLUTIONS = 5
ORDERLESS = ("set", "sorted")
LITERAL_ERRORS = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)


@dataclass(frozen=True)
class Arguments:
    values: tuple[Any, ...]
    names: tuple[str, ...] = ()
    """Of the last values, which are passed by keyword."""

    def source(self) -> str:
        labels = [""] * (len(self.values) - len(self.names)) + [f"{name}=" for name in self.names]
        return ", ".join(label + _source(value) for label, value in zip(labels, self.values, strict=True))


def _source(value: Any) -> str:
    """Like repr, but a set's order doesn't depend on the process."""
    if isinstance(value, set) and value:
        return "{" + ", ".join(sorted(map(_source, value))) + "}"
    return repr(value)


Input = Arguments | str
"""A function's arguments, or standard input."""


@dataclass(frozen=True)
class Problem:
    task: Task
    suite: CodeSuite
    solution: str
    function: str | None
    """None for a program that reads standard input."""
    examples: tuple[Input, ...]
    wrapper: str = ""
    """What the tests put around the result to ignore its order."""

    @property
    def style(self) -> str:
        return self.suite.tests[0].style

    def key(self, given: Input) -> str:
        """Equal for duplicate inputs. For a function, it is the expression under test."""
        if isinstance(given, str):
            return "\n".join(" ".join(line.split()) for line in given.strip().splitlines())
        call = f"{self.function}({given.source()})"
        return f"{self.wrapper}({call})" if self.wrapper else call


def solutions_of(task: Task, column: str | None) -> list[str]:
    """The programs that the row offers as right."""
    assert task.suite
    value = find(task.columns or {}, (column,) if column else SOLUTION_COLUMNS)[1]
    try:
        value, plan = structured(value), plan_suite(task.suite)
    except (RowProblem, Ungradable):
        return []
    value = value.get("solution") if isinstance(value, dict) else value  # CodeContests lists languages beside them.
    texts = [text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]
    programs = (extract_code(text, task.suite, plan) for text in texts[:MAX_SOLUTIONS])
    return [program for program in programs if program]


def arguments_of(call: ast.Call) -> Arguments | None:
    """None unless they are all literals, so that reading a test never runs anything."""
    try:
        values = [ast.literal_eval(node) for node in (*call.args, *(keyword.value for keyword in call.keywords))]
        arguments = Arguments(tuple(values), tuple(str(keyword.arg) for keyword in call.keywords))
        read_literal(f"[{', '.join(map(_source, values))}]")  # 1e999 reads, but can't be written back.
    except LITERAL_ERRORS:
        return None
    return arguments if all(keyword.arg for keyword in call.keywords) else None


def _calls(suite: CodeSuite, names: set[str]) -> Iterator[tuple[str, ast.Call, str]]:
    """Each call of one of the names, and the name of any function that is called on its result."""
    for source in (*(test.input for test in suite.tests if test.style == "assert"), suite.setup):
        nodes = [n for n in ast.walk(parse_python(source) or ast.Pass()) if isinstance(n, ast.Call)]
        outer = {id(n.args[0]): n.func.id for n in nodes if len(n.args) == 1 and isinstance(n.func, ast.Name)}
        for node in nodes:
            if isinstance(node.func, ast.Name) and node.func.id in names:
                yield node.func.id, node, outer.get(id(node), "")


def _json_arguments(test: CodeTest) -> Arguments:
    given = json.loads(test.input)
    return Arguments(tuple(given.values()), tuple(given)) if isinstance(given, dict) else Arguments(tuple(given))


def read_problem(task: Task, solution: str) -> Problem:
    suite = task.suite
    assert suite
    style = suite.tests[0].style
    alike = [test for test in suite.tests if test.style == style]
    if style == "stdio":
        return Problem(task, suite, solution, None, tuple(test.input for test in alike))
    if style == "call":
        return Problem(task, suite, solution, suite.function, tuple(map(_json_arguments, alike)))
    wanted = {suite.function, "candidate"} if suite.function else set(plan_suite(suite).wanted)
    calls = list(_calls(suite, wanted))
    # The outermost call comes first. Those inside it only build its arguments.
    function = suite.function or (calls[0][0] if calls else None)
    calls = [entry for entry in calls if suite.function or entry[0] == function]
    examples = tuple(filter(None, (arguments_of(call) for _, call, _ in calls)))
    wrapper = next((outer for _, _, outer in calls if outer in ORDERLESS), "")
    return Problem(task, suite, solution, function, examples, wrapper)
