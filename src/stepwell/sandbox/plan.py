"""What can be known about a suite before any code is run: how to run its tests, and what they take from the code."""

import ast
import builtins
import marshal
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from stepwell.core import CodeSuite
from stepwell.core.python_source import compile_quietly, parse_python, parse_quietly
from stepwell.sandbox.checker import ENTRY, TYPE_OF, ZIP_ALL
from stepwell.sandbox.statements import (
    DEFINITIONS,
    as_run,
    called_name,
    case_names,
    data_classes,
    mark_checks,
    may_check,
)

LIBRARY_ALIASES = {"np": "numpy", "numpy": "numpy", "pd": "pandas", "pytest": "pytest"}
STREAMS = ("sys.stdin", "sys.stdout", "sys.stderr")

_PATCHED = re.compile(r"""(?:patch|setattr)\(\s*["'](\w+(?:\.\w+)+)["']""")
_PATCHED_ON = re.compile(r"""(?:patch\.object|\.setattr)\(\s*([\w.]+),\s*["'](\w+)["']""")
_REDIRECTS = re.compile("capsys|capfd|std(?:in|out|err)")
_NOTICES = re.compile("[Ww]arn|deprecated_call|caplog|Logs|logg")


class Ungradable(Exception):
    """Why no code could be graded by a suite."""


@dataclass(frozen=True)
class Plan:
    names: tuple[str, ...]
    """What the tests take from the candidate without importing it."""
    wanted: tuple[str, ...]
    """Those, and what they import."""
    imported: tuple[str, ...]
    """The module names under which they import it."""
    modules: tuple[tuple[str, str], ...]
    """Modules that tests use without importing. A candidate's own `math.isclose` would decide the test."""
    libraries: frozenset[str]
    classes: dict[str, str]
    patchable: tuple[str, ...]
    notices: bool
    """The tests may look at warnings or log records."""
    needs_entry: bool
    """There is a `check(candidate)`, and nothing says which function to give it."""
    setup: str
    tests: tuple[dict[str, Any], ...]


