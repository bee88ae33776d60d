"""Separates the user's own Python objects from the settings that can be saved."""

import os
from collections.abc import Mapping
from typing import Any

from stepwell.engine.settings import LoadingSettings
from stepwell.grading.settings import REFERENCE
from stepwell.runs.config import PYTHON_OBJECT
from stepwell.runs.folder import model_source

SINGLE = ("model", "tokenizer", "method", "measure", "environment")
SEVERAL = ("data", "eval", "targets", "reward", "tool")


def _is_name(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def separate(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the settings, with a placeholder for each object, and the objects. None means "not given"."""
    values = {name: value for name, value in given.items() if value is not None}
    if "tools" in values:  # The flag is repeated, but the keyword takes a list.
        values["tool"] = values.pop("tools")
    objects = {}
    for name in (*SINGLE, *SEVERAL):
        value = values.get(name, "")
        if not (_is_name(value) or (name in SEVERAL and isinstance(value, list | tuple) and all(map(_is_name, value)))):
            objects[name], values[name] = value, PYTHON_OBJECT
    if isinstance(objects.get("reward"), list | tuple) and REFERENCE in objects["reward"]:
        values["reward"] = [PYTHON_OBJECT, REFERENCE]  # The prompt depends on that.
    return values, objects


def model_and_tokenizer(config: LoadingSettings, objects: Mapping[str, Any]) -> tuple[Any, Any]:
    return model_source(objects.get("model", config.model)), objects.get("tokenizer", config.tokenizer)
