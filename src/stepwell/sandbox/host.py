"""Keeps the candidate's objects, and works them on the checker's behalf."""

import builtins
import copy
import os
import pkgutil
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from types import WrapperDescriptorType
from typing import Any

from stepwell.sandbox.candidate import load_names
from stepwell.sandbox.link import Link
from stepwell.sandbox.notices import send_notices
from stepwell.sandbox.stand_ins import attributes_of, stand_in
from stepwell.sandbox.values import copied_base, is_mutable, refill


def serve(job: dict[str, Any], checker: Connection) -> int:
    def shared_class(name: str) -> Any:
        return getattr(builtins, name, None) if name in job["classes"] else None

    link = Link(checker, shared_class, trusted=False)
    link.operations |= {
        "equal": _equal,
        "items": _items,
        "stand_in": stand_in,
        "chdir": os.chdir,
        "patch": partial(_patch, {}),
        "seed": lambda module, *seed: import_module(module).seed(*seed),
        "type": type,
        "refill": lambda owner, name, value: refill(getattr(owner, name), value),
    }
    link.answer(_load, [job, link])
    link.reply()
    return 0


def _load(job: dict[str, Any], link: Link) -> list[Any]:
    names = load_names(job)
    if job["notices"]:
        send_notices(link)
    provided = {name: names[name] for name in job["names"] if name in names}
    return [provided, sys.modules["solution"] if job["imported"] else None]


def _patch(originals: dict[str, Any], replacements: dict[str, Any]) -> None:
    for target in {*originals, *replacements}:
        path, _, name = target.rpartition(".")
        owner = pkgutil.resolve_name(path)
        originals.setdefault(target, getattr(owner, name))
        setattr(owner, name, replacements[target] if target in replacements else originals.pop(target))


def _items(container: Any) -> Any:
    base = copied_base(type(container))
    return base(container) if base and is_mutable(base) else None


def _equal(left: Any, right: Any) -> bool:
    """An `__eq__` counts only if it can also say no: to a copy of the other side with every attribute changed."""
    if left is right:
        return True
    if not left == right:  # noqa: SIM201
        return False
    if all(isinstance(type(side).__eq__, WrapperDescriptorType) for side in (left, right)):
        return True
    for side, other in ((left, right), (right, left)):
        with suppress(Exception):
            if side == _altered(other):
                return False
    return True


def _altered(value: Any) -> Any:
    kind: Any = type(value)
    altered = object.__new__(kind) if kind.__new__ is object.__new__ else copy.copy(value)
    for position, (name, old) in enumerate(attributes_of(value).items(), 1):
        new = old + 1009**position if type(old) in (int, float) else f"{old}q" if type(old) is str else object()
        object.__setattr__(altered, name, new)
    return altered
