"""Reads Python source without running it, from any thread."""

import ast
import threading
import warnings
from types import CodeType
from typing import Any

# Before Python 3.11.8 and 3.12.2, two parses at once can raise SystemError. Warning filters are shared as well.
_PARSING = threading.RLock()


def parse_quietly(source: str, mode: str) -> Any:
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source, mode=mode)


def compile_quietly(tree: ast.Module, file_name: str) -> CodeType:
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(tree, file_name, "exec", dont_inherit=True, optimize=0)


def parse_python(source: str) -> ast.Module | None:
    try:
        return parse_quietly(source, "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def read_literal(source: str) -> Any:
    return ast.literal_eval(parse_quietly(source.strip(), "eval"))
