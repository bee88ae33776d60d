"""Values that cross between processes as copies. The receiver builds each from its parts, with its own classes."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")


class Codec(NamedTuple):
    parts: Callable[[Any], Iterable[Any]]
    build: Callable[..., Any]


def _constructor(name: str) -> Callable[..., Any]:
    """Imports late, since most tests need none of these modules."""
    module, _, kind = name.partition(".")
    return lambda *parts: getattr(import_module(module), kind)(*parts)


def _collection(build: Callable[[Any], Any]) -> Codec:
    return Codec(iter, lambda *items: build(items))


def _flat(mapping: Any) -> Iterator[Any]:
    return chain.from_iterable(mapping.items())


def _paired(*flat: Any) -> dict[Any, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _array(dtype: str, shape: tuple[int, ...], items: list[Any]) -> Any:
    return import_module("numpy").fromiter(items, dtype).reshape(shape)


def _numpy_scalar(dtype: str, item: Any) -> Any:
    return sys.modules["numpy"].array(item, dtype)[()] if "numpy" in sys.modules else item


def _series(items: list[Any], dtype: Any, index: Any, name: Any) -> Any:
    return import_module("pandas").Series(items, dtype=dtype, name=name).set_axis(index)


def _frame(index: Any, names: Any, *columns: Any) -> Any:
    pandas = import_module("pandas")
    data = {position: column.array for position, column in enumerate(columns)}
    return pandas.DataFrame(data, index=index).set_axis(names, axis=1)


def _dtype(values: Any) -> Any:
    return values.dtype if values.dtype == "category" else str(values.dtype)


_ATTRIBUTES = {
    "builtins.complex": ("real", "imag"),
    "builtins.range": ("start", "stop", "step"),
    "builtins.slice": ("start", "stop", "step"),
    "fractions.Fraction": ("numerator", "denominator"),
    "datetime.date": ("year", "month", "day"),
    "datetime.time": CLOCK,
    "datetime.datetime": ("year", "month", "day", *CLOCK),
    "datetime.timedelta": ("days", "seconds", "microseconds"),
    "pandas.CategoricalDtype": ("categories", "ordered"),
}
_TEXTS = ("decimal.Decimal", "uuid.UUID", "zoneinfo.ZoneInfo", "pathlib.PosixPath", "pathlib.PurePosixPath")
_PARTS: dict[str, Callable[[Any], Iterable[Any]]] = {
    **{name: attrgetter(*attributes) for name, attributes in _ATTRIBUTES.items()},
    **dict.fromkeys(_TEXTS, lambda value: [str(value)]),
    "datetime.timezone": lambda zone: zone.__getinitargs__(),
    "array.array": lambda array: [array.typecode, array.tolist()],
    "pandas.Timestamp": lambda moment: [moment.isoformat()],
    "pandas.RangeIndex": lambda index: [index.start, index.stop, index.step, None, False, index.name],
    "pandas.Index": lambda index: [index.tolist(), _dtype(index), False, index.name],
}
CODECS: dict[str, Codec] = {
    **{name: Codec(parts, _constructor(name)) for name, parts in _PARTS.items()},
    **{f"builtins.{kind.__name__}": _collection(kind) for kind in (list, tuple, set, frozenset)},
    "builtins.int": Codec(lambda number: [hex(number)], lambda text: int(text, 16)),
    "builtins.float": Codec(lambda number: [float.__float__(number)], float),
    "builtins.str": Codec(lambda text: [str.__str__(text)], str),
    "builtins.bytes": Codec(lambda data: [data.hex()], bytes.fromhex),
    "builtins.bytearray": Codec(lambda data: [data.hex()], bytearray.fromhex),
    "builtins.dict": Codec(_flat, _paired),
    "builtins.mappingproxy": Codec(_flat, _paired),
    "builtins.dict_keys": _collection(lambda keys: dict.fromkeys(keys).keys()),
    "builtins.dict_items": _collection(lambda items: dict(items).items()),
    "builtins.NotImplementedType": Codec(lambda _: (), lambda: NotImplemented),
    "builtins.ellipsis": Codec(lambda _: (), lambda: ...),
    "builtins.traceback": Codec(lambda _: (), lambda: None),
    "collections.deque": Codec(lambda queue: [list(queue), queue.maxlen], deque),
    "collections.Counter": Codec(_flat, lambda *flat: Counter(_paired(*flat))),
    "collections.OrderedDict": Codec(_flat, lambda *flat: OrderedDict(_paired(*flat))),
    "collections.defaultdict": Codec(lambda table: [table.default_factory, dict(table)], defaultdict),
    "re.Pattern": Codec(attrgetter("pattern", "flags"), _constructor("re.compile")),
    "numpy.ndarray": Codec(lambda array: [array.dtype.str, array.shape, list(array.ravel().tolist())], _array),
    "numpy.generic": Codec(lambda scalar: [scalar.dtype.str, scalar.item()], _numpy_scalar),
    "numpy.dtype": Codec(lambda dtype: [dtype.str], _constructor("numpy.dtype")),
    "pandas.NAType": Codec(lambda _: (), lambda: import_module("pandas").NA),
    "pandas.NaTType": Codec(lambda _: (), lambda: import_module("pandas").NaT),
    "pandas.MultiIndex": Codec(
        lambda index: [index.tolist(), list(index.names)],
        lambda rows, names: import_module("pandas").MultiIndex.from_tuples(rows, names=names),
    ),
    "pandas.Series": Codec(lambda series: [series.tolist(), _dtype(series), series.index, series.name], _series),
    "pandas.DataFrame": Codec(
        lambda frame: [frame.index, frame.columns, *(column.reset_index(drop=True) for _, column in frame.items())],
        _frame,
    ),
}
_MUTABLE = {
    *("builtins.list", "builtins.dict", "builtins.set", "builtins.bytearray", "numpy.ndarray", "array.array"),
    *(name for name in CODECS if name.startswith("collections.")),
}


@cache
def type_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def copied_base(kind: type) -> type | None:
    """The nearest class, starting with this one, whose instances are copied."""
    return next((base for base in kind.__mro__ if type_name(base) in CODECS), None)


def encode(value: Any, refer: Callable[[Any], list[Any]], as_kind: type | None = None) -> Any:
    """`refer` gives what stands for an object that isn't copied."""
    kind: type = type(value)
    if value is None or kind in (str, float, bool) or (kind is int and abs(value) < 2**63):
        return value
    name = type_name(as_kind or kind)
    if name not in CODECS:
        return refer(value)
    return [name, *[encode(part, refer) for part in CODECS[name].parts(value)]]


def decode(data: Any, resolve: Callable[..., Any]) -> Any:
    if not isinstance(data, list):
        return data
    if data[0] not in CODECS:
        return resolve(*data)
    return CODECS[data[0]].build(*[decode(part, resolve) for part in data[1:]])


def is_mutable(kind: type) -> bool:
    return type_name(kind) in _MUTABLE


def refill(original: Any, changed: Any) -> None:
    """Repeats on a value what the other process did to its copy."""
    kind: Any = type(original)
    if kind is not type(changed) or not is_mutable(kind):
        return
    if isinstance(original, dict | set):
        original.clear()
        original.update(changed)
    elif isinstance(original, deque):
        original.clear()
        original.extend(changed)
    elif not hasattr(original, "shape"):
        original[:] = changed
    elif original.flags.writeable and original.shape == changed.shape:
        original[...] = changed
