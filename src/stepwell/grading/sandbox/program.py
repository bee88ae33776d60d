"""A response's code together with what its problem lets it take for granted."""

import ast
import re
from typing import Any

from stepwell.core.code_tests import CodeSuite
from stepwell.core.python_source import parse_python
from stepwell.grading.sandbox.nodes import NODE_CLASSES
from stepwell.grading.sandbox.plan import Plan
from stepwell.grading.sandbox.statements import FUNCTIONS, called_name, data_classes

# Problems in LeetCode's style assume these.
USUAL_IMPORTS = (
    "import bisect, collections, copy, functools, heapq, itertools, math, operator, random, re, string, sys\n"
    + (
        "\n".join(
            f"from {module} import *"
            for module in ("typing", "collections", "functools", "itertools", "heapq", "bisect", "string", "math")
        )
    )
)
CLASS_IMPORTS = "import dataclasses, enum, typing\nfrom dataclasses import *\nfrom enum import *\nfrom typing import *"

_IMPORT = re.compile(r"^(?:import|from) .*", re.MULTILINE)


def _outline(starter: str) -> ast.Module | None:
    return parse_python(starter) or parse_python(f"{starter.rstrip()}\n        pass")


def _functions(tree: ast.Module | None) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    body = tree.body if tree else []
    methods = [member for s in body if isinstance(s, ast.ClassDef) and s.name == "Solution" for member in s.body]
    return [s for s in methods or body if isinstance(s, FUNCTIONS) and not s.name.startswith("_")]


def entry_point(code: str, starter: str, question: str) -> str:
    """The function that is meant, where the tests don't say: one that the problem names, and that no other calls."""
    functions = _functions(parse_python(code))
    helpers = {called_name(n) for f in functions for n in ast.walk(f) if called_name(n) != f.name}

    def merit(name: str) -> tuple[bool, ...]:
        named = (re.search(rf"\b{name}{after}", f"{starter}\n{question}") for after in (r"[(`]", r"\b"))
        return (
            name not in ("main", "check") and not name.startswith("test"),
            bool(next(named)),
            name not in helpers,
            bool(next(named)),
        )

    return max((function.name for function in reversed(functions)), key=merit, default="candidate")


def _annotations(code: str, suite: CodeSuite) -> dict[str, str]:
    """Of the function that call tests are for, if it takes or gives nodes."""
    source = suite.starter or code
    if not any(name in source for name in NODE_CLASSES):
        return {}
    for function in _functions(_outline(source)):
        if function.name == suite.function:
            notes = {a.arg: a.annotation for a in function.args.args if a.arg != "self"} | {"return": function.returns}
            return {name: ast.unparse(note) if note else "" for name, note in notes.items()}
    return {}


def program_jobs(
    code: str, suite: CodeSuite, plan: Plan, function: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the candidate's process needs to load the code, and what the checker needs to know of it."""
    calls = any(test.style == "call" for test in suite.tests)
    stub = f"{suite.stub}\n    pass" if suite.stub else ""
    annotations = _annotations(code, suite) if calls else {}
    problems = plan.classes | (data_classes(parse_python(suite.prelude)) if suite.prelude else {})
    offered = NODE_CLASSES | (data_classes(_outline(suite.starter)) if suite.starter else {})
    # Classes that the problem shows or assumes, unless someone defines them.
    lacking = {
        name: source
        for name, source in offered.items()
        if name not in problems
        and name not in ("Solution", function)
        and (name in code or name in plan.wanted or name in str(annotations))
        and (name in str(annotations) or not re.search(rf"\bclass {name}\b", f"{stub}\n{suite.setup}\n{code}"))
    }
    usual = calls or suite.starter or suite.prelude or "class Solution" in code
    classes = [*lacking.values(), *plan.classes.values()]
    imports = [CLASS_IMPORTS] if any(map(_needs_imports, classes)) else []
    assumed = [*imports, *([USUAL_IMPORTS] if usual else []), *_IMPORT.findall(suite.starter), suite.prelude, *classes]
    shared = {
        "function": function,
        "names": [*plan.names, *([function] if plan.needs_entry else [])],
        "imported": plan.imported,
        "classes": [*problems, *lacking],
    }
    given = [*imports[: len(lacking)], suite.prelude, *lacking.values(), stub]
    return (
        shared | {"assumed": assumed, "sources": [suite.setup if calls else stub, code]},
        shared | {"given": given, "parameters": annotations},
    )


def _needs_imports(class_source: str) -> bool:
    return re.search(r"@|\[|class \w+\(", class_source) is not None
