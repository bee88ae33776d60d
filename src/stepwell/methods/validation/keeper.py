"""Averages the weights, checks them now and then, and keeps those that are to be the result."""

import math
from collections.abc import Sequence
from statistics import fmean

from stepwell.core import Hook, Metrics, Row, State, Step, Summary, Tables, Verdict, log
from stepwell.core.reward import without_trace
from stepwell.grading.combined import Presumed
from stepwell.loop import Context, Problems
from stepwell.loop.keeping import averaged, copied_weights, near_the_best

SHARE_OF_ROLLOUTS = 0.05


def holds_up(scores: Sequence[float], earlier: Sequence[Sequence[float]]) -> bool:
    return fmean(scores) >= fmean(earlier[0]) and near_the_best(scores, earlier)


def _worth(verdict: Verdict) -> float:
    if verdict.correct is None or isinstance(verdict, Presumed):
        return verdict.score or 0.0
    return float(verdict.correct)


class Keeper(Hook):
    name = "validation"

    def __init__(self, context: Context, problems: Problems) -> None:
        given, self.questions = context.given, problems.validation
        self.solver, self.grader = context.solver, context.grader
        self.every = math.ceil(
            len(self.questions) / SHARE_OF_ROLLOUTS / given["prompts_per_step"] / given["group_size"]
        )
        self.averages = bool(self.questions and given["lora_rank"])  # Full weights would need two more models' memory.
        self.checks: list[Row] = []
        self._step = self._groups = self._with_signal = 0
        self._average: State = {}
        self._kept: State = {}

    def before_step(self, number: int) -> None:
        if self.questions and (number - 1) % self.every == 0:
            self._check(self._average)

    def after_step(self, step: Step) -> Metrics:
        self._step, self._groups = step.number, self._groups + sum(bool(group.rollouts) for group in step.sampled)
        self._with_signal += sum(group.has_signal for group in step.sampled)
        if self.averages:
            self._average = averaged(self._average, self.solver, step.number)
        return {}

    def _check(self, average: State) -> None:
        log.info("Checking %d validation questions.", len(self.questions))
        with self.solver.learner.trying(average):
            groups = self.solver.ask(self.questions, 1, seed=0, temperature=0)
        with without_trace(self.grader):
            scores = [_worth(verdict) for [verdict] in self.grader.verdicts(groups)]
        if kept := not self.checks or holds_up(scores, [check["scores"] for check in self.checks]):
            self._kept = average or copied_weights(self.solver)
        found = {"score": fmean(scores), "kept": kept, "scores": scores}
        self.checks.append({"step": self._step, "averaged": bool(average), **found})

    @property
    def closing_rollouts(self) -> int:
        return (1 + self.averages) * len(self.questions)

    def conclude(self) -> Summary:
        if not self.questions:
            return {}
        self._check({})
        if self._average:
            self._check(self._average)
        self.solver.learner.load_weights(self._kept)
        kept = [check for check in self.checks if check["kept"]][-1]
        account = {"questions": len(self.questions), "start": self.checks[0]["score"], "score": kept["score"]}
        account |= {"kept_step": kept["step"], "averaged": kept["averaged"]}
        account["is_accuracy"] = {score for check in self.checks for score in check["scores"]} <= {0, 1}
        return {"validation": account | {"signal": self._with_signal / self._groups if self._groups else None}}

    def tables(self) -> Tables:
        return {"validation": self.checks} if self.checks else {}

    def state_dict(self) -> State:
        counts = (self._step, self._groups, self._with_signal)
        return {"checks": self.checks, "counts": counts, "average": self._average, "kept": self._kept}

    def load_state_dict(self, state: State) -> None:
        self.checks, self._average, self._kept = state["checks"], state["average"], state["kept"]
        self._step, self._groups, self._with_signal = state["counts"]
