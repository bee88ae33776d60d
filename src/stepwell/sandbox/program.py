"""A response's code together with what its problem lets it take for granted."""

import ast
import re
from importlib import import_module
from typing import Any

from stepwell.core import CodeSuite
from stepwell.core.python_source import parse_python
from stepwell.sandbox.nodes import NODE_CLASSES
from stepwell.sandbox.plan import Plan
from stepwell.sandbox.statements import FUNCTIONS, called_name, data_classes


def _public_names(module: str) -> list[str]:
    names = vars(import_module(module))
    return [name for name in names.get("__all__", names) if not name.startswith("_")]


# Problems in LeetCode's style assume these.
STARRED = ("typing", "collections", "functools", "itertools", "heapq", "bisect", "string", "operator", "math", "copy")
USUAL_IMPORTS = {
    **{name: f"from {module} import {name}" for module in STARRED for name in _public_names(module)},
    **{name: f"from sortedcontainers import {name}" for name in ("SortedDict", "SortedList", "SortedSet")},
    **{module: f"import {module}" for module in (*STARRED, "json", "random", "re", "sys")},
}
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
        as_code, as_word = (bool(re.search(rf"\b{name}{end}", f"{starter}\n{question}")) for end in ("[(`]", r"\b"))
        return name not in ("main", "check") and not name.startswith("test"), as_code, name not in helpers, as_word

    return max((function.name for function in reversed(functions)), key=merit, default="candidate")


def _annotations(code: str, suite: CodeSuite) -> dict[str, str]:
    """Of the function that call tests are for, if it takes or gives nodes."""
    source = suite.starter or code
    if not any(name in source for name in NODE_CLASSES):
        return {}
    for function in _functions(_outline(source)):
        if function.name == suite.function:
            notes = {a.arg: a.annotation for a in function.args.args if a.arg != "self"} | {"return": function.returns}
            return {name: (note and ast.get_source_segment(source, note)) or "" for name, note in notes.items()}
    return {}


def _undefined_classes(code: str, suite: CodeSuite, plan: Plan, signature: str) -> dict[str, str]:
    """Nodes and the like, which a problem only shows. Those in a call's signature are built by the checker."""
    outline = _outline(suite.starter)
    offered = NODE_CLASSES | data_classes(outline and ast.Module(outline.body[:-1], []))  # The last is to be written.

    def is_lacking(name: str) -> bool:
        used = name in code or name in plan.wanted
        return name in signature or (
            used and not re.search(rf"\bclass {name}\b", f"{suite.stub}\n{suite.setup}\n{code}")
        )

    return {name: source for name, source in offered.items() if name not in plan.classes and is_lacking(name)}


def program_jobs(
    code: str, suite: CodeSuite, plan: Plan, function: str | None, question: str = ""
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the candidate's process needs to load the code, and what the checker needs to know of it."""
    calls = any(test.style == "call" for test in suite.tests)
    stub = f"{suite.stub}\n    pass" if suite.stub else ""
    annotations = _annotations(code, suite) if calls else {}
    in_prelude = data_classes(parse_python(suite.prelude))
    undefined = _undefined_classes(code, suite, plan, str(annotations))
    supplied = [*[CLASS_IMPORTS] * bool(undefined.keys() - NODE_CLASSES), *undefined.values(), suite.prelude]
    assumed = [CLASS_IMPORTS] if plan.classes else []
    if calls or suite.starter or suite.prelude or "class Solution" in code:
        words = re.findall(r"(?<![\w.])\w+", f"{suite.setup} {code}")
        assumed += [USUAL_IMPORTS[word] for word in dict.fromkeys(words) if word in USUAL_IMPORTS]
    assumed += [*_IMPORT.findall(suite.starter), *supplied, *plan.classes.values()]
    shared = {
        "function": function,
        "names": [*plan.names, *([function] if plan.needs_entry else [])],
        "imported": plan.imported,
        "notices": plan.notices,
        "classes": [*plan.classes, *in_prelude, *undefined],
    }
    # After a dot, a name may come from a test that the question shows, and be a method of any value.
    mentioned = re.findall(r"(?<![\w.])(\w+)[(`]", f"{question}\n{suite.starter}\n{suite.stub}")
    asked_for = {*plan.wanted, *mentioned} - {"Solution"}
    return (
        shared | {"assumed": assumed, "sources": [suite.setup if calls else stub, code]},
        shared | {"given": [*supplied, stub], "parameters": annotations, "asked_for": list(asked_for)},
    )
