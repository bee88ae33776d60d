"""The plain value that one of the candidate's objects behaves as, found without knowing what the test expects.

The test is then decided on that value, so the object gains nothing that returning the value wouldn't.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

NUMBERS = (int, float, bool)
PLAIN = (*NUMBERS, str, list, tuple, set, frozenset, dict)
ODD = -715_827_882


def attributes_of(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


def plain_answer(value: Any, method: str, *arguments: Any) -> Any:
    if method == "equals":
        return value == arguments[0]
    if type(value) in NUMBERS and type(arguments[0]) is float:
        value = float(value)  # An integer's own methods decline a float.
    return getattr(value, method)(*arguments)


def stand_in(target: Any, method: str, kind: type) -> Any:
    """A value of this kind that answers the method as the target does, for itself and its neighbours, or None."""
    for view in _views(target, kind):
        if all(_answer(target, method, probe) == _answer(view, method, probe) for probe in _neighbours(view)):
            return view
    return None


def _answer(value: Any, method: str, probe: Any) -> Any:
    with suppress(Exception):
        answer = plain_answer(value, method, probe) if type(value) in PLAIN else getattr(value, method)(probe)
        return False if answer is NotImplemented else answer
    return False


def _views(target: Any, kind: type) -> Iterator[Any]:
    attributes = attributes_of(target)
    values = list(attributes.values())
    sources = [target, *values, values, attributes]
    with suppress(Exception):
        sources.append(values[0] / values[1])  # A fraction.
    for source in sources:
        for convert in (int, float) if kind in NUMBERS else (kind,):
            try:
                view = None if isinstance(source, Iterator) else convert(source)
            except Exception:
                continue
            if view is not None:
                yield view


def _neighbours(view: Any) -> list[Any]:
    kind = type(view)
    if kind in NUMBERS:
        return [view - 1, view, view + 1]
    if kind is str:
        return [view, f"{view}q", f"q{view}"]
    return [view, view | {ODD: ODD} if kind is dict else kind([ODD, *list(view)[1:]])]
