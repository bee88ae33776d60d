"""`stepwell.compare` and `stepwell compare`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepwell.core import InputError, Summary
from stepwell.data.sources import source_name
from stepwell.methods.config import RULES, idle_settings, train_config
from stepwell.methods.registry import find_method
from stepwell.reports.arms import read_entry
from stepwell.reports.comparison import comparison
from stepwell.reports.study_results import study_entries
from stepwell.runs.config import PYTHON_OBJECT, read_config, saved_values
from stepwell.runs.folder import RunFolder
from stepwell.runs.migrations import upgraded_summary


def compare(
    runs: Sequence[str | os.PathLike[str]],
    *,
    target: float | None = None,
    across_prompts: bool = False,
    baseline: str | None = None,
) -> dict[str, Any]:
    """Compares run folders, or files from `evaluate(out=...)`, with the first. Seeds of one setup are grouped.

    A study's folder or results file stands for its finished runs. `baseline` names an arm to put first.
    `target` is the accuracy whose cost is reported. By default it is the first arm's final one.
    """
    if isinstance(runs, str | os.PathLike) or not runs:
        raise InputError("Give a list of runs to compare.")
    entries = [entry for run in map(Path, runs) for entry in study_entries(run) or [read_entry(run, _essence)]]
    trained = [(e.settings, _summary(RunFolder(e.path))["fingerprints"]) for e in entries if e.settings and not e.arm]
    # Data counts by its content, as far as every run has a record of that.
    known = min((len(prints) for _, prints in trained), default=0)
    names: dict[str, str] = {}
    for settings, prints in trained if known else ():
        content, name = str(prints[:known]), ",".join(map(source_name, settings["data"] + settings.pop("targets")))
        settings["data"] = names.setdefault(content, f"{name}#{len(names) + 1}" if name in names.values() else name)
    return comparison(entries, target, across_prompts=across_prompts, baseline=baseline)


def _essence(run: RunFolder) -> dict[str, Any]:
    config = train_config(run.saved_settings())
    method = find_method(config.method)
    names = {name for name in RULES if RULES[name].varies != "freely"} - idle_settings(method) | {"data", "targets"}
    known = saved_values(config.without(["prompt_date"]))
    if config.race:  # Seeds of one arm may measure different things.
        derived = read_config(run.config).derived
        known = {name: value for name, value in known.items() if name not in derived}
    values = {name: known.get(name) for name in RULES if name in names}
    objects = _summary(run)["objects"]
    return values | {name: own for name, own in objects.items() if PYTHON_OBJECT in (values[name] or ())}


def _summary(run: RunFolder) -> Summary:
    return upgraded_summary(run.saved_summary() or {}, run.last_record())
