"""Settings in TOML files, and the run folder's format version."""

import json
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from stepwell.core import InputError, describe
from stepwell.core.atomic import absolute
from stepwell.core.given import Given, ModelNotLoaded

FORMAT_VERSION = 1
PYTHON_OBJECT = "<python object>"
"""Stands in a saved setting for something that was passed from Python."""
HEADER = "# A new run from this file chooses each derived value afresh, unless you edit it or remove its comment.\n"

_ORIGIN = re.compile(r'^# Written in ("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*")', re.MULTILINE)
_DERIVED = re.compile(r"^(\w+) = (.+?) +# derived: \2\s*$", re.MULTILINE)


def check_version(version: object, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version!r}; this Stepwell reads {FORMAT_VERSION}. Upgrade Stepwell."
        )


@dataclass(frozen=True)
class Config:
    values: dict[str, Any]
    derived: frozenset[str]
    """The names of the values that Stepwell chose for a run, and that nobody has edited since."""
    origin: str | None = None
    """Where the run lay. The oldest files don't say."""

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in self.derived}


def read_config(path: Path) -> Config:
    try:
        values = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML ({describe(error)}).") from error
    check_version(values.pop("format_version", FORMAT_VERSION), path)
    values = {name.replace("-", "_"): value for name, value in values.items()}
    origin = _ORIGIN.search(text)
    return Config(
        values, frozenset(name for name, _ in _DERIVED.findall(text)), origin and json.loads(origin[1], strict=False)
    )


def resolved_values(given: Given) -> dict[str, Any]:
    values = {}
    for name in given.flags.model_fields:
        with suppress(ModelNotLoaded):
            values[name] = given.idle[name] if name in given.idle else given[name]
    return {name: value for name, value in values.items() if value is not None}


def config_text(given: Given, folder: Path) -> str:
    """A comment marks a derived value, so that other readers of the file see nothing but settings."""
    values = resolved_values(given)
    try:
        text = tomli_w.dumps({"format_version": FORMAT_VERSION, **values})
    except TypeError as error:
        raise InputError(f"A setting can't be saved as TOML, which has no null ({error}).") from error
    derived = "|".join(name for name in values if name not in {*given.values, *given.idle} and given.deriver(name))
    head = f"# Written in {json.dumps(str(absolute(folder)))}. Files may move with that folder.\n{HEADER}"
    return head + re.sub(rf"^({derived}) = (.*)", r"\1 = \2  # derived: \2", text, flags=re.MULTILINE)


def refuse_missing_objects(values: Mapping[str, Any], objects: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if PYTHON_OBJECT in (value if isinstance(value, list) else [value]) and name not in objects:
            raise InputError(f"That run's {name} was a Python object, which is not saved. Pass {name} again.")
