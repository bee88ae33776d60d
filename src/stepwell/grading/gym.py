"""Verdicts on reasoning-gym tasks, many of which have more than one right answer."""

from dataclasses import astuple

from stepwell.core import Rollout, Task, Verdict
from stepwell.grading.extraction import extract_answer, free_form_answer
from stepwell.grading.settings import RewardSettings
from stepwell.sandbox.worker import Worker, WorkerFailed


class GymGrader:
    def __init__(self, settings: RewardSettings) -> None:
        self.settings = settings
        self._worker = Worker("stepwell.grading.gym_scorer", must_confine=not settings.unconfined_code)

    def grade(self, task: Task, rollout: Rollout) -> Verdict:
        if task.gym_item is None:
            return Verdict.unscorable("no reference answer")
        form, cut_off = self.settings.answer_format, rollout.finish == "length"
        whole = free_form_answer(rollout.text, form, cut_off=cut_off) or ""
        value = extract_answer(rollout.text, form, cut_off=cut_off).answer or ""
        readings = [
            text for text in dict.fromkeys((whole, whole.rstrip("."), value, value.rpartition("=")[2].strip())) if text
        ]
        if not readings:
            return Verdict.binary(False, "no final answer", well_formed=False)
        correct = task.answer in readings or any(self._scores(task, reading) for reading in readings)
        if not correct and self._scores(task, None) is None:
            return Verdict.unscorable("reasoning-gym could not make the item again")
        return Verdict.binary(correct, f"answered {readings[-1]!r:.80}", well_formed=True)

    def _scores(self, task: Task, answer: str | None) -> bool | None:
        assert task.gym_item
        try:
            return self._worker.call([*astuple(task.gym_item), answer], self.settings.math_seconds)
        except WorkerFailed:
            return None

    def close(self) -> None:
        self._worker.close()