class _Uses:
    """The names in a suite's source."""

    def __init__(self, trees: Sequence[ast.Module]) -> None:
        self.loaded: set[str] = set()
        self.bound: set[str] = set()
        self.defined: set[str] = set()
        self.attributes: set[tuple[str, str]] = set()
        self.imports: list[tuple[str, str]] = []
        self.type_calls: list[ast.Name] = []
        pending: list[Any] = list(trees)
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Name):
                (self.loaded if isinstance(node.ctx, ast.Load) else self.bound).add(node.id)
            elif not isinstance(node, ast.Constant):
                self._note(node)
                pending += ast.iter_child_nodes(node)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            self.attributes.add((node.value.id, node.attr))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            self.type_calls += [node.func] if node.func.id == "type" and len(node.args) == 1 else []
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self.bound |= {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
            self.imports += _imports(node)
        elif isinstance(node, (*DEFINITIONS, ast.arg, ast.ExceptHandler)):
            self.defined.add(getattr(node, "name", None) or getattr(node, "arg", ""))


def _imports(statement: ast.stmt) -> list[tuple[str, str]]:
    """Each top-level module, with the name taken from it, if any."""
    if isinstance(statement, ast.ImportFrom):
        return [((statement.module or "").partition(".")[0], alias.name) for alias in statement.names]
    return [(a.name.partition(".")[0], "") for a in statement.names] if isinstance(statement, ast.Import) else []


@cache
def _is_installed(module: str) -> bool:
    """As the sandbox sees it, which is without the user's own files."""
    if module in sys.stdlib_module_names:
        return True
    spec = find_spec(module) if module.isidentifier() and module not in ("solution", "__main__") else None
    return spec is not None and "-packages" in str(spec.origin or spec.submodule_search_locations)


def _solution_modules(trees: Sequence[ast.Module], uses: _Uses, *, has_subject: bool) -> set[str]:
    """`solution`, or else the one missing module of tests that would otherwise have nothing to test."""
    missing = {module for module, _ in uses.imports if not _is_installed(module)}
    own = missing if len(missing) == 1 and not has_subject else missing & {"solution"}
    required = {module for tree in trees for statement in tree.body for module, _ in _imports(statement)}
    if lacking := sorted(module for module in required - own if not _is_installed(module)):
        raise Ungradable(f"the tests import {lacking[0] or 'from their folder'}, which is not installed")
    return own


def _uncalled_check(tree: ast.Module, uses: _Uses) -> bool:
    checks = [s for s in tree.body if isinstance(s, ast.FunctionDef) and s.name == "check" and len(s.args.args) == 1]
    return bool(checks) and "check" not in uses.loaded


def _runnable(tree: ast.Module, uses: _Uses, cases: Sequence[str], imported: set[str]) -> ast.Module:
    # A star would let the candidate replace `abs`. The names that it stands for are found like any others.
    stars = {(module, "*") for module in imported}
    body = [s for s in as_run(tree.body, uses.defined, has_cases=bool(cases)) if not stars.intersection(_imports(s))]
    return ast.Module(body, [])


def _complete_zips(trees: Sequence[ast.Module]) -> None:
    """A loop over `zip(result, expected)` must reach the last expected value."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    written = {
        ast.unparse(node.targets[0])
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.List | ast.Tuple) and node.value.elts
    }
    # What the code is given is its input, and a right result may be shorter than that.
    calls = [node for node in nodes if isinstance(node, ast.Call) and called_name(node) not in ("zip", "len")]
    given = {node.id for call in calls for node in ast.iter_child_nodes(call) if isinstance(node, ast.Name)}

    def is_expected(side: ast.expr) -> bool:
        if isinstance(side, ast.Name):
            return side.id not in given and (side.id in written or side.id.startswith(("expect", "want")))
        return isinstance(side, ast.List | ast.Tuple)

    for loop in nodes:
        call: Any = loop.iter if isinstance(loop, ast.For | ast.comprehension) else None
        if called_name(call) == "zip" and isinstance(call.func, ast.Name) and not call.keywords:
            sides = [is_expected(side) for side in call.args]
            if sorted(sides) == [False, True]:
                call.func.id = ZIP_ALL
                call.args.insert(0, ast.copy_location(ast.Constant(sides.index(True)), call))


def _compiled(tree: ast.Module) -> str:
    mark_checks(tree)
    try:
        return marshal.dumps(compile_quietly(tree, "tests.py")).hex()
    except (SyntaxError, ValueError, RecursionError):
        raise Ungradable("the tests are not valid Python") from None


def _patchable(text: str, imported: set[str]) -> tuple[str, ...]:
    targets = {*_PATCHED.findall(text), *map(".".join, _PATCHED_ON.findall(text))}
    targets |= set(STREAMS if _REDIRECTS.search(text) else ())
    targets |= {"sys.argv"} if "argv" in text else set()
    targets |= {"os.environ"} if "environ" in text or "setenv" in text else set()
    return tuple(sorted(target for target in targets if target.partition(".")[0] not in imported))


@lru_cache(maxsize=256)
def plan_suite(suite: CodeSuite) -> Plan:
    """Raises Ungradable."""
    if not suite.tests:
        raise Ungradable("no tests")
    sources = [suite.setup, *(test.input for test in suite.tests if test.style == "assert")]
    trees = [tree for tree in map(parse_python, sources) if tree]
    if len(trees) < len(sources):
        raise Ungradable("the tests are not valid Python")
    uses = _Uses(trees)
    owners = {owner for owner, _ in uses.attributes} - uses.bound - uses.defined - {suite.function}
    modules = {o: LIBRARY_ALIASES.get(o, o) for o in owners if o in LIBRARY_ALIASES or o in sys.stdlib_module_names}
    free = uses.loaded - uses.bound - modules.keys() - {"__name__", "__file__"}
    names = {name for name in free if not hasattr(builtins, name)}
    prelude = parse_python(suite.prelude) or ast.Module([], [])
    has_subject = bool(names - uses.defined or (suite.function and suite.function not in uses.bound))
    imported = _solution_modules([prelude, *trees], uses, has_subject=has_subject)
    taken = {name for module, name in (*uses.imports, *uses.attributes) if module in imported} - {"", "*"}
    calling = [tree for tree in trees[1:] if _uncalled_check(tree, uses)]
    if suite.function:
        names.add(suite.function)
    elif not (names - uses.defined or taken or calling):
        # A built-in is the candidate's only when nothing else could be under test, as in `assert sum(2, 3) == 5`.
        names = free

    classes = {name: source for tree in trees for name, source in data_classes(tree).items()}
    for function in () if "type" in uses.bound | uses.defined else uses.type_calls:
        function.id = TYPE_OF
    if "zip" in free - names - uses.defined:
        _complete_zips(trees)
    for tree in calling:
        tree.body += parse_quietly(f"check({ENTRY})", "exec").body
    cases = [[], *(case_names(tree, uses.loaded) for tree in trees[1:])]
    if any(cases) and not _is_installed("pytest"):
        raise Ungradable("test functions need pytest, which is not installed")
    trees = [_runnable(tree, uses, own, imported) for tree, own in zip(trees, cases, strict=True)]
    reached = uses.loaded.union(*cases, ["check"] if calling else [])
    if all(test.style == "assert" for test in suite.tests) and not any(may_check(tree, reached) for tree in trees):
        raise Ungradable("the tests hold no check that would run")
    setup, *scripts = ({"code": _compiled(tree), "cases": own} for tree, own in zip(trees, cases, strict=True))
    tests = [scripts.pop(0) if t.style == "assert" else {"input": t.input, "expected": t.expected} for t in suite.tests]
    return Plan(
        names=tuple(sorted(names)),
        wanted=tuple(sorted(names | taken)),
        imported=tuple(sorted(imported)),
        modules=tuple(modules.items()),
        libraries=frozenset({*modules.values(), *(module for module, _ in uses.imports)}),
        classes=classes,
        patchable=_patchable("\n".join(sources), imported),
        notices=any(map(_NOTICES.search, sources)),
        needs_entry=bool(calling) and not suite.function,
        setup=str(setup["code"]),
        tests=tuple(tests),
    )
