"""The reward that the settings ask for, and the tasks that it can score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from stepwell.core import InputError, Reward, Task, log
from stepwell.core.user_code import load_object, object_name
from stepwell.grading.judge import NEEDS_JUDGE
from stepwell.grading.settings import REFERENCE, RewardSettings
from stepwell.rewards.combined import CombinedReward
from stepwell.rewards.reference import ReferenceReward
from stepwell.rewards.user import function_reward


def build_reward(settings: RewardSettings, objects: Mapping[str, Any], device: str | None = None) -> Reward:
    """`objects` holds the reward and the measure, if they were passed from Python. `device` is for a local judge."""
    reference = partial(ReferenceReward, settings, device)
    given = objects.get("reward", settings.reward or [REFERENCE])
    items, measure = given if isinstance(given, list | tuple) else [given], objects.get("measure", settings.measure)
    weights = settings.reward_weights or (1.0,) * len(items)
    if len(weights) != len(items):
        raise InputError(f"--reward-weights needs a number for each --reward: {len(items)}, not {len(weights)}.")
    if list(items) == [REFERENCE] and weights == (1,) and not measure:
        return reference()
    terms: dict[str, Reward] = {}
    for place, item in enumerate(items, 1):
        term = reference() if item == REFERENCE else _term(item, "--reward")
        name = item.rpartition(":")[2] if isinstance(item, str) else object_name(item)
        terms[f"{name}-{place}" if name in terms else name] = term
    return CombinedReward(terms, weights, _term(measure, "--measure") if measure else None, reference)


def _term(item: Any, flag: str) -> Reward:
    item = load_object(item, flag, "FUNCTION") if isinstance(item, str) else item
    item = item() if isinstance(item, type) and issubclass(item, Reward) else item
    if not (isinstance(item, Reward) or callable(item)):
        raise InputError(f"{flag[2:]} must be a function, 'FILE.py:FUNCTION' or a stepwell.Reward, not {item!r:.80}.")
    return item if isinstance(item, Reward) else function_reward(item)


def scorable(tasks: Sequence[Task], reward: Reward, role: str, *, keep_ungradable: bool = False) -> list[Task]:
    if tasks and isinstance(reward, CombinedReward):
        reward.check_columns(tasks)
    obstacles = [reward.obstacle(task) for task in tasks]
    if keep_ungradable and isinstance(reward, ReferenceReward):
        obstacles = [
            own if own == NEEDS_JUDGE or not t.labelled else None for t, own in zip(tasks, obstacles, strict=True)
        ]
    counts = Counter(filter(None, obstacles))
    if tasks and counts.total() == len(tasks):
        raise InputError(
            f"No {role} task can be scored: {'; '.join(counts)}. `stepwell inspect` shows how the data is read; "
            "--answer-column names the answers, and --reward scores without them."
        )
    for obstacle, count in counts.items():
        log.warning("Left out %d %s tasks: %s.", count, role, obstacle)
    return [task for task, obstacle in zip(tasks, obstacles, strict=True) if obstacle is None]
