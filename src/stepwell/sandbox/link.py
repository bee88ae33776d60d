"""One end of the conversation between the tests and the candidate. Each works the other's objects by asking."""

import copy
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from stepwell.sandbox.objects import ERRORS, Objects
from stepwell.sandbox.proxies import Proxy, special_methods
from stepwell.sandbox.values import is_mutable, refill
from stepwell.sandbox.wire import MAX_MESSAGE_BYTES, receive, send


class PeerGone(BaseException):
    """Not an Exception, so that a test that expects an error doesn't take an exit for one."""


def _call(function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """The result, its place if it is one of the arguments, and the arguments, which the caller may check."""
    value, passed = function(*arguments, **keywords), [*arguments, *keywords.values()]
    changed = [given if is_mutable(type(given)) else None for given in passed]
    place = next((index for index, given in enumerate(changed) if given is value and given is not None), None)
    return [value if place is None else None, place, changed]


def _special(target: Any, name: str, *arguments: Any) -> Any:
    kind: type = type(target)
    if name not in special_methods(kind):
        raise AttributeError(name)
    method = next(vars(base)[name] for base in kind.__mro__ if name in vars(base))
    result = (method.__get__(target, kind) if hasattr(type(method), "__get__") else method)(*arguments)
    return _finish(result) if name == "__anext__" else result


async def _finish(awaitable: Any) -> Any:
    return await awaitable


@cache
def _event_loop() -> Any:
    return import_module("asyncio").new_event_loop()


def _await(coroutine: Any) -> Any:
    """A loop that is already running here is stuck until we answer, so it is set aside."""
    asyncio = import_module("asyncio")
    running = asyncio._get_running_loop()
    task = running and asyncio.current_task()
    if task:
        asyncio.tasks._leave_task(running, task)
    asyncio._set_running_loop(None)
    try:
        return asyncio.run(coroutine) if running else _event_loop().run_until_complete(coroutine)
    finally:
        asyncio._set_running_loop(running)
        if task:
            asyncio.tasks._enter_task(running, task)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": _call,
    "special": _special,
    "await": _await,
    **{operation.__name__: operation for operation in (getattr, setattr, delattr, copy.copy, copy.deepcopy)},
}


class Link:
    def __init__(self, peer: Connection, shared_class: Callable[[str], Any], *, trusted: bool) -> None:
        self.broken = False
        self.operations = dict(OPERATIONS)
        self.objects = Objects(self, shared_class, trusted=trusted)
        self._peer, self._limit = peer, MAX_MESSAGE_BYTES if trusted else None
        self._turn = threading.RLock()

    def attribute(self, proxy: Proxy, name: str) -> Any:
        return self.ask("getattr", proxy, name)

    def special(self, proxy: Proxy, name: str, *arguments: Any) -> Any:
        return self.ask("special", proxy, name, *arguments)

    def call(self, proxy: Proxy, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        value, place, changed = self.ask("call", proxy, arguments, keywords)
        passed = [*arguments, *keywords.values()]
        for original, after in zip(passed, changed, strict=True):
            refill(original, after)
        return value if place is None else passed[place]

    def ask(self, operation: str, *arguments: Any) -> Any:
        with self._turn:
            self._send(operation, self.objects.pack(arguments, self.objects.recent if operation == "call" else ()))
            return self.reply()

    def reply(self) -> Any:
        """Serves the other side's requests until it answers ours."""
        while True:
            try:
                kind, body, states = receive(self._peer, self._limit)
                content, nodes = self.objects.unpack(body, states)
                if kind == "error" and not issubclass(type(content), ERRORS):
                    raise TypeError
                operation = None if kind in ("value", "error") else self.operations[kind]
            except Exception:
                raise self._lost() from None
            if kind == "error":
                raise content
            if operation is None:
                return content
            self.answer(operation, content, nodes)

    def answer(self, operation: Callable[..., Any], arguments: Sequence[Any], nodes: Sequence[Any] = ()) -> None:
        try:
            kind, packed = "value", self.objects.pack(operation(*arguments), nodes)
        except ERRORS as error:
            kind, packed = "error", self.objects.pack(error, nodes)
        except BaseException:
            self.broken = True  # The other side is left waiting.
            raise
        self._send(kind, packed)

    def _send(self, kind: str, packed: list[Any]) -> None:
        if self.broken:
            raise PeerGone
        try:
            send(self._peer, [kind, *packed])
        except OSError:
            raise self._lost() from None

    def _lost(self) -> PeerGone:
        self.broken = True
        return PeerGone()
