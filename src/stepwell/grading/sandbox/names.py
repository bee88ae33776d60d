"""Which names a suite's tests take from the candidate, and which are the checker's own."""

import ast
import builtins
import sys
from dataclasses import dataclass
from functools import lru_cache

from stepwell.core import CodeSuite
from stepwell.core.python_source import parse_python


@dataclass(frozen=True)
class Names:
    candidate: tuple[str, ...]
    modules: tuple[str, ...]
    """Modules that tests use without importing. A candidate's own `math.isclose` would decide the test."""


@lru_cache(maxsize=256)
def suite_names(suite: CodeSuite) -> Names | None:
    """None if the tests are not valid Python."""
    trees = [parse_python(source) for source in (suite.setup, *(t.input for t in suite.tests if t.style == "assert"))]
    nodes = [node for tree in trees if tree for node in ast.walk(tree)]
    if None in trees:
        return None
    used = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    modules = (owners & sys.stdlib_module_names) - bound
    free = used - bound - modules
    wanted = {name for name in free if not hasattr(builtins, name)} | ({suite.function} if suite.function else set())
    # A built-in is the candidate's only when nothing else could be under test, as in `assert sum(2, 3) == 5`.
    return Names(tuple(sorted(wanted or free)), tuple(sorted(modules)))
