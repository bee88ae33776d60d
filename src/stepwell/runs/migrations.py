"""Upgrades what earlier releases stored, as it is loaded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any

from stepwell.core import Row, State, Summary, Task
from stepwell.rewards.guessing import can_be_copied
from stepwell.runs.config import ConfigFile

OLDEST_KEYS = {
    *("format_version", "data_fingerprint", "step", "side_steps", "cost"),
    *("before", "before_shares", "health", "log_sizes"),
}
EARLIER_VALUES: dict[str, dict[str, Any]] = {
    "min_votes": {"check_working": False, "mending": False},
    "solver_steps": {"variants": "written", "check_variants": False},
}
"""What runs did before there were these settings. Each set goes with a setting that only its method's runs have."""


class Rules(IntEnum):
    """How a run read and split its data. It resumes by the same rules, or it would be another run."""

    WITHOUT_LABELS = 1
    """Labels are read as math, and references that can't be graded are kept."""
    EXACT_SPLITS = 2
    """Only exact copies are kept out of training, and only validation guards the result."""
    CURRENT = 3


def labels_as_math(tasks: Sequence[Task]) -> list[Task]:
    return [replace(task, kind="math", labels=()) if task.kind == "label" else task for task in tasks]


def without_copyable(tasks: Sequence[Task]) -> list[Task]:
    """The default method of format 1 left out tasks whose answer is a number in the question, up to a quarter."""
    kept = [task for task in tasks if not can_be_copied(task)]
    return kept if 4 * len(kept) >= 3 * len(tasks) else list(tasks)


def has_checksums(record: Mapping[str, Any]) -> bool:
    """The oldest checkpoints have none. A newer one can't pass for those by losing a letter."""
    return bool(record.keys() - OLDEST_KEYS)


def upgraded_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Of a checkpoint."""
    upgraded = dict(record)
    oldest = upgraded.pop("first_rules", True)
    upgraded.setdefault("rules", Rules.WITHOUT_LABELS if oldest else Rules.EXACT_SPLITS)
    return upgraded


def rules_of(record: Mapping[str, Any]) -> Rules:
    """A run without a checkpoint has no record, and begins afresh."""
    return Rules(record.get("rules", Rules.CURRENT))


def same_data(stored: Sequence[str | None], fingerprints: Callable[..., tuple[str, str]]) -> bool:
    """The oldest checkpoints have only the first fingerprint, and their release found answers in fewer columns."""
    if stored[1] is not None:
        return tuple(stored) == fingerprints()
    return stored[0] in (fingerprints()[0], fingerprints(lambda task: replace(task, answer=None))[0])


def upgraded_config(saved: ConfigFile) -> ConfigFile:
    """Of a run that goes on. Where it began before there was a setting, it keeps to what it did then."""
    then = {
        name: value
        for beside, values in EARLIER_VALUES.items()
        if beside in saved.values
        for name, value in values.items()
    }
    missing = {name: value for name, value in then.items() if name not in saved.values}
    return replace(saved, values=saved.values | missing, derived=saved.derived | missing.keys())


def upgraded_state(state: State) -> State:
    """Of a checkpoint."""
    upgraded = {"extra": {}, "ahead": [], **state}
    if hints := upgraded.pop("collector", None):
        upgraded["hints"] = hints
    if "validation" in state:
        steps = state["validation"]["counts"][0]
        upgraded["validation"] = {"trained": [], "sampled_steps": steps} | state["validation"]
    if guard := state.get("guard"):
        checks = [check | {"kept": check.get("kept", not check["symptoms"])} for check in guard["checks"]]
        upgraded["guard"] = {"average": {}} | guard | {"checks": checks}
    return upgraded


def upgraded_metrics(lines: Iterable[Row]) -> list[Row]:
    """Older runs give only each step's total of tokens."""
    return [
        {"response_tokens": line["generated_tokens"] / line["rollouts"], **line} if line["rollouts"] else line
        for line in lines
    ]


def upgraded_summary(summary: Summary, record: Mapping[str, Any], metrics: Sequence[Row] = ()) -> Summary:
    """For reports. What an older summary lacks comes from the run's last checkpoint and its metrics."""
    fingerprint = record.get("data_fingerprint")
    known: Summary = {"objects": {}, "fingerprints": [fingerprint] if fingerprint else []}
    if metrics:
        known["updates"] = sum(line.get("updates", 1) for line in metrics)
    return known | summary


def trained_by_logs(method: str, rollouts: Iterable[Row], data: Sequence[Task]) -> list[Task]:
    """For a run that kept no history. Its data shows more of each question than its logs do."""
    sampled = {row["question"] for row in rollouts}
    imitated = "hints" in method  # The logs don't say which solutions it took.
    return [task for task in data if task.question in sampled or (imitated and task.solution)]
