"""The default reward: each task is graded against its own reference, in the way that its kind needs."""

from collections.abc import Sequence

from stepwell.rewards.answers import grade_answer
from stepwell.rewards.base import Reward
from stepwell.rewards.equivalence import Equivalence
from stepwell.settings.grading import RewardSettings
from stepwell.tasks.records import Group, Task, Verdict


class ReferenceReward(Reward):
    def __init__(self, settings: RewardSettings) -> None:
        self.settings = settings
        self._equivalence = Equivalence(settings.math_seconds)

    def obstacle(self, task: Task) -> str | None:
        return None if task.labelled else "no reference answer"

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        form = self.settings.answer_format
        return [[grade_answer(g.task, r, self._equivalence, form) for r in g.rollouts] for g in groups]

    def close(self) -> None:
        self._equivalence.close()
