"""Writes the source of `TrainKeywords`, since a type checker can't read the settings' own declarations."""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from stepwell.commands.objects import SEVERAL, SINGLE
from stepwell.core.settings import JsonObject, Listed, PathText, TextList
from stepwell.core.trl_names import SAME
from stepwell.methods.config import TrainConfig

HEAD = '''"""The keywords of `train` and `probe`, for editors and type checkers. None leaves a setting at its default.

Don't edit this file. It is made by `{command}`.
"""

# ruff: noqa: E501
# fmt: off
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

PathText = str | PathLike[str]


class TrainKeywords(TypedDict, total=False):
'''
ACCEPTED = {
    get_args(PathText)[1]: "PathText",
    get_args(TextList)[1]: "PathText | Sequence[PathText]",
    get_args(JsonObject)[1]: "Mapping[str, Any] | str",
}
"""By validator, the types that it turns into the field's own."""
POSITIONAL = ("model", "data")


def keyword_types(command: str) -> str:
    types = {name: _of_setting(name) for name in TrainConfig.model_fields}
    lines = [f"{name}: {types[name]}" for name in sorted(types) if name not in POSITIONAL]
    lines += ["# TRL's names", *(f"{name}: {types[own]}" for name, own in (SAME | {"tools": "tool"}).items())]
    return HEAD.format(command=command) + "".join(f"    {line}\n" for line in lines)


def _of_setting(name: str) -> str:
    field = TrainConfig.model_fields[name]
    return "Any" if name in (*SINGLE, *SEVERAL) else f"{_written(field.annotation, field.metadata)} | None"


def _written(kind: Any, validators: Any = ()) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if accepted := next((text for validator, text in ACCEPTED.items() if validator in validators), None):
        return accepted
    if origin is Annotated:
        return _written(parts[0], parts[1:])
    if origin in (Union, UnionType):
        return " | ".join(_written(part, validators) for part in parts if part is not NoneType)
    if origin is Literal:
        return f"Literal{json.dumps(parts)}"
    if origin in (list, tuple):
        return f"Sequence[{_written(parts[0])}]" + " | str" * (Listed in validators)
    return kind.__name__
