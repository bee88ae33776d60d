"""Checks majority votes against the targets' answers, for the metrics alone. Nothing else is given those answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stepwell.core.averages import mean_or_none
from stepwell.core.records import Group, Task
from stepwell.core.reward import Reward


class VoteAudit:
    def __init__(self, answered: Sequence[Task], grader: Reward) -> None:
        self.grader = grader
        self._answered = {task.question: task for task in answered if task.labelled and not grader.obstacle(task)}

    def metrics(self, admitted: Sequence[Group]) -> dict[str, Any]:
        if not self._answered:
            return {}
        winners = [
            replace(group, task=self._answered[group.task.question], rollouts=(won[0],))
            for group in admitted
            if group.task.question in self._answered
            and (won := [r for r, verdict in zip(group.rollouts, group.verdicts, strict=True) if verdict.score])
        ]
        verdicts = self.grader.verdicts(winners) if winners else []
        right = [verdict.solved for [verdict] in verdicts if verdict.score is not None]
        return {"pseudo_label_accuracy": mean_or_none(right), "pseudo_labels": len(right)}
