"""reasoning-gym tasks, many of which have more than one right answer."""

from dataclasses import astuple

from stepwell.core import Group, Model, Rollout, Task, Verdict
from stepwell.grading.extraction import extract_answer, free_form_answer
from stepwell.grading.settings import AnswerFormat, RewardSettings
from stepwell.kinds.base import NO_REFERENCE, Ballots, Grader, Kind, Pairs, Prompt
from stepwell.kinds.math import with_phrases
from stepwell.sandbox.worker import Worker, WorkerFailed


class GymGrader(Grader):
    def __init__(self, settings: RewardSettings, judge: Model | None = None) -> None:
        super().__init__(settings)
        self._worker = Worker("stepwell.grading.gym_scorer", must_confine=not settings.unconfined_code)

    def grade(self, pairs: Pairs) -> list[Verdict]:
        """An item may have a scorer and no answer."""
        return [self.verdict(task, r) if task.gym_item else Verdict.unscorable(NO_REFERENCE) for task, r in pairs]

    def verdict(self, task: Task, rollout: Rollout) -> Verdict:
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


class Gym(Kind):
    name = "gym"
    grader = GymGrader
    subject = "reasoning"
    declarable = False
    structured = False
    needs_working = True

    def instruction(self, *, large: bool, boxed_only: bool) -> str | None:
        return "Put your final answer between <answer> and </answer>." if large or boxed_only else None

    def prompts(self, usual: str) -> list[Prompt]:
        return [
            Prompt("Work it out in a few short steps. Put your final answer between <answer> and </answer>."),
            Prompt("Reply with the answer alone.", style="direct"),
            Prompt("Put your final answer between <answer> and </answer>."),
            Prompt("", "The answer is", "direct"),
            Prompt("", "Let's take it step by step."),
        ]

    def recount(self, group: Group, ballots: Ballots, answer_format: AnswerFormat) -> Ballots | None:
        return with_phrases(group, ballots, answer_format)
