"""Stand-ins for objects that stay in the other process."""

import re
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import GeneratorType
from typing import Any, NoReturn

ARITHMETIC = frozenset(
    f"__{side}{name}__"
    for side in ("", "r", "i")
    for name in ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
) | {"__lshift__", "__rshift__"}
ORDERINGS = frozenset({"__lt__", "__le__", "__gt__", "__ge__"})
SPECIAL_METHODS = (
    ARITHMETIC
    | ORDERINGS
    | {"__eq__", "__hash__", "__bool__", "__str__", "__repr__", "__format__", "__call__", "__enter__", "__exit__"}
    | {"__len__", "__iter__", "__next__", "__reversed__", "__contains__", "__getitem__", "__setitem__", "__delitem__"}
    | {"__neg__", "__pos__", "__abs__", "__invert__", "__int__", "__float__", "__index__", "__round__", "__fspath__"}
    | {"__aiter__", "__anext__", "__aenter__", "__aexit__", "__instancecheck__", "__subclasscheck__"}
)
KNOWN_KINDS = {kind.__name__: kind for kind in (GeneratorType, re.Match)}


@cache
def special_methods(kind: type) -> list[str]:
    return sorted({"__str__", "__repr__"}.union(*(SPECIAL_METHODS & vars(base).keys() for base in kind.__mro__[:-1])))


class Untestable(BaseException):
    """The fault lies with the test."""


class Undecided(Untestable):
    """The code did something that the sandbox can't judge."""


class Proxy:
    __slots__ = ("__weakref__", "_proxy_key", "_proxy_link")

    def __init__(self, link: Any, key: int) -> None:
        object.__setattr__(self, "_proxy_link", link)
        object.__setattr__(self, "_proxy_key", key)

    def __getattr__(self, name: str) -> Any:
        readable = ("__name__", "__qualname__", "__annotations__", *["__dict__"] * (type(self).__name__ != "module"))
        if name.startswith("__") and name not in readable:
            raise AttributeError(name)
        return self._proxy_link.attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._proxy_link.ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        self._proxy_link.ask("delattr", self, name)

    def __mro_entries__(self, _: Any) -> NoReturn:
        raise Untestable("a test subclasses one of the code's classes")

    def __copy__(self) -> Any:
        return self._proxy_link.ask("copy", self)

    def __deepcopy__(self, _: Any) -> Any:
        return self._proxy_link.ask("deepcopy", self)


def _forward(name: str) -> Callable[..., Any]:
    if name == "__call__":
        return lambda proxy, /, *arguments, **keywords: proxy._proxy_link.call(proxy, arguments, keywords)
    return lambda proxy, *arguments: proxy._proxy_link.special(proxy, name, *arguments)


@cache
def proxy_class(name: str, methods: tuple[str, ...], fields: tuple[str, ...] = ()) -> type[Proxy]:
    """Has only the original's special methods, so that `callable` and `isinstance(x, Iterable)` tell the truth."""
    members: dict[str, Any] = {method: _forward(method) for method in methods if method in SPECIAL_METHODS}
    members["__doc__"] = property(lambda proxy: proxy._proxy_link.attribute(proxy, "__doc__"))
    if fields:
        members["__dataclass_fields__"] = import_module("dataclasses").make_dataclass("D", fields).__dataclass_fields__
    if name in KNOWN_KINDS:
        members["__class__"] = property(lambda _: KNOWN_KINDS[name])
    return type(name, (Proxy,), {"__slots__": (), **members})


class Derived:
    """A copy of a named tuple, IntEnum or the like. It compares as its base, and asks the original for the rest."""

    original: Proxy

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("original"), name)

    def __repr__(self) -> str:
        return repr(self.original)

    def __str__(self) -> str:
        return str(self.original)

    def __deepcopy__(self, _: Any) -> Any:
        return self


@cache
def _derived_class(name: str, base: type, fields: tuple[str, ...]) -> Any:
    return type(name, (Derived, namedtuple("Fields", fields, rename=True) if fields else base), {})


def derived(value: Any, original: Proxy, fields: list[str]) -> Any:
    base: Any = type(value)
    if base not in (tuple, int, float, str) or not isinstance(original, Proxy):
        raise TypeError
    copy = base.__new__(_derived_class(type(original).__name__, base, tuple(fields)), value)
    copy.original = original
    return copy
