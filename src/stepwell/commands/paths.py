"""The files that a run's settings name: from any working directory, and after a move."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from stepwell.core import InputError, log
from stepwell.core.atomic import absolute, exists
from stepwell.core.settings import flag
from stepwell.methods.config import RULES
from stepwell.runs.config import ConfigFile, read_config
from stepwell.runs.folder import RunFolder, model_source


def _mapped(values: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    def one(name: str, spec: Any) -> Any:
        if name not in RULES or not (find := RULES[name].path) or values.get(f"{name.removesuffix('_model')}_url"):
            return spec
        if isinstance(spec, list):
            return [one(name, item) for item in spec]
        return spec.replace(path, change(path), 1) if isinstance(spec, str) and (path := find(spec)) else spec

    return {name: one(name, value) for name, value in values.items()}


def with_absolute_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as a run saves them."""
    saved = _mapped(values, lambda path: str(whole) if exists(whole := absolute(path)) else path)
    for name, value in saved.items():
        try:
            json.dumps(value, ensure_ascii=False, default=str).encode()
        except UnicodeEncodeError:
            raise InputError(
                f"{flag(name)} {value!r} is not UTF-8, so a run's config.toml can't hold it. Rename or retype it."
            ) from None
    return saved


def with_paths_from(folder: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """The working directory plays no part. What names no file may be a name on the Hub."""

    def beside(path: str) -> str:
        whole = absolute(folder / os.path.expanduser(path))  # noqa: PTH111 - Path's method raises on odd names.
        return str(whole) if exists(whole) or exists(path) else path

    return _mapped(values, beside)


def relocated(config: ConfigFile, folder: Path) -> ConfigFile:
    """A file that lies beside the run as it once did is the one meant, even if the original is still there."""
    here, origin = absolute(folder), config.origin or str(config.values.get("out", ""))

    @cache
    def moved(path: str) -> str:
        old = Path(path)
        if not old.is_absolute() or Path(origin) == here:
            return path
        if Path(origin).is_absolute():
            places = [absolute(here / os.path.relpath(old, origin))]
        else:  # Only the run's place within the project is known, and not where the project was.
            roots = [] if exists(old) else here.parents[max(0, len(Path(origin).parts) - 1) :][:1]
            places = [root.joinpath(*old.parts[start:]) for root in roots for start in range(1, len(old.parts))]
        if (found := next(filter(exists, places), old)) == old:
            return path
        log.info("%s is now %s.", old, found)
        return str(found)

    return replace(config, values=_mapped(config.values, moved))


def saved_config(run: RunFolder) -> ConfigFile:
    return relocated(read_config(run.config), run.path)


def starting_model(run: RunFolder, model: str) -> str:
    """Where a run loads its --model from. If that is another run's result, this one keeps it."""
    from stepwell.runs.start import hold_start, kept_start

    kept = kept_start(run)
    if kept and (not run.holds_run or saved_config(run).values.get("model") == model):
        return kept
    source: str = model_source(model)
    hold_start(run, source)
    return source


def has_moved(name: str, old: Any, new: Any) -> bool:
    """Whether a flag only says where files went that are gone from their old places."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return all(one == other or has_moved(name, one, other) for one, other in zip(old, new, strict=True))
    if not ((find := RULES[name].path) and isinstance(old, str) and isinstance(new, str)):
        return False
    return Path(find(old)).is_absolute() and not exists(find(old)) and old.replace(find(old), find(new), 1) == new
