"""Upgrades what earlier releases stored, as it is loaded."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any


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
