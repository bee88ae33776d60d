"""Digests of the user's code and values, which are the same in every process and wherever the files lie."""

import ast
import dis
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from stepwell.core.seeds import derive_seed

LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
CHANGING_METHODS = {"append", "extend", "add", "update", "setdefault", "pop", "clear"}


def digest(*parts: object) -> str:
    return f"{derive_seed(*parts):016x}"


def local_sources(script: Path) -> dict[Path, str]:
    """A digest of the file, and of each module beside it that it may import, less their comments. Nothing is run."""
    sources: dict[Path, str] = {}
    waiting = [script]
    while waiting:
        if (file := waiting.pop()) in sources or not file.is_file():
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError, OSError):  # Importing it will name the cause.
            sources[file] = ""
            continue
        sources[file] = digest(ast.unparse(tree))
        waiting += _imported_files(tree, file, script.parent)
    return sources


def _imported_files(tree: ast.AST, file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            place = file.parents[: getattr(node, "level", 0)][-1] if getattr(node, "level", 0) else root
            for part in filter(None, f"{getattr(node, 'module', None) or ''}.{alias.name}".split(".")):
                place /= part
                yield from (place.with_suffix(".py"), place / "__init__.py")


def source_digest(script: Path) -> str:
    return digest(*local_sources(script).values())


def object_digest(value: Any) -> str:
    """Covers a function's code and the values that it refers to, but not those that it changes, such as a counter."""
    try:
        return digest(_described(value, set()))
    except Exception:  # Looking into the user's objects can fail in any way, and must not end a run.
        return digest(getattr(value, "__qualname__", type(value).__qualname__))


def _described(value: Any, seen: set[int]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if id(value) in seen:
        return None
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        items = value.items() if isinstance(value, Mapping) else value
        described = [_described(item, seen | {id(value)}) for item in items]
        return described if isinstance(value, list | tuple) else sorted(described, key=repr)
    return _described(_parts(value), seen | {id(value)})


def _parts(value: Any) -> Any:
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, ModuleType):
        return source_digest(Path(str(value.__file__))) if _is_local(value.__name__) else value.__name__
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return _methods(value), value.__name__
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    if _is_local(type(value).__module__):
        functions = [method for method in _methods(type(value)).values() if isinstance(method, FunctionType)]
        state = {name for f in functions if f.__name__ != "__init__" for name in _written(f.__code__)}
        options = {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in state and k[0] != "_"}
        return type(value), options
    # The fields of a library's object, such as a client or a model, may differ from one process to the next.
    if hasattr(value, "__dict__"):
        return type(value), getattr(value, "name_or_path", None)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _function_parts(function: FunctionType) -> Any:
    code, local = function.__code__, _is_local(function.__globals__.get("__name__", ""))
    names = {name for inner in _nested(code) for name in inner.co_names} if local else set()
    values = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    values |= inspect.getclosurevars(function).nonlocals
    for name in _written(code):
        values.pop(name, None)
    return code if local else function.__qualname__, function.__defaults__, function.__kwdefaults__, values


def _methods(kind: type) -> dict[str, Any]:
    """With the constants, of those of its classes that the user wrote."""
    classes = [base for base in reversed(kind.__mro__) if _is_local(base.__module__)]
    members = {name: getattr(v, "fget", v) for base in classes for name, v in vars(base).items()}
    return {name: member for name, member in members.items() if callable(member) or not name.startswith("_")}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _nested(constant) if isinstance(constant, CodeType) else ()


def _written(code: CodeType) -> Iterator[str]:
    """The names that the code assigns to, or whose lists and dicts it changes."""
    for inner in _nested(code):
        steps = list(dis.get_instructions(inner))
        for earlier, step in pairwise(steps):
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
                yield step.argval
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in CHANGING_METHODS:
                yield earlier.argval
            elif step.opname == "STORE_SUBSCR":
                target = step.positions and step.positions[::2]  # The line and column where `name[...]` begins.
                yield from (s.argval for s in steps if s.positions and s.positions[::2] == target)


def _is_local(module: str) -> bool:
    if module.partition(".")[0] in {"stepwell", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return not LIBRARY_FOLDERS.intersection(Path(file).parts) if file else module == "__main__"
