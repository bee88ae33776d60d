"""The default reward: each task is graded against its own reference, by its kind's grader."""

from collections import defaultdict
from collections.abc import Sequence

from stepwell.core import Group, Model, Reward, Rollout, Task, Verdict
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import KINDS, kind_of
from stepwell.kinds.base import Grader


class ReferenceReward(Reward):
    def __init__(self, settings: RewardSettings, judge: Model | None = None) -> None:
        self.settings, self.judge = settings, judge
        self._graders: dict[str, Grader] = {}

    def _grader(self, task: Task) -> Grader:
        name = kind_of(task).graded_as(task, self.settings)
        if name not in self._graders:
            self._graders[name] = KINDS[name].grader(self.settings, self.judge)
        return self._graders[name]

    def obstacle(self, task: Task) -> str | None:
        return self._grader(task).obstacle(task) if task.labelled else kind_of(task).no_reference

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        batches: defaultdict[Grader, list[tuple[Task, Rollout]]] = defaultdict(list)
        graders = [self._grader(group.task) for group in groups]
        for grader, group in zip(graders, groups, strict=True):
            batches[grader].extend((group.task, rollout) for rollout in group.rollouts)
        results = {grader: iter(grader.grade(pairs)) for grader, pairs in batches.items()}
        return [[next(results[grader]) for _ in group.rollouts] for grader, group in zip(graders, groups, strict=True)]

    def close(self) -> None:
        for grader in self._graders.values():
            grader.close()
