"""Upgrades what earlier releases stored, as it is loaded."""

from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any

from stepwell.core import State
from stepwell.runs.config import ConfigFile


class Rules(IntEnum):
    """How a run read and split its data. It resumes by the same rules, or it would be another run."""

    WITHOUT_LABELS = 1
    """Labels are read as math, and references that can't be graded are kept."""
    EXACT_SPLITS = 2
    """Only exact copies are kept out of training, and only validation guards the result."""
    CURRENT = 3


def upgraded_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Of a checkpoint."""
    upgraded = dict(record)
    oldest = upgraded.pop("first_rules", True)
    upgraded.setdefault("rules", Rules.WITHOUT_LABELS if oldest else Rules.EXACT_SPLITS)
    return upgraded


def rules_of(record: Mapping[str, Any]) -> Rules:
    """A run without a checkpoint has no record, and begins afresh."""
    return Rules(upgraded_record(record)["rules"]) if record else Rules.CURRENT


def upgraded_config(saved: ConfigFile) -> ConfigFile:
    """Of a run that goes on. Where it began before there was a setting, it keeps to what it did then."""
    if "check_working" in saved.values or "min_votes" not in saved.values:
        return saved
    return replace(saved, values=saved.values | {"check_working": False}, derived=saved.derived | {"check_working"})


def upgraded_state(state: State) -> State:
    """Of a checkpoint."""
    upgraded = {"extra": {}, "ahead": [], **state}
    if hints := upgraded.pop("collector", None):
        upgraded["hints"] = {"first": 0} | hints
    if "validation" in state:
        upgraded["validation"] = {"trained": []} | state["validation"]
    if guard := state.get("guard"):
        checks = [check | {"kept": check.get("kept", not check["symptoms"])} for check in guard["checks"]]
        upgraded["guard"] = {"average": {}} | guard | {"checks": checks}
    return upgraded
