"""The tests' end of the link. A comparison with what a test expects is never left to the candidate."""

import os
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from stepwell.sandbox.link import Link
from stepwell.sandbox.notices import Notices
from stepwell.sandbox.proxies import ARITHMETIC, ORDERINGS, Proxy, Undecided, proxy_class
from stepwell.sandbox.stand_ins import PLAIN, plain_answer
from stepwell.sandbox.values import copied_base, is_mutable

WATCHED_REQUESTS = 8
MOCK_CONTROLS = ("assert", "configure_mock", "attach_mock", "mock_add_spec")
DECOYS: dict[type, tuple[Any, ...]] = {int: (982_451_653, -715_827_882), float: (9.8e15 + 2, -7.1e-15)}
TEXT_DECOYS = ("qzjxkvwq", "\0")
COMPARING_METHODS: dict[str, type | None] = {
    **dict.fromkeys(("equals", "eq", "ne", "compare", "isin")),
    **dict.fromkeys(("startswith", "endswith"), str),
    **dict.fromkeys(
        ("issubset", "issuperset", "isdisjoint", "intersection", "difference", "symmetric_difference"), set
    ),
}
"""Methods of standard values that a test hands what it expects, each with its class if there is only one."""


def _public_only(operation: Callable[..., Any], target: Any, name: str, *value: Any) -> Any:
    describes = operation is getattr and name in ("__name__", "__doc__")
    if type(name) is not str or (name.startswith(("_", *MOCK_CONTROLS)) and not describes):
        raise AttributeError(name)
    return operation(target, name, *value)


def _accepts_anything(accepts: Callable[[Any], Any], like: Any) -> bool:
    kind = type(like)
    decoys = DECOYS.get(kind, TEXT_DECOYS)
    try:
        answers = (accepts(kind([decoy]) if kind in (list, tuple, set) else decoy) for decoy in decoys)
        return all(answer is not NotImplemented and answer for answer in answers)
    except Exception:
        return False


