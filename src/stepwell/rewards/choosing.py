"""The tasks that a reward can score."""

from collections import Counter
from collections.abc import Sequence

from stepwell.core import InputError, Reward, Task, log
from stepwell.grading.judge import NEEDS_JUDGE
from stepwell.rewards.combined import CombinedReward
from stepwell.rewards.reference import ReferenceReward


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
