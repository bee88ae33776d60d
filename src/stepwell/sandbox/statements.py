"""What a test's statements are: checks, cases for a test runner, or classes that only hold data."""

import ast
from collections.abc import Iterator, Sequence

from stepwell.sandbox.checker import CHECK_RAN

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
CHECK_PREFIXES = ("assert", "raises", "warns", "deprecated_call", "failUnless", "failIf")


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for field in ("body", "orelse", "finalbody"):
        if block := getattr(node, field, None):
            yield block
    for clause in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        yield clause.body


def _statements(node: ast.AST, closed: tuple[type, ...] = ()) -> Iterator[ast.stmt]:
    """At any depth, but not inside `closed` ones. Much quicker than `ast.walk`, since tests are mostly literals."""
    for block in _blocks(node):
        for statement in block:
            yield statement
            if not isinstance(statement, closed):
                yield from _statements(statement, closed)


def called_name(expression: ast.AST | None) -> str:
    if not isinstance(expression, ast.Call):
        return ""
    return getattr(expression.func, "attr", None) or getattr(expression.func, "id", "")


def _asserts(statement: ast.stmt) -> bool:
    calls = [item.context_expr for item in getattr(statement, "items", ())] or [getattr(statement, "value", None)]
    return isinstance(statement, ast.Assert) or any(called_name(call).startswith(CHECK_PREFIXES) for call in calls)


def _fails(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assert):
        return isinstance(statement.test, ast.Constant) and not statement.test.value
    return isinstance(statement, ast.Raise) or called_name(getattr(statement, "value", None)) in ("fail", "exit")


def _decides(statement: ast.stmt) -> bool:
    """A check by hand, such as `if wrong: raise`, in which right code reaches no assertion."""
    return isinstance(statement, ast.If | ast.Try) and any(_fails(s) for block in _blocks(statement) for s in block)


def may_check(tree: ast.Module, reached: set[str]) -> bool:
    """Whether there is a check, or a `try` that might be one, outside the definitions that nothing refers to."""
    live = [s for s in tree.body if not isinstance(s, DEFINITIONS) or s.name in reached or s.decorator_list]
    return any(_asserts(s) or _decides(s) or isinstance(s, ast.Try) for s in _statements(ast.Module(live, [])))


def mark_checks(node: ast.AST) -> None:
    """Makes each check report that it ran."""
    for block in _blocks(node):
        marked: list[ast.stmt] = []
        for statement in block:
            mark_checks(statement)
            if _decides(statement) or (_asserts(statement) and isinstance(statement, ast.Return)):
                marked += [_mark(statement), statement]
            else:
                # Afterwards, so that a failed assertion that the test swallows doesn't count.
                marked += [statement, _mark(statement)] if _asserts(statement) else [statement]
        block[:] = marked


def _mark(place: ast.stmt) -> ast.stmt:
    call = ast.Expr(ast.Call(ast.Name(CHECK_RAN, ast.Load()), [], []))
    return ast.fix_missing_locations(ast.copy_location(call, place))


def _is_test_class(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ClassDef) and (
        any("Test" in ast.unparse(base) for base in statement.bases)
        or (statement.name.startswith("Test") and bool(statement.bases))
        or any(isinstance(member, FUNCTIONS) and member.name.startswith("test") for member in statement.body)
    )


def case_names(tree: ast.Module, used: set[str]) -> list[str]:
    """The functions and classes for a test runner, without those that the script calls itself."""
    called = {called_name(statement.value) for statement in tree.body if isinstance(statement, ast.Expr)}
    names = []
    for statement in _statements(tree, closed=DEFINITIONS):
        if isinstance(statement, FUNCTIONS) and statement.name.startswith("test"):
            helper = statement.name in used and statement.args.args and not statement.decorator_list
            names += [] if helper or statement.name in called else [statement.name]
        elif isinstance(statement, ast.ClassDef) and _is_test_class(statement):
            names.append(statement.name)
    return names


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _starts_a_runner(statement: ast.stmt) -> bool:
    text = ast.unparse(statement) if isinstance(statement, ast.Expr) else ""
    return any(call in text for call in ("unittest.main(", "pytest.main(", "TextTestRunner("))


def as_run(body: Sequence[ast.stmt], own_functions: set[str], *, has_cases: bool) -> list[ast.stmt]:
    """Cases are left to our runner. Without any, the main block runs if that is where the checks are."""
    kept: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If) and _is_main_guard(statement):
            calls_own = any(called_name(node) in own_functions for node in ast.walk(statement))
            runs = not has_cases and (calls_own or may_check(ast.Module(statement.body, []), set()))
            inner = [s for s in statement.body if runs or isinstance(s, (ast.Import, ast.ImportFrom, *DEFINITIONS))]
            kept += as_run(inner, own_functions, has_cases=has_cases)
        elif not _starts_a_runner(statement):
            kept.append(statement)
    return kept


def data_classes(tree: ast.Module | None) -> dict[str, str]:
    """Source by name. A class with ordinary methods may be a reference solution, which the candidate must not see."""
    return {
        statement.name: ast.unparse(statement)
        for statement in (tree.body if tree else ())
        if isinstance(statement, ast.ClassDef)
        and not _is_test_class(statement)
        and all(s.name.startswith("__") and s.name != "__call__" for s in statement.body if isinstance(s, FUNCTIONS))
    }
