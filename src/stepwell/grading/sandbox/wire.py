"""Values between the candidate and the checker. Only plain data crosses, so no method of the candidate's does."""

import json
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from multiprocessing.connection import Connection
from typing import Any

MAX_MESSAGE_BYTES = 32 * 2**20

# Subclasses come before their bases.
MAPPINGS: dict[str, Any] = {"Counter": Counter, "OrderedDict": OrderedDict, "dict": dict}
COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
TYPES = {kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, dict, list, tuple, set, type(None))}
SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "int": (int, hex, lambda text: int(text, 16)),
    "complex": (complex, complex.__repr__, complex),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "bytearray": (bytearray, bytearray.hex, bytearray.fromhex),
    "Decimal": (Decimal, Decimal.__str__, Decimal),
    "Fraction": (Fraction, Fraction.__str__, Fraction),
    "type": (type, lambda kind: kind.__name__, lambda name: TYPES[name]),
    "range": (range, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
}


def send(connection: Connection, message: Any) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection, limit: int | None = MAX_MESSAGE_BYTES) -> Any:
    return json.loads(connection.recv_bytes(limit))


def encode(value: Any, refer: Callable[[Any], list[Any]]) -> Any:
    """`refer` gives the reference that stands for an object that isn't plain data."""
    if value is None or isinstance(value, bool | str | float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    for tag, kind in COLLECTIONS.items():
        if isinstance(value, kind):
            return [tag, [encode(item, refer) for item in value]]
    for tag, kind in MAPPINGS.items():
        if isinstance(value, kind):
            return [tag, [[encode(key, refer), encode(item, refer)] for key, item in value.items()]]
    for tag, (kind, write, _) in SCALARS.items():
        if isinstance(value, kind) and (kind is not type or value in TYPES.values()):
            return [tag, write(value)]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return encode(value.tolist(), refer)
    return refer(value)


def decode(data: Any, resolve: Callable[[str, int], Any]) -> Any:
    if not isinstance(data, list):
        return data
    tag, content = data
    if tag in COLLECTIONS:
        return COLLECTIONS[tag](decode(item, resolve) for item in content)
    if tag in MAPPINGS:
        return MAPPINGS[tag]({decode(key, resolve): decode(item, resolve) for key, item in content})
    return SCALARS[tag][2](content) if tag in SCALARS else resolve(tag, content)