class GuardedLink(Link):
    def __init__(self, candidate: Connection, shared_class: Callable[[str], Any], job: dict[str, Any]) -> None:
        super().__init__(candidate, shared_class, trusted=True)
        self.operations |= {use.__name__: partial(_public_only, use) for use in (getattr, setattr, delattr)}
        self.used = False
        """Whether the tests have taken anything from the candidate."""
        self.told = False
        """Whether the candidate has been shown a value that it was compared with, in this case."""
        self._asked_for = set(job["asked_for"])
        self._notices = Notices(self) if job["notices"] else None
        self._folder = os.getcwd()  # noqa: PTH109
        self._watched: dict[tuple[int, str], tuple[Proxy, Any, Any, int]] = {}
        self._patchable = {}
        for target in job["patchable"]:
            with suppress(ImportError, AttributeError, ValueError):
                # The environment is changed in place, so it always counts as replaced.
                self._patchable[target] = None if target == "os.environ" else pkgutil.resolve_name(target)

    def ask(self, operation: str, *arguments: Any) -> Any:
        self.used = True
        with self._turn:
            self._pass_on_changes()
            try:
                return super().ask(operation, *arguments)
            except StopIteration as stop:
                if operation == "special" and arguments[1] == "__next__":
                    raise
                raise RuntimeError("StopIteration") from stop  # It would quietly end the test's own loop.

    def attribute(self, proxy: Proxy, name: str) -> Any:
        value = super().attribute(proxy, name)
        if name in COMPARING_METHODS and callable(value):
            return partial(self._compare_by_method, proxy, name, value)
        if is_mutable(type(value)):
            self._watched[id(proxy), name] = proxy, value, self.objects.encode(value), WATCHED_REQUESTS
        return value

    def _pass_on_changes(self) -> None:
        """`node.children.append(child)` changes only the test's copy, so a list just read is watched a while."""
        watched, self._watched = self._watched, {}
        for (key, name), (proxy, value, before, requests) in watched.items():
            if (now := self.objects.encode(value)) != before:
                super().ask("refill", proxy, name, value)
            if requests:
                self._watched[key, name] = proxy, value, now, requests - 1

    def call(self, proxy: Proxy, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """What the test has replaced, such as `sys.stdout` or `input`, is replaced for the candidate too."""
        if self._patchable:
            current = {target: pkgutil.resolve_name(target) for target in self._patchable}
            self.ask("patch", {target: now for target, now in current.items() if now is not self._patchable[target]})
        if self._notices:
            self._notices.pass_on_levels()
        with suppress(FileNotFoundError):  # The tests' folder may have been removed.
            folder = os.getcwd()  # noqa: PTH109
            if folder != self._folder:
                self._folder = folder
                self.ask("chdir", folder)
        return super().call(proxy, arguments, keywords)

    def special(self, proxy: Proxy, name: str, *arguments: Any) -> Any:
        plain = bool(arguments) and not isinstance(arguments[0], Proxy)
        if name == "__eq__":
            return self._equals_plain(proxy, *arguments) if plain else self.ask("equal", proxy, *arguments) is True
        if name in ORDERINGS:
            return self._compare_plain(proxy, name, *arguments) if plain else self._ordered(proxy, name, *arguments)
        if name == "__contains__":
            return self._contains(proxy, *arguments)
        result = super().special(proxy, name, *arguments)
        if name in ARITHMETIC and plain:
            return self._computed(name, result)
        if name == "__exit__" and (isinstance(arguments[1], AssertionError) or not isinstance(arguments[1], Exception)):
            return False
        if name == "__aexit__" and isinstance(arguments[1], AssertionError):
            raise arguments[1]
        return result

    def _equals_plain(self, proxy: Proxy, other: Any) -> Any:
        """A subclass of a container is compared by its items."""
        items = self.ask("items", proxy)
        return items == other if is_mutable(type(items)) else self._compare_plain(proxy, "__eq__", other)

    def _stand_in(self, proxy: Proxy, method: str, kind: type) -> Any:
        view = self.ask("stand_in", proxy, method, kind) if kind in PLAIN else None
        return view if type(view) in PLAIN else None

    def _is_asked_for(self, proxy: Proxy, method: str) -> bool:
        """Whether the problem names this class or method, and so may mean to test how it compares."""
        name = type(proxy).__name__
        return method in self._asked_for or (name in self._asked_for and name[0].isupper())

    def _compare_plain(self, proxy: Proxy, name: str, other: Any) -> Any:
        """Only the object's stand-in can make a comparison true. The object's own word can't be checked."""
        view = self._stand_in(proxy, name, type(other))
        answer = NotImplemented if view is None else plain_answer(view, name, other)
        if answer is True or type(other) not in PLAIN or not self._is_asked_for(proxy, name):
            return answer
        compare = partial(self.ask, "special", proxy, name)
        if _accepts_anything(compare, other):
            raise AssertionError
        self.told = True
        claim = compare(other)
        if claim is True:
            raise Undecided("the code's object compares with a plain value in a way that can't be checked")
        return claim if claim is NotImplemented else False

    def _compare_by_method(self, proxy: Proxy, name: str, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        other = next(iter((*arguments, *keywords.values())), None)
        if copied_base(type(other)) is None:
            return method(*arguments, **keywords)
        if self._is_asked_for(proxy, name):  # Then the method itself is under test.
            if name in ("equals", "startswith", "endswith", "issuperset") and _accepts_anything(method, other):
                raise AssertionError
            self.told = True
            return method(*arguments, **keywords)
        view = self._stand_in(proxy, name, COMPARING_METHODS[name] or type(other))
        if view is None:
            raise AssertionError
        return plain_answer(view, name, other, *arguments[1:])

    def _ordered(self, proxy: Proxy, name: str, other: Proxy) -> Any:
        holds = self.ask("special", proxy, name, other)
        if holds is True and name in vars(type(other)) and self.ask("special", other, name, proxy) is True:
            return name in ("__le__", "__ge__") and proxy == other
        return holds if holds is NotImplemented else holds is True

    def _contains(self, proxy: Proxy, item: Any) -> bool:
        """What claims to hold everything holds nothing."""
        holds = partial(self.ask, "special", proxy, "__contains__")
        self.told = True
        return not _accepts_anything(holds, item) and bool(holds(item))

    def _computed(self, name: str, result: Any) -> Any:
        """`vector * 2` is fine, but `abs(result - expected)` must not become a number that the candidate chose."""
        if not isinstance(result, Proxy):
            return NotImplemented
        if not name.endswith(("add__", "sub__")):
            return result
        kept = {
            "__eq__",
            "__hash__",
            "__str__",
            "__repr__",
            "__iter__",
            "__len__",
            "__getitem__",
            "__add__",
            "__iadd__",
        }
        methods = tuple(method for method in vars(type(result)) if method in kept)
        return proxy_class(type(result).__name__, methods)(self, result._proxy_key)
