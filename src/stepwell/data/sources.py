"""Where rows come from: files, the Hub, generators, or the user's own objects."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from stepwell.core import InputError, describe
from stepwell.core.atomic import exists
from stepwell.core.records import Task
from stepwell.core.settings import validated
from stepwell.data.arithmetic import arithmetic_rows
from stepwell.data.arrow import numbered, object_rows
from stepwell.data.files import SUFFIXES, file_rows
from stepwell.data.folders import problem_rows
from stepwell.data.games import SEEDS, seed_rows
from stepwell.data.gym import gym_tasks
from stepwell.data.nesting import BFCL_ANSWERS, with_bfcl_answers
from stepwell.data.report import Report, Rows
from stepwell.data.settings import DataSettings

GYM_PREFIXES = ("gym:", "reasoning-gym:", "reasoning_gym:")
GENERATORS: dict[str, Callable[..., Iterator[Any]]] = {"builtin:arithmetic": arithmetic_rows, SEEDS: seed_rows}
SAVED_MARKS = ("state.json", "dataset_dict.json")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Source:
    rows: Rows
    settings: DataSettings
    report: Report


def each_source(data: Any) -> list[Any]:
    """A list of names or data sets is several sources. A list of rows is one."""
    is_rows = isinstance(data, list | tuple) and data and all(isinstance(item, Mapping | Task) for item in data)
    return list(data) if isinstance(data, list | tuple) and data and not is_rows else [data]


def split_options(spec: str) -> tuple[str, dict[str, str]]:
    name, _, query = spec.rpartition("?")
    if not name or "=" not in query or exists(spec):
        return spec, {}
    return name, dict(parse_qsl(query))


def open_source(spec: Any, settings: DataSettings, default_split: str) -> Source:
    if not isinstance(spec, str | os.PathLike):
        report = Report(f"<{type(spec).__name__}>", "Python")
        return Source(_python_rows(spec, default_split, report), settings, report)
    name, options = split_options(os.fspath(spec))
    split = options.pop("split", None)
    report = Report(name)
    if name.startswith(("builtin:", *GYM_PREFIXES)):
        report.format = "generator"
        settings = validated(DataSettings, {"limit": options.pop("limit", settings.limit)}, origin=os.fspath(spec))
        return Source(_generated_rows(name, split or default_split, options), settings, report)

    config = options.pop("config", None)
    inherited = {field: getattr(settings, field) for field in DataSettings.model_fields}
    overrides = {key.replace("-", "_"): value for key, value in options.items()}
    if "database" in overrides:
        raise InputError(f"{spec}: one source can't have a database of its own. Pass --database.")
    settings = validated(DataSettings, inherited | overrides, origin=os.fspath(spec))
    path = Path(name).expanduser()
    if any(exists(path / mark) for mark in SAVED_MARKS):
        report.format = "saved data set"
        rows = _saved_rows(path, split, default_split, report)
    elif os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on long names.
        report.format = "folder of problems"
        rows = problem_rows(path, settings, name)
    elif exists(path):
        truths = path.parent / BFCL_ANSWERS / path.name
        answers = file_rows(truths, settings, None, Report(str(truths))) if exists(truths) else iter(())
        rows = with_bfcl_answers(file_rows(path, settings, split, report), answers)
    elif name.startswith("hf:") or _is_hub_name(name):
        report.format = "Hub data set"
        rows = _hub_rows(name.removeprefix("hf:"), config, split, default_split, report)
    else:
        raise InputError(
            f"No such file: {name[:300]}. Give a file, a Hub name like openai/gsm8k, or builtin:arithmetic."
        )
    return Source(rows, settings, report)


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not name.lower().endswith(SUFFIXES) and not exists(name)


def _saved_rows(folder: Path, split: str | None, default_split: str, report: Report) -> Rows:
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder)).with_format(None)
    except Exception as error:  # The library raises its own errors, Arrow's and those of its JSON files.
        raise InputError(
            f"{report.source} is not a whole saved data set ({describe(error)}). Copy it again."
        ) from error
    if isinstance(saved, Mapping):
        saved = _pick_split(saved, split or (default_split if len(saved) != 1 else next(iter(saved))), report.source)
    return object_rows(saved, report)


def _python_rows(data: Any, default_split: str, report: Report) -> Rows:
    if isinstance(data, Mapping):
        data = _pick_split(data, default_split, "This mapping")
    if hasattr(data, "itertuples"):
        data = data.to_dict("records")
    if not isinstance(data, Iterable):
        raise InputError(f"Can't read tasks from a {type(data).__name__}. Give a path, a list of rows or a Dataset.")
    return object_rows(data, report)


def _pick_split(splits: Mapping[str, Any], wanted: str, owner: str) -> Any:
    if wanted not in splits:
        raise InputError(f"{owner} has no split {wanted!r}, only {', '.join(map(str, splits))}. Name the one to read.")
    return splits[wanted]


def _hub_rows(name: str, config: str | None, split: str | None, default_split: str, report: Report) -> Rows:
    import datasets

    try:
        loaded = datasets.load_dataset(name, config, split=split)
    except Exception as error:  # The library raises its own, the Hub client's and the network's errors.
        raise InputError(
            f"{name} is not a file, and loading it from the Hugging Face Hub failed ({describe(error)}). "
            f"Check the name, and choose a part with '{name}?config=NAME&split=NAME'."
        ) from error
    if split is None:
        loaded = next(iter(loaded.values())) if len(loaded) == 1 else _pick_split(loaded, default_split, name)
    yield from object_rows(loaded, report)


def _generated_rows(name: str, split: str, texts: dict[str, str]) -> Rows:
    options = {key: _option_value(text) for key, text in texts.items()}
    for key in ("size", "seed"):
        if not isinstance(options.get(key, 0), int):
            raise InputError(f"{name}: {key} must be a whole number, not {texts[key]!r}.")
    if name.startswith(GYM_PREFIXES):
        return numbered(gym_tasks(name.partition(":")[2], split, options))
    if name not in GENERATORS:
        raise InputError(f"Unknown generator {name!r}. The built-in ones are {' and '.join(GENERATORS)}.")
    for key in options.keys() - {"size", "seed"}:
        raise InputError(f"{name} has no option {key!r}. It takes size, seed, split and limit.")
    return numbered(GENERATORS[name](split, **options))


def _option_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def hub_name(spec: str) -> str | None:
    """Of a model or data set in a run's settings, where files have whole paths."""
    name = spec.partition("?")[0].removeprefix("hf:")
    return name if _is_hub_name(name) else None


def source_name(spec: str) -> str:
    """Short, for a table: a file goes without its folders."""
    name, _, options = spec.partition("?")
    return spec if not Path(name).is_absolute() else Path(name).name + "?" * bool(options) + options
