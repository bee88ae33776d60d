"""reasoning-gym's generators. A range, as in max_terms=2..8, makes a knob into levels."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from stepwell.core import InputError, Task, derive_seed, describe
from stepwell.core.records import GymItem
from stepwell.core.settings import suggestion
from stepwell.data.arithmetic import MAX_SIZE, SPLITS

MOST_LEVELS = 100
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})")


def gym_tasks(name: str, split: str, options: Mapping[str, Any]) -> Iterator[Task]:
    """The levels take turns, so that any part of the tasks has them all."""
    try:
        from reasoning_gym.factory import DATASETS
    except ImportError as error:
        raise InputError('gym: sources need reasoning-gym. In the checkout, run: pip install ".[gym]"') from error
    if name not in DATASETS:
        raise InputError(f"reasoning-gym has no generator {name!r}.{suggestion(name, DATASETS)}")
    size = options.get("size", SPLITS.get(split, 200))
    if not 1 <= size <= MAX_SIZE:
        raise InputError(f"gym:{name} makes 1 to {MAX_SIZE:,} questions, not {size}.")
    levels = []
    for level, knobs in _levels(name, options):
        # It seeds item i with seed + i, so nearby seeds would share items between the splits.
        seed = derive_seed(split, options.get("seed", 0), *([] if level is None else [level])) % 2**31
        levels.append((level, json.dumps({"size": size, **knobs, "seed": seed})))
    for number in range(size):
        index, place = divmod(number, len(levels))
        level, config = levels[place]
        yield _task(str(number + 1), GymItem(name, config, index), level)


def _levels(name: str, options: Mapping[str, Any]) -> list[tuple[int | None, dict[str, Any]]]:
    """A level has the value of the first range. Several ranges rise together."""
    found = {key: _RANGE.fullmatch(str(value)) for key, value in options.items()}
    ranges = {key: range(int(ends[1]), int(ends[2]) + 1) for key, ends in found.items() if ends}
    if not ranges:
        return [(None, dict(options))]
    if len(lengths := set(map(len, ranges.values()))) > 1 or not 1 <= min(lengths) <= MOST_LEVELS:
        raise InputError(f"gym:{name}: ranges must rise, as in 2..8, and be of one length, of at most {MOST_LEVELS}.")
    rows = zip(*ranges.values(), strict=True)
    return [(values[0], {**options, **dict(zip(ranges, values, strict=True))}) for values in rows]


def fresh(task: Task, number: int) -> Task:
    """Another problem of the task's generator and level, beyond those that were read."""
    assert task.gym_item
    return _task(f"{task.id}+{number}", replace(task.gym_item, index=MAX_SIZE + number), task.level)


def _task(identifier: str, item: GymItem, level: int | None) -> Task:
    from stepwell.grading.gym_scorer import dataset_of  # Late, since it imports reasoning-gym.

    try:
        entry = dataset_of(item.name, item.config_json)[item.index]
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"gym:{item.name} refused its options ({describe(error)}).") from error
    return Task(
        id=identifier,
        question=entry["question"].strip(),
        answer=None if entry["answer"] is None else str(entry["answer"]),
        kind="gym",
        gym_item=item,
        columns=entry,
        level=level,
    )
