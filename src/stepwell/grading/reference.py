"""The default reward: each task is graded against its own reference, in the way that its kind needs."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property

from stepwell.core import Group, InputError, Reward, Rollout, Task, Verdict
from stepwell.grading.answers import grade_answer
from stepwell.grading.code import CodeGrader
from stepwell.grading.equivalence import Equivalence, is_words
from stepwell.grading.gym import GymGrader
from stepwell.grading.json_answers import canonical, grade_json
from stepwell.grading.judge import NEEDS_JUDGE, Backend, Judge
from stepwell.grading.judge_endpoint import EndpointJudge
from stepwell.grading.labels import grade_label
from stepwell.grading.settings import RewardSettings


class ReferenceReward(Reward):
    def __init__(self, settings: RewardSettings, device: str | None = None) -> None:
        self.settings = settings
        self._open = ExitStack()
        self._equivalence = self._open.enter_context(closing(Equivalence(settings.math_seconds)))
        self._gym = self._open.enter_context(closing(GymGrader(settings)))
        self._judge = Judge(_judge_backend(settings, device), settings.answer_format)

    @cached_property
    def _code(self) -> CodeGrader:
        return self._open.enter_context(closing(CodeGrader(self.settings)))

    def obstacle(self, task: Task) -> str | None:
        if not task.labelled:
            return "no tests" if task.kind == "code" else "no reference answer"
        if task.kind == "code":
            return self._code.obstacle(task)  # Also refuses now, not after the model has loaded, to run unconfined.
        if task.kind == "json" and not any(canonical(text or "") for text in (task.answer, *task.other_answers)):
            return "the reference is not JSON"
        if task.kind == "label" and task.labels and task.answer not in task.labels:
            return "the reference is none of the labels"
        kind = self._kind(task)
        if kind == "math" and not any(map(self._equivalence.can_read, (task.answer or "", *task.other_answers))):
            return "the reference can't be parsed"
        return NEEDS_JUDGE if kind == "judged" and not self.settings.judge else None

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        # Each kind is graded as one batch, so that tests and requests can run side by side.
        batches: dict[str, list[tuple[Task, Rollout]]] = {}
        for group in groups:
            batches.setdefault(self._kind(group.task), []).extend((group.task, rollout) for rollout in group.rollouts)
        results = {kind: iter(self._grade(kind, pairs)) for kind, pairs in batches.items()}
        return [[next(results[self._kind(group.task)]) for _ in group.rollouts] for group in groups]

    def _kind(self, task: Task) -> str:
        """Rules compare a word or a name only letter by letter, so a judge takes those if there is one."""
        return "judged" if self.settings.judge and task.kind == "math" and is_words(task.answer or "") else task.kind

    def _grade(self, kind: str, pairs: list[tuple[Task, Rollout]]) -> list[Verdict]:
        if kind == "code":
            return self._code.grade(pairs)
        if kind == "judged":
            return self._judge.grade(pairs)
        if kind == "label":
            return [grade_label(*pair, self.settings.answer_format) for pair in pairs]
        if kind == "json":
            return [grade_json(*pair) for pair in pairs]
        if kind == "gym":
            return [self._gym.grade(*pair) for pair in pairs]
        return [grade_answer(*pair, self._equivalence, self.settings.answer_format) for pair in pairs]

    def close(self) -> None:
        self._open.close()
        vars(self).pop("_code", None)


def _judge_backend(settings: RewardSettings, device: str | None) -> Backend | None:
    if not settings.judge:
        if settings.judge_url:
            raise InputError("--judge-url needs --judge, with the endpoint's name for the model.")
        return None
    if settings.judge_url:
        return EndpointJudge(settings)
    from stepwell.grading.judge_local import LocalJudge

    return LocalJudge(settings.judge, device)
