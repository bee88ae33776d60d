"""How one process's objects appear in the other, when a plain copy would lose something.

Nodes and other instances of classes that both sides have are mirrored, with their identity. So are exception classes.
Everything else stays where it is, behind a proxy.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from importlib import import_module
from types import CodeType, CoroutineType, FrameType, ModuleType, NoneType
from typing import Any

from stepwell.sandbox.proxies import Derived, Proxy, derived, proxy_class, special_methods
from stepwell.sandbox.refusals import is_refusal
from stepwell.sandbox.values import CODECS, copied_base, decode, encode, is_mutable, type_name

ERRORS = (Exception, SystemExit)
"""What one process can raise in the other."""
# Their exceptions skip a test or end the run.
STEERING_MODULES = ("unittest", "_pytest", "pytest", "bdb", "stepwell")
# Either side may keep a node and change it later, so the latest go with every call.
RECENT_NODES = 64


class Objects:
    def __init__(self, link: Any, shared_class: Callable[[str], Any], *, trusted: bool) -> None:
        self._link, self._shared_class, self._trusted = link, shared_class, trusted
        self._own: dict[int, Any] = {}
        self._theirs: dict[int, Any] = {}
        self._their_keys: dict[int, int] = {}
        self._nodes: dict[int, Any] = {}
        self._derived: dict[int, Any] = {}
        self._pending: list[Any] = []
        self.recent: deque[Any] = deque(maxlen=RECENT_NODES)

    def pack(self, content: Any, nodes: Iterable[Any] = ()) -> list[Any]:
        """Nodes' states are listed flat, since a linked list is deeper than the stack and may loop."""
        outer, self._pending = self._pending, list(nodes)
        body, states = self.encode(content), {}
        while self._pending:
            if id(node := self._pending.pop()) not in states:
                states[id(node)] = [self._refer(node), self.encode(vars(node))]
        self._pending = outer
        return [body, list(states.values())]

    def unpack(self, body: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        """The content, and the nodes that came with it."""
        nodes = []
        for reference, state in reversed(states):
            node, attributes = self._nodes[id(self._decode(reference))], self._decode(state)
            vars(node).clear()
            vars(node).update(attributes)
            nodes.append(node)
        return self._decode(body), nodes

    def encode(self, value: Any, as_kind: type | None = None) -> Any:
        return encode(value, self._refer, as_kind)

    def _decode(self, data: Any) -> Any:
        return decode(data, self._resolve)

    def _refer(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, Proxy | Derived):
            return ["yours", (value.original if issubclass(kind, Derived) else value)._proxy_key]
        if self._is_node(value):
            self._pending.append(self._track(value))
        if id(value) in self._their_keys:
            return ["yours", self._their_keys[id(value)]]
        if id(value) in self._nodes:
            return ["node", self._keep(value), kind.__name__]
        if issubclass(kind, Enum) and self._shared_class(kind.__name__):
            return ["member", kind.__name__, value.name]
        if issubclass(kind, type):
            return self._refer_to_class(value)
        if issubclass(kind, ERRORS):
            attributes = vars(value) | ({"_refused": True} if is_refusal(value) else {})
            return ["exception", *map(self.encode, (kind, value.args, attributes, str(value)))]
        if kind is ModuleType and self._trusted:
            return ["module", value.__name__]
        if kind is CoroutineType:
            return ["coroutine", self._lend(value)]
        return self._refer_to_instance(value, kind)

    def _refer_to_instance(self, value: Any, kind: type) -> list[Any]:
        base = copied_base(kind)
        if base in (tuple, int, float, str):
            return ["derived", self.encode(value, base), self._lend(value), getattr(kind, "_fields", ())]
        if base is None or (is_mutable(base) and _extends(value, base)):
            return self._lend(value)
        return self.encode(value, base)

    def _refer_to_class(self, kind: Any) -> list[Any]:
        if self._shared_class(kind.__name__):
            return ["shared", kind.__name__]
        if issubclass(kind, ERRORS):
            bases = [self.encode(base) for base in kind.__bases__ if issubclass(base, ERRORS)]
            return ["exception class", self._keep(kind), kind.__module__, kind.__name__, bases]
        return ["class", type_name(kind)] if _copied_class(type_name(kind)) is kind else self._lend(kind)

    def _is_node(self, value: Any) -> bool:
        kind: Any = type(value)
        return bool(self._shared_class(kind.__name__)) and kind.__new__ is object.__new__ and hasattr(value, "__dict__")

    def _track(self, node: Any) -> Any:
        if id(node) not in self._nodes:
            self._nodes[id(node)] = node
            self.recent.append(node)
        return node

    def _keep(self, value: Any) -> int:
        self._own[id(value)] = value
        return id(value)

    def _lend(self, value: Any) -> list[Any]:
        if self._trusted and isinstance(value, FrameType | CodeType | ModuleType):
            raise TypeError("that would open the tests to the candidate")
        kind: type = type(value)
        fields = list(getattr(kind, "__dataclass_fields__", ()))
        return ["object", self._keep(value), kind.__name__, special_methods(kind), fields]

    def _mirror(self, key: int, make: Callable[[], Any]) -> Any:
        if key not in self._theirs:
            self._theirs[key] = make()
            self._their_keys[id(self._theirs[key])] = key
        return self._theirs[key]

    def _resolve(self, *reference: Any) -> Any:
        match reference:
            case "yours", key:
                return self._own[key]
            case "object", key, name, methods, fields:
                return self._mirror(key, lambda: proxy_class(name, tuple(methods), tuple(fields))(self._link, key))
            case "node", key, name:
                return self._mirror(key, lambda: self._track(object.__new__(self._shared_class(name))))
            case "shared", name:
                return self._shared_class(name)
            case "member", name, member:
                return self._shared_class(name)[member]
            case "module", name if not self._trusted:
                return import_module(name)
            case "class", name:
                return _copied_class(name)
            case "exception class", key, module, name, bases:
                return _loaded_exception(module, name) or self._mirror(
                    key, lambda: _exception_class(name, tuple(map(self._decode, bases)))
                )
            case "exception", *parts:
                return _exception(*map(self._decode, parts))
            case "coroutine", proxy:
                return self._awaited(self._decode(proxy))
            case "derived", value, proxy, fields:
                copy = derived(self._decode(value), self._decode(proxy), fields)
                return copy if isinstance(copy, tuple) else self._derived.setdefault(proxy[1], copy)
        raise ValueError("not a reference")

    async def _awaited(self, coroutine: Proxy) -> Any:
        return self._link.ask("await", coroutine)


def _extends(value: Any, base: type) -> bool:
    """Whether a subclass of a container has methods or attributes that a copy would lack."""
    return any(not name.startswith("__") and not hasattr(base, name) for name in dir(value))


def _copied_class(name: str) -> Any:
    module, _, kind = name.partition(".")
    if name in CODECS and module in sys.modules:
        return getattr(sys.modules[module], kind, None)
    return {"builtins.bool": bool, "builtins.NoneType": NoneType}.get(name)


def _loaded_exception(module: str, name: str) -> type | None:
    """The very class, if it is a library's that this process has too."""
    if module.partition(".")[0] in (*STEERING_MODULES, "solution", "tests") or module not in sys.modules:
        return None
    kind = vars(sys.modules[module]).get(name)
    known = isinstance(kind, type) and issubclass(kind, ERRORS)
    return kind if known and kind.__module__.partition(".")[0] not in STEERING_MODULES else None


def _exception_class(name: str, bases: tuple[type, ...]) -> type:
    if not all(issubclass(base, ERRORS) for base in bases):
        raise TypeError
    return type(name, bases or (Exception,), {"__str__": lambda error: str(vars(error).get("_text", ""))})


def is_relayed(error: BaseException) -> bool:
    return "_text" in vars(error)


def _exception(kind: type[Exception], arguments: tuple[Any, ...], attributes: dict[str, Any], text: str) -> Exception:
    if not issubclass(kind, ERRORS):
        raise TypeError
    error = kind.__new__(kind, *arguments)
    with suppress(Exception):  # Some classes take other arguments than they keep.
        kind.__init__(error, *arguments)
    error.args = arguments
    vars(error).update(attributes, _text=text)
    return error
