"""Runs model-written code, in a process that never holds a test or an expected result."""

import atexit
import builtins
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from stepwell.sandbox.refusals import REFUSED, is_refusal


def _execute(sources: list[str], name: str) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    for source in sources:
        exec(compile(source, "solution.py", "exec"), vars(module))
    return vars(module)


def _assume(sources: list[str], classes: list[str]) -> None:
    """As built-ins these names can be used, but can't be taken for the candidate's own `gcd` or `factorial`."""
    module = sys.modules["assumed"] = ModuleType("assumed")
    for source in sources:
        with suppress(Exception):  # The code may not need it.
            exec(source, vars(module))
    for name, value in ({name: type(name, (), {}) for name in classes} | vars(module)).items():
        vars(builtins).setdefault(name, value)


def load_names(job: dict[str, Any]) -> dict[str, Any]:
    _assume(job["assumed"], job["classes"])
    names, function = _execute(job["sources"], "solution"), job["function"]
    # A name that was only imported, as `gcd` may be, gives way to the method.
    own = function in names and getattr(names[function], "__module__", "solution") == "solution"
    if function and not own and hasattr(names.get("Solution"), function):
        names[function] = getattr(names["Solution"](), function)
    return names


def run_script(job: dict[str, Any], report: Callable[[str], Any] = str) -> int:
    """Runs a program as `python solution.py` would, reports the name of any error, and returns the exit status."""
    sys.stdin = sys.__stdin__ = os.fdopen(0, encoding="utf-8", closefd=False)  # type: ignore[misc]
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", encoding="utf-8", closefd=False)  # type: ignore[misc]
    status = 0
    try:
        _execute(job["sources"], "__main__")
    except SystemExit as stop:
        status = 1 if stop.code else 0
    except BaseException as error:
        report(REFUSED if is_refusal(error) else type(error).__name__)
        return 1
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(ValueError, AttributeError):  # The program may have closed or replaced it.
            stream.flush()
    return status
