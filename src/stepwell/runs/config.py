"""Settings in TOML files, and the run folder's format version."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from stepwell.core import InputError, describe
from stepwell.core.atomic import absolute
from stepwell.core.settings import Settings, rules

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
class ConfigFile:
    values: dict[str, Any]
    derived: frozenset[str]
    """The names of the values that Stepwell chose for a run, and that nobody has edited since."""
    origin: str | None = None
    """Where the run lay. The oldest files don't say."""

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in self.derived}


def read_config(path: Path) -> ConfigFile:
    try:
        values = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML ({describe(error)}).") from error
    check_version(values.pop("format_version", FORMAT_VERSION), path)
    values = {name.replace("-", "_"): value for name, value in values.items()}
    origin = _ORIGIN.search(text)
    return ConfigFile(
        values, frozenset(name for name, _ in _DERIVED.findall(text)), origin and json.loads(origin[1], strict=False)
    )


def saved_values(config: Settings) -> dict[str, Any]:
    """All that is known. A derived setting is not, until something has derived it."""
    config = config.unshelved()
    fields, decided = type(config).model_fields, config.model_fields_set
    known = (name for name in config.topics() if name in decided or not rules(fields[name]).derived)
    return {name: getattr(config, name) for name in known if getattr(config, name) is not None}


def config_text(config: Settings, folder: Path) -> str:
    """A comment marks a derived value, so that other readers of the file see nothing but settings."""
    values = saved_values(config)
    # A derived list stands on one line, where JSON's form is TOML's, so that an edit anywhere in it shows.
    lists = {name: values.pop(name) for name in sorted(config.derived) if isinstance(values.get(name), list)}
    try:
        text = tomli_w.dumps({"format_version": FORMAT_VERSION, **values})
    except TypeError as error:
        raise InputError(f"A setting can't be saved as TOML, which has no null ({error}).") from error
    text = "".join(f"{name} = {json.dumps(items, ensure_ascii=False)}\n" for name, items in lists.items()) + text
    derived = "|".join(config.derived)
    head = f"# Written in {json.dumps(str(absolute(folder)))}. Files may move with that folder.\n{HEADER}"
    return head + re.sub(rf"^({derived}) = (.*)", r"\1 = \2  # derived: \2", text, flags=re.MULTILINE)


def refuse_missing_objects(values: Mapping[str, Any], objects: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if PYTHON_OBJECT in (value if isinstance(value, list) else [value]) and name not in objects:
            raise InputError(f"That run's {name} was a Python object, which is not saved. Pass {name} again.")
