"""The process that runs model-written code. It never holds a test or an expected result."""

import atexit
import operator
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from stepwell.grading.sandbox.wire import decode, encode, receive, send

# Comparisons and arithmetic are absent on purpose: the candidate must not decide them.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda function, arguments, keywords: function(*arguments, **keywords),
    **{operation.__name__: operation for operation in (getattr, setattr, iter, next, len, bool, str, repr)},
    **{operation.__name__: operation for operation in (operator.getitem, operator.setitem)},
}


def _execute(sources: list[str], name: str) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    for source in sources:
        exec(compile(source, "solution.py", "exec"), vars(module))
    return vars(module)


def load_names(sources: list[str], function: str | None) -> dict[str, Any]:
    names = _execute(sources, "solution")
    if function and function not in names and "Solution" in names:
        names[function] = getattr(names["Solution"](), function)
    return names


def run_script(job: dict[str, Any]) -> int:
    """Runs a program as `python solution.py` would, and returns its exit status."""
    sys.stdin = sys.__stdin__ = os.fdopen(0, encoding="utf-8", closefd=False)  # type: ignore[misc]
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", encoding="utf-8", closefd=False)  # type: ignore[misc]
    status = 0
    try:
        _execute(job["sources"], "__main__")
    except SystemExit as stop:
        status = 1 if stop.code else 0
    except BaseException as error:
        print(type(error).__name__, file=sys.__stderr__, flush=True)
        return 1
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(ValueError, AttributeError):  # The program may have closed or replaced it.
            stream.flush()
    return status


class Host:
    """Keeps the candidate's objects, and works them on the checker's behalf."""

    def __init__(self, checker: Connection) -> None:
        self._checker = checker
        self._objects: dict[int, Any] = {}

    def serve(self, job: dict[str, Any]) -> int:
        self._answer(lambda: self._load(job), [])
        while True:
            self._handle(receive(self._checker, None))

    def _load(self, job: dict[str, Any]) -> dict[str, Any]:
        names = load_names(job["sources"], job["function"])
        return {name: names[name] for name in job["names"] if name in names}

    def _handle(self, message: list[Any]) -> None:
        operation, arguments = message[0], decode(message[1], self._resolve)
        # The caller may check how its arguments were changed.
        passed = [*arguments[1], *arguments[2].values()] if operation == "call" else []
        self._answer(lambda: OPERATIONS[operation](*arguments), passed)

    def _answer(self, compute: Callable[[], Any], passed: list[Any]) -> None:
        try:
            reply = ["value", encode([compute(), passed], self._refer)]
        except Exception as error:
            reply = ["error", [kind.__name__ for kind in type(error).__mro__], str(error)[:200]]
        send(self._checker, reply)

    def _refer(self, value: Any) -> list[Any]:
        self._objects[id(value)] = value
        return ["object", id(value)]

    def _resolve(self, tag: str, key: int) -> Any:
        return self._objects[key] if tag == "object" else lambda *arguments: self._call_back(key, arguments)

    def _call_back(self, key: int, arguments: tuple[Any, ...]) -> Any:
        send(self._checker, ["callback", key, encode(arguments, self._refer)])
        while (message := receive(self._checker, None))[0] != "result":
            self._handle(message)
        return decode(message[1], self._resolve)
