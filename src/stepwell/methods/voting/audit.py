"""Checks majority votes against the targets' answers, for the metrics alone. Nothing else is given those answers."""

from dataclasses import replace

from stepwell.core import Hook, Metrics, Step, mean_or_none
from stepwell.loop import Context, Problems


class VoteAudit(Hook):
    name = "audit"

    def __init__(self, context: Context, problems: Problems) -> None:
        self.grader = grader = context.grader
        self._answered = {t.question: t for t in problems.answered_targets if t.labelled and not grader.obstacle(t)}

    def before_update(self, step: Step) -> Metrics:
        if not self._answered:
            return {}
        winners = [
            replace(group, task=self._answered[group.task.question], rollouts=(won[0],))
            for group in step.admitted
            if group.task.question in self._answered
            and (won := [r for r, verdict in zip(group.rollouts, group.verdicts, strict=True) if verdict.score])
        ]
        verdicts = self.grader.verdicts(winners) if winners else []
        right = [verdict.correct for [verdict] in verdicts if verdict.correct is not None]
        return {"pseudo_label_accuracy": mean_or_none(right), "pseudo_labels": len(right)}
