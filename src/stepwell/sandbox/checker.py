"""The process that runs tests and decides them. It sees the candidate only through copies and proxies."""

import importlib
import json
import marshal
import math
import sys
import typing
from collections.abc import Callable, Iterator, Sized
from functools import partial
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from stepwell.sandbox.guarded_link import GuardedLink
from stepwell.sandbox.nodes import call_with_nodes
from stepwell.sandbox.objects import is_relayed
from stepwell.sandbox.proxies import Derived, Proxy, Undecided, Untestable
from stepwell.sandbox.refusals import REFUSED, is_refusal
from stepwell.sandbox.wire import send

CHECK_RAN = "__check_ran__"
"""The function that the tests' code is made to call at each check."""
ENTRY = "__entry__"
TYPE_OF = "__type_of__"
"""Takes the place of `type(x)`, which would give the class of a proxy."""
ZIP_ALL = "__zip_all__"
"""Takes the place of a `zip` with expected values, which an empty result would pass."""


def _matches(value: Any, expected: Any) -> bool:
    """Compares with JSON, which has neither tuples nor arrays nor keys other than text."""
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(expected, list) and isinstance(value, list | tuple):
        return len(value) == len(expected) and all(map(_matches, value, expected))
    if isinstance(expected, dict) and isinstance(value, dict):
        items = {key if isinstance(key, str) else json.dumps(key): item for key, item in value.items()}
        return items.keys() == expected.keys() and all(_matches(items[key], expected[key]) for key in items)
    if isinstance(expected, float) and isinstance(value, int | float):
        return math.isclose(value, expected, rel_tol=1e-6, abs_tol=1e-9)
    return bool(value == expected)


def _zip_all(expected_at: int, *sides: Any) -> Iterator[tuple[Any, ...]]:
    count = 0
    for pair in zip(*sides, strict=False):
        count += 1
        yield pair
    if isinstance(sides[expected_at], Sized) and count < len(sides[expected_at]):
        raise AssertionError


def _solution_module(original: Proxy) -> ModuleType:
    """A real module, as `import` and `mock.patch` expect, that forwards to the candidate's."""
    members = {
        "__getattr__": lambda _, name: getattr(original, name),
        "__setattr__": lambda _, name, value: setattr(original, name, value),
        "__delattr__": lambda _, name: delattr(original, name),
    }
    return type("Solution", (ModuleType,), members)("solution")


class Checker:
    def __init__(self, job: dict[str, Any], candidate: Connection, trainer: Connection) -> None:
        self.job, self._trainer = job, trainer
        self.namespace = vars(sys.modules.setdefault("tests", ModuleType("tests")))
        self.link = GuardedLink(candidate, self._shared_class, job)
        self._checked = False

    def _shared_class(self, name: str) -> Any:
        kind = self.namespace.get(name) if name in self.job["classes"] else None
        return kind if isinstance(kind, type) else None

    def _note_check(self) -> None:
        self._checked = True

    def _type_of(self, value: Any) -> Any:
        return self.link.ask("type", value) if issubclass(type(value), Proxy | Derived) else type(value)

    def _execute(self, compiled: str) -> None:
        exec(marshal.loads(bytes.fromhex(compiled)), self.namespace)

    def prepare(self) -> None:
        job, namespace, function = self.job, self.namespace, self.job["function"]
        try:
            namespace |= {alias: importlib.import_module(name) for alias, name in job["modules"]}
            for source in job["given"]:
                exec(source, namespace)
        except Exception as error:
            raise Untestable(f"the problem's own code raises {type(error).__name__}") from None
        provided, module = self.link.reply()
        if function and function not in provided:
            raise NameError(f"the code doesn't define {function}")
        # Helpers that the problem gave stay the problem's own.
        taken = {n: provided[n] for n in job["names"] if n in provided and (n not in namespace or n == function)}
        self.link.used = not all(isinstance(value, Proxy) for value in taken.values())
        namespace |= {n: getattr(typing, n) for n in job["names"] if n in typing.__all__ and n not in namespace}
        namespace |= taken | {
            CHECK_RAN: self._note_check,
            TYPE_OF: self._type_of,
            ZIP_ALL: _zip_all,
            ENTRY: taken.get(function),
            "__file__": "tests.py",
        }
        sys.modules.update({name: _solution_module(module) for name in job["imported"]})
        for name in {"random", "numpy.random"} & sys.modules.keys():
            vars(sys.modules[name])["seed"] = partial(self._seed_both, name, sys.modules[name].seed)
        self._execute(job["setup"])

    def _seed_both(self, module: str, seed: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        seed(*arguments, **keywords)
        self.link.ask("seed", module, *arguments, *keywords.values())

    def _call(self, test: dict[str, Any]) -> None:
        function, given = self.namespace[self.job["function"]], json.loads(test["input"])
        value = call_with_nodes(function, given, self.job["parameters"], self.namespace)
        self._note_check()
        if not any(_matches(value, json.loads(expected)) for expected in test["expected"]):
            raise AssertionError

    def run(self, test: dict[str, Any], done: int) -> None:
        """Reports on the test's own statements, and then on each case that it defines. `done` reports are left out."""
        error = attempt(partial(self._execute, test["code"]) if "code" in test else partial(self._call, test))
        if error is not None or not test.get("cases"):
            self.report(error)
        else:
            from stepwell.sandbox.pytest_cases import run_cases

            run_cases(self.namespace, test["cases"], done, self.report)

    def report(self, error: BaseException | None, left: int = 0) -> None:
        """Sends the status, a detail, whether the candidate can go on, and how many of this test's cases are left."""
        if self.link.broken:
            status, detail = "failed", "exited early"
        elif isinstance(error, Untestable):
            status, detail = "undecided" if isinstance(error, Undecided) else "broken", str(error)
        elif is_refusal(error):
            status, detail = "undecided", REFUSED
        elif error is not None:
            status, detail = "failed", "wrong result" if isinstance(error, AssertionError) else type(error).__name__
        else:
            status, detail = "passed" if self._checked and self.link.used else "unchecked", ""
        # A candidate that has seen the value that it failed to match must not carry it into the next case.
        alive = not self.link.broken and not (self.link.told and status == "failed")
        self._checked = self.link.told = False
        send(self._trainer, [status, detail, alive, left])


def attempt(action: Callable[[], Any]) -> BaseException | None:
    try:
        action()
    except SystemExit as stop:  # Only the script itself may end early.
        return stop if stop.code or is_relayed(stop) else None
    except BaseException as error:
        return error
    return None


def check(job: dict[str, Any], candidate: Connection, trainer: Connection) -> int:
    """Reports on loading the code, and then on each test."""
    checker = Checker(job, candidate, trainer)
    checker.report(error := attempt(checker.prepare))
    for index, test in enumerate(job["tests"] if error is None else ()):
        checker.run(test, 0 if index else job["done"])
    return 0
