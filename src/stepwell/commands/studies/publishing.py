"""A run's result without the paths and URLs of the machine that it ran on."""

import re
from pathlib import Path
from typing import Any

from stepwell.core import Summary
from stepwell.core.atomic import exists
from stepwell.data.sources import hub_name, source_name
from stepwell.methods.config import RULES
from stepwell.reports.study_results import RunResult


def publishable(run: RunResult, folder: Path) -> RunResult:
    """`folder` holds the study's file."""
    curve = []
    for point in run.curve:
        names = [source_name(name) for name in point.datasets]
        names = [name if names.count(name) == 1 else f"{name}#{place}" for place, name in enumerate(names, 1)]
        curve.append(point.model_copy(update={"datasets": dict(zip(names, point.datasets.values(), strict=True))}))
    parts = {name: _without_places(getattr(run, name), folder) for name in ("settings", "derived", "summary")}
    protocol = {part: _without_places(values, folder) for part, values in run.protocol.items()}
    return run.model_copy(update={**parts, "protocol": protocol, "curve": curve})


def _without_places(values: Summary, folder: Path) -> Summary:
    def short(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [short(name, item) for item in value]
        if not (isinstance(value, str) and name in RULES and (find := RULES[name].path) and (path := find(value))):
            return value
        if hub_name(path) and not exists(folder / path):
            return value
        return value.replace(path, re.split(r"[/\\]", path.rstrip("/\\"))[-1], 1)

    return {name: short(name, value) for name, value in values.items() if not name.endswith("_url")}
