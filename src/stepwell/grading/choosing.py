"""The reward that the settings ask for, and the tasks that it can score."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stepwell.core.errors import InputError
from stepwell.core.records import Task
from stepwell.core.reward import Reward
from stepwell.grading.reference import ReferenceReward
from stepwell.grading.settings import RewardSettings
from stepwell.grading.user import UserReward, load_function

log = logging.getLogger(__name__)


def build_reward(settings: RewardSettings, own: Any = None) -> Reward:
    """`own` is what was passed from Python: a Reward, or one or more functions."""
    if isinstance(own, Reward):
        return own
    given = settings.reward if own is None else own if isinstance(own, list | tuple) else [own]
    functions = [load_function(item) if isinstance(item, str) else item for item in given]
    if not all(map(callable, functions)):
        raise InputError("reward must be a function, 'FILE.py:FUNCTION', a list of those, or a stepwell.Reward.")
    return UserReward(functions) if functions else ReferenceReward(settings)


def scorable(tasks: Sequence[Task], reward: Reward, role: str) -> list[Task]:
    obstacles = [reward.obstacle(task) for task in tasks]
    counts = Counter(filter(None, obstacles))
    if tasks and counts.total() == len(tasks):
        raise InputError(
            f"No {role} task can be scored: {'; '.join(counts)}. `stepwell inspect` shows how the data is read; "
            "--answer-column names the answers, and --reward scores without them."
        )
    for obstacle, count in counts.items():
        log.warning("Left out %d %s tasks: %s.", count, role, obstacle)
    return [task for task, obstacle in zip(tasks, obstacles, strict=True) if obstacle is None]
