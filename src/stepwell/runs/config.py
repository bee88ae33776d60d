"""Settings in TOML files, and the run folder's format version."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from stepwell.core.errors import InputError, describe
from stepwell.core.settings import Settings

FORMAT_VERSION = 1
PYTHON_OBJECT = "<python object>"
"""Stands in a saved setting for something that was passed from Python."""


def check_version(version: object, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version!r}; this Stepwell reads {FORMAT_VERSION}. Upgrade Stepwell."
        )


def read_config(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML ({describe(error)}).") from error
    check_version(values.pop("format_version", FORMAT_VERSION), path)
    return {name.replace("-", "_"): value for name, value in values.items()}


def config_text(settings: Settings) -> str:
    try:
        return tomli_w.dumps({"format_version": FORMAT_VERSION, **settings.model_dump(exclude_none=True)})
    except TypeError as error:
        raise InputError(f"A setting can't be saved as TOML, which has no null ({error}).") from error


def refuse_missing_objects(values: Mapping[str, Any], objects: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if value in (PYTHON_OBJECT, [PYTHON_OBJECT]) and name not in objects:
            raise InputError(f"That run's {name} was a Python object, which is not saved. Pass {name} again.")
