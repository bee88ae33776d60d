"""The process that runs tests and decides them. It sees the candidate only through plain data and references."""

import builtins
import importlib
import json
import math
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from stepwell.grading.sandbox.wire import decode, encode, receive, send


class CandidateGone(BaseException):
    """Not an Exception, so that a test that expects an error doesn't take an exit for one."""


def _forward(operation: str) -> Callable[..., Any]:
    return lambda remote, *arguments: remote._link.ask(operation, remote, *arguments)


class Remote:
    """An object in the candidate's process. It equals only itself, whatever its class says."""

    def __init__(self, link: "Link", key: int) -> None:
        vars(self).update(_link=link, _key=key)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._link.ask("call", self, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__doc__"):
            raise AttributeError(name)
        return self._link.ask("getattr", self, name)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, Remote) and self._link.ask("getattr", instance, "__class__") is self

    __setattr__, __getitem__, __setitem__ = map(_forward, ("setattr", "getitem", "setitem"))
    __iter__, __next__, __len__, __bool__, __str__, __repr__ = map(
        _forward, ("iter", "next", "len", "bool", "str", "repr")
    )


class Link:
    def __init__(self, candidate: Connection) -> None:
        self.broken = False
        self._candidate = candidate
        self._remotes: dict[int, Remote] = {}
        self._callbacks: list[Callable[..., Any]] = []

    def ask(self, operation: str, *arguments: Any) -> Any:
        self._send([operation, encode(arguments, self._refer)])
        value, changed = self.reply(may_stop=operation == "next")
        if operation == "call":
            for original, after in zip([*arguments[1], *arguments[2].values()], changed, strict=True):
                _update(original, after)
        return value

    def reply(self, *, may_stop: bool = False) -> Any:
        while True:
            try:
                kind, *content = receive(self._candidate)
                if kind == "value":
                    return decode(content[0], self._resolve)
                if kind == "callback":
                    callback, arguments = self._callbacks[content[0]], decode(content[1], self._resolve)
                else:
                    error = _exception(content[0], content[1], may_stop)
            except Exception:
                self.broken = True
                raise CandidateGone from None
            if kind != "callback":
                raise error
            try:
                self._send(["result", encode(callback(*arguments), self._refer)])
            except Exception:
                self.broken = True  # The candidate is left waiting for a result.
                raise

    def _send(self, message: Any) -> None:
        try:
            send(self._candidate, message)
        except OSError:
            self.broken = True
            raise CandidateGone from None

    def _refer(self, value: Any) -> list[Any]:
        if isinstance(value, Remote):
            return ["object", value._key]
        if not callable(value):
            raise Untestable(f"a test passes a {type(value).__name__}, which can't be sent to the candidate")
        self._callbacks.append(value)
        return ["callback", len(self._callbacks) - 1]

    def _resolve(self, _: str, key: int) -> Remote:
        return self._remotes.setdefault(key, Remote(self, key))


class Untestable(BaseException):
    """The fault lies with the test."""


def _exception(names: list[str], message: str, may_stop: bool) -> Exception:
    for name in names:
        kind = getattr(builtins, name, None)
        # A StopIteration from a call would quietly end the test's own loop.
        if isinstance(kind, type) and issubclass(kind, Exception) and (may_stop or kind is not StopIteration):
            try:
                return kind(str(message))
            except TypeError:
                continue
    return RuntimeError(str(message))


def _update(original: Any, after: Any) -> None:
    if isinstance(original, list | bytearray) and type(after) is type(original):
        original[:] = after
    elif isinstance(original, dict | set) and isinstance(after, dict if isinstance(original, dict) else set):
        original.clear()
        original.update(after)


def _matches(value: Any, expected: Any) -> bool:
    """Compares with JSON, which has neither tuples nor keys other than text."""
    if isinstance(expected, list):
        return isinstance(value, list | tuple) and len(value) == len(expected) and all(map(_matches, value, expected))
    if isinstance(expected, dict):
        items = (
            {key if isinstance(key, str) else json.dumps(key): v for key, v in value.items()}
            if isinstance(value, dict)
            else None
        )
        return (
            items is not None
            and items.keys() == expected.keys()
            and all(_matches(items[k], expected[k]) for k in items)
        )
    if isinstance(expected, float) and isinstance(value, int | float):
        return math.isclose(value, expected, rel_tol=1e-6, abs_tol=1e-9)
    return bool(value == expected)


def _prepare(job: dict[str, Any], link: Link, namespace: dict[str, Any]) -> None:
    namespace |= {"__name__": "tests", **{name: importlib.import_module(name) for name in job["modules"]}}
    exec(job["stub"], namespace)
    provided = link.reply()[0]
    if job["function"] and job["function"] not in provided:
        raise NameError(f"the code doesn't define {job['function']}")
    # Helpers that the problem gave stay the problem's own.
    namespace |= {
        n: provided[n] for n in job["names"] if n in provided and (n not in namespace or n == job["function"])
    }
    exec(job["setup"], namespace)


def _run(test: dict[str, Any], namespace: dict[str, Any], function: str) -> None:
    if test["style"] == "assert":
        exec(test["input"], namespace)
        return
    given = json.loads(test["input"])
    value = namespace[function](**given) if isinstance(given, dict) else namespace[function](*given)
    if not any(_matches(value, json.loads(expected)) for expected in test["expected"]):
        raise AssertionError


def _attempt(action: Callable[[], Any], link: Link) -> list[Any]:
    """[status, detail, whether the candidate can take another test]"""
    try:
        action()
    except Untestable as error:
        return ["broken", str(error), False]
    except BaseException as error:
        if not link.broken:
            return ["failed", "wrong result" if isinstance(error, AssertionError) else type(error).__name__, True]
    return ["failed", "exited early", False] if link.broken else ["passed", "", True]


def check(job: dict[str, Any], candidate: Connection, trainer: Connection) -> int:
    """Reports on loading the code, and then on each test."""
    link = Link(candidate)
    namespace: dict[str, Any] = {}
    loaded = _attempt(partial(_prepare, job, link, namespace), link)
    send(trainer, loaded)
    for test in job["tests"] if loaded[0] == "passed" else ():
        send(trainer, _attempt(partial(_run, test, namespace, job["function"]), link))
    return 0
