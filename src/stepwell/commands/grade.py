"""`stepwell.grade` and `stepwell grade`: verdicts on responses that already exist."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from stepwell.commands.objects import separate
from stepwell.commands.reward import build_reward
from stepwell.core import Group, InputError, Reward, Rollout, Task, Verdict, log
from stepwell.core.reward import scored
from stepwell.core.settings import setting, suggestion, validated
from stepwell.core.terminal import show_messages
from stepwell.data.answers import scalar_text
from stepwell.data.columns import find, has_column
from stepwell.data.reading import Reading, Skipped, read_sources
from stepwell.data.report import RowProblem
from stepwell.data.settings import DataSettings
from stepwell.grading.settings import RewardSettings
from stepwell.rewards.combined import CombinedReward, Presumed, is_binary

BATCH = 256


class GradeSettings(DataSettings, RewardSettings):
    topic = "Rewards"
    outlasts_judge = True
    response_column: str = setting("response", "Column to grade, such as the reference solution.")


def grade(data: Any, **settings: Any) -> list[dict[str, Any]]:
    """Grades each row's response. The keywords are the flags of `stepwell grade`, and so are the results' keys."""
    show_messages()
    return list(grade_rows(data, settings))


def grade_rows(data: Any, given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    values, objects = separate(given)
    settings = validated(GradeSettings, values)
    readings = read_sources(data, settings, split="test", keep_columns=True)
    for reading in readings:
        _require_column(reading, settings.response_column)
        for warning in reading.report.warnings():
            log.warning("%s", warning)
    entries = [entry for reading in readings for entry in reading.entries]
    with closing(build_reward(settings, objects)) as reward:
        for start in range(0, len(entries), BATCH):
            batch = entries[start : start + BATCH]
            for entry, verdict in zip(batch, _verdicts(batch, settings.response_column, reward), strict=True):
                line = {"id": entry.id, "correct": verdict.correct, "score": verdict.score, "reason": verdict.reason}
                yield (
                    line
                    | {"well_formed": verdict.well_formed}
                    | ({"tests": list(verdict.tests)} if verdict.tests else {})
                )


def _require_column(reading: Reading, column: str) -> None:
    rows = [task.columns or {} for task in reading.tasks]
    if not any(has_column(row, (column,)) for row in rows):
        names = [str(name) for name in rows[0]]
        raise InputError(
            f"{reading.report.source} has no column {column!r} to grade, only: {', '.join(names)}."
            f"{suggestion(column, names)} Name it with --response-column."
        )


def _verdicts(entries: Sequence[Task | Skipped], column: str, reward: Reward) -> list[Verdict]:
    plans = [_group(entry, column) for entry in entries]
    groups = [plan for plan in plans if isinstance(plan, Group)]
    groups = scored(reward, groups) if groups else []
    if isinstance(reward, CombinedReward) and not is_binary([score for group in groups for score in group.rewards]):
        groups = [reward.measured([g])[0] if isinstance(g.verdicts[0], Presumed) else g for g in groups]
    verdicts = (group.verdicts for group in groups)
    return [next(verdicts)[0] if isinstance(plan, Group) else plan for plan in plans]


def _group(entry: Task | Skipped, column: str) -> Group | Verdict:
    if isinstance(entry, Skipped):
        return Verdict.unscorable(f"row skipped: {entry.reason}")
    row = entry.columns or {}
    if not has_column(row, (column,)):
        return Verdict.unscorable(f"the row has no {column!r}")
    value = find(row, (column,))[1]
    if isinstance(value, list) and isinstance(value[-1], dict):
        value = value[-1].get("content")
    try:
        text = value if isinstance(value, str) else "" if value is None else scalar_text(value)
    except RowProblem as problem:
        return Verdict.unscorable(f"the response can't be read: {problem}")
    return Group(task=entry, rollouts=(Rollout(text=text),))
