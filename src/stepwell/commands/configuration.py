"""Merges a run's settings from its folder, a file and the flags."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepwell.commands.paths import has_moved, relocated, saved_config, with_absolute_paths
from stepwell.commands.train_settings import FLAGS, RULES, with_method
from stepwell.commands.trained import Trained
from stepwell.core import InputError
from stepwell.core.given import Derive, Given, ModelFacts
from stepwell.core.settings import flag, validated
from stepwell.loop import Method
from stepwell.methods.registry import part_names
from stepwell.runs.config import Config, read_config, refuse_missing_objects
from stepwell.runs.folder import RunFolder
from stepwell.runs.history import History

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

    def fit(self, given: Given, facts: ModelFacts) -> Given:
        """In an unmarked file, a value counts as derived if this model would have led to it."""
        old, values = with_method(self.unmarked)[0].fitted(facts), dict(given.values)
        for name in old.values.keys() - self.stated:
            if (derive := old.deriver(name)) and derive(old) == old[name]:
                values.pop(name, None)
        return replace(given, values=values).fitted(facts)


def read_request(flags: Mapping[str, Any], path: str | os.PathLike[str] | None) -> Request:
    config = Config({}, frozenset()) if path is None else read_config(file := Path(path).expanduser())
    if path is not None and config.origin and file == RunFolder(file.parent).config:
        config = relocated(config, file.parent)
    for name in config.values.keys() - RULES.keys():
        validated(FLAGS, {name: None}, origin=str(path))
    values = config.chosen | dict(flags)
    if not values.get("out"):
        raise InputError("Give a folder for the run with --out.")
    if not config.values.keys() >= OF_A_RUN:
        return Request(values, set(values))
    return Request(values, set(flags), {} if config.derived else config.values)


def run_settings(request: Request, objects: Mapping[str, Any], folder: RunFolder) -> tuple[Given, Method]:
    """A resumed run keeps what it derived at its start, except from the hardware."""
    saved = _with_former_rules(saved_config(folder)) if folder.holds_run else Config({}, frozenset())
    values = with_absolute_paths(Given.of(FLAGS, saved.chosen | request.values).values)
    begun = str(saved.values.get("method", ""))
    if "auto" in part_names(asked := values.get("method", "")) and begun.startswith(f"{asked}+"):
        values["method"] = begun
    refuse_missing_objects(values, objects)
    given, method = with_method(values, objects.get("method"))
    original = Given.of(FLAGS, saved.values).values
    for name in sorted(request.values.keys() & given.values) if saved.values else ():
        old = original.get(name, FLAGS.model_fields[name].default)
        new, checked = given[name], name == "model" and knows_base_model(folder)
        if RULES[name].varies == "never" and old != new and not (checked or has_moved(name, old, new)):
            raise InputError(f"This run has {flag(name)} {old!r}, and can't resume with {new!r}. Leave the flag out.")
    if given["model"] is None or not (given["data"] or given["targets"] or method.source or "method" in objects):
        raise InputError(f"A new run needs --model and --data. There is no run to resume in {folder.path}.")
    kept = {name: _constant(original[name]) for name in saved.derived if RULES[name].varies != "freely"}
    return replace(given, defaults={**given.defaults, **kept}), method


def _with_former_rules(saved: Config) -> Config:
    """A run goes on under the rules that it began with."""
    former = {name: own.formerly for name, own in RULES.items() if own.formerly is not None}
    return replace(saved, values=former | saved.values, derived=saved.derived | (former.keys() - saved.values.keys()))


def _constant(value: Any) -> Derive:
    return lambda _: value


def knows_base_model(folder: RunFolder) -> bool:
    """Then --model may name the same weights in another place."""
    return bool(folder.last_record().get("base_model"))


def taking_over(given: Given, objects: Mapping[str, Any], folder: RunFolder) -> tuple[Given, History]:
    """A new run takes its task from the run that made its model. A resumed one has its own record of that."""
    if folder.holds_run and (history := History.read(folder, earlier_only=True)):
        return given, history
    trained = Trained.of(objects.get("model", given["model"]), objects.get("tokenizer", given["tokenizer"]))
    if folder.holds_run and folder.last_record():
        return given, replace(trained.history(), form=None)
    trained.warn_of_lost_code(given.values)
    return replace(given, inherited=trained.graded_defaults(given.values)), trained.history()
