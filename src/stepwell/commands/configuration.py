"""Merges a run's settings from its folder, a file and the flags."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepwell.commands.paths import has_moved, relocated, saved_config, with_absolute_paths
from stepwell.commands.trained import Trained
from stepwell.core import InputError, ModelFacts
from stepwell.core.settings import flag, validated
from stepwell.loop import RunConfig
from stepwell.methods.config import RULES, TrainConfig, idle_settings, train_config
from stepwell.methods.registry import find_method, part_names
from stepwell.runs.config import ConfigFile, read_config, refuse_missing_objects
from stepwell.runs.folder import RunFolder
from stepwell.runs.history import History
from stepwell.runs.migrations import upgraded_config

OF_A_RUN = {"out", "device", "micro_batch_tokens", "eval_max_new_tokens", "max_prompt_tokens"}
"""Only a run's own file has all of these."""


@dataclass(frozen=True)
class Request:
    values: dict[str, Any]
    """The flags over the file, less what another run derived."""
    stated: set[str]
    """The names that somebody chose, unlike those that a run's file merely lists."""
    unmarked: dict[str, Any] = field(default_factory=dict)
    """A run's file, if it doesn't mark what was derived."""

    def derived_in_file(self, model: ModelFacts) -> set[str]:
        """In an unmarked file, a value counts as derived if this model would have led to it."""
        old = train_config(self.unmarked)
        method = find_method(old.method)

        def derived(name: str) -> Any:
            # The file's limit on prompts may leave no room for the length that is derived.
            return getattr(method.resolved(old.without([name, "max_prompt_tokens"]), model), name)

        names = (name for name in self.unmarked.keys() - self.stated if RULES[name].derived)
        return {name for name in names if derived(name) == getattr(old, name)}


def read_request(flags: Mapping[str, Any], path: str | os.PathLike[str] | None) -> Request:
    config = ConfigFile({}, frozenset()) if path is None else read_config(file := Path(path).expanduser())
    if path is not None and config.origin and file == RunFolder(file.parent).config:
        config = relocated(config, file.parent)
    for name in config.values.keys() - RULES.keys():
        validated(TrainConfig, {name: None}, origin=str(path))
    values = config.chosen | dict(flags)
    if not values.get("out"):
        raise InputError("Give a folder for the run with --out.")
    if not config.values.keys() >= OF_A_RUN:
        return Request(values, set(values))
    return Request(values, set(flags), {} if config.derived else config.values)


def run_config(request: Request, objects: Mapping[str, Any], folder: RunFolder) -> RunConfig:
    """A resumed run keeps what it derived at its start, except from the hardware."""
    saved = upgraded_config(saved_config(folder)) if folder.holds_run else ConfigFile({}, frozenset())
    values = with_absolute_paths(validated(TrainConfig, saved.chosen | request.values).stated)
    begun = str(saved.values.get("method", ""))
    if "auto" in part_names(asked := values.get("method", "")) and begun.startswith(f"{asked}+"):
        values["method"] = begun
    refuse_missing_objects(values, objects)
    config = validated(TrainConfig, values)
    method = find_method(config.method, objects.get("method"))
    if saved.values:
        _check_unchanged(
            validated(TrainConfig, saved.values), config, request.values.keys() - idle_settings(method), folder
        )
    has_problems = config.data or config.targets or config.environment
    if config.model is None or not (has_problems or method.source or "method" in objects):
        raise InputError(f"A new run needs --model and --data. There is no run to resume in {folder.path}.")
    kept = {name: saved.values[name] for name in saved.derived if RULES[name].varies != "freely"}
    return train_config(values, kept)


def _check_unchanged(then: RunConfig, now: RunConfig, names: set[str], folder: RunFolder) -> None:
    if folder.last_record().get("base_model"):  # The weights themselves are checked, so they may lie elsewhere.
        names = names - {"model"}
    for name in sorted(names):
        old, new = getattr(then, name), getattr(now, name)
        if RULES[name].varies == "never" and old != new and not has_moved(name, old, new):
            raise InputError(f"This run has {flag(name)} {old!r}, and can't resume with {new!r}. Leave the flag out.")


def taking_over(config: RunConfig, objects: Mapping[str, Any], folder: RunFolder) -> tuple[RunConfig, History]:
    """A new run takes its task from the run that made its model. A resumed one has its own record of that."""
    if folder.holds_run and (history := History.read(folder, earlier_only=True)):
        return config, history
    trained = Trained.of(objects.get("model", config.model), objects.get("tokenizer", config.tokenizer))
    if folder.holds_run and folder.last_record():
        return config, replace(trained.history(), form=None)
    trained.warn_of_lost_code(config.stated)
    return trained.passed_on(config), trained.history()
