"""The reward that the settings ask for, and the tasks that it can score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.core import InputError, Reward, Task, log
from stepwell.core.given import Given
from stepwell.core.user_code import load_object
from stepwell.data.instructions import instructions
from stepwell.grading.reference import ReferenceReward
from stepwell.grading.settings import RewardSettings
from stepwell.grading.user import UserReward


def build_reward(settings: RewardSettings, own: Any = None, device: str | None = None) -> Reward:
    """`own` is what was passed from Python: a Reward, or one or more functions. `device` is for a local judge."""
    given = settings.reward if own is None else own if isinstance(own, list | tuple) else [own]
    terms = [load_object(item, "--reward", "FUNCTION") if isinstance(item, str) else item for item in given]
    terms = [term() if isinstance(term, type) and issubclass(term, Reward) else term for term in terms]
    if len(terms) == 1 and isinstance(terms[0], Reward):
        return terms[0]
    if not all(map(callable, terms)):
        raise InputError("reward must be a function, 'FILE.py:FUNCTION', a list of those, or a stepwell.Reward.")
    return UserReward(terms) if terms else ReferenceReward(settings, device)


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


def instructions_for(given: Given) -> Mapping[str, str]:
    """They ask for an answer in the form that the graders look for."""
    own_reward, boxed_only = bool(given["reward"]), given["answer_format"] == "boxed"
    return instructions(given["instruction"], large=given.facts.large, own_reward=own_reward, boxed_only=boxed_only)
