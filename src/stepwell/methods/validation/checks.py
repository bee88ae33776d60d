"""Averages the weights, checks them now and then, and keeps those that are to be the result."""

import math
from collections.abc import Sequence
from statistics import fmean

from stepwell.core import Hook, Metrics, Row, State, Step, Summary, Tables, Task, log
from stepwell.core.reward import scored, without_trace
from stepwell.core.settings import MANY, Settings, setting
from stepwell.loop import Context, Problems
from stepwell.loop.best_checkpoint import BestCheckpoint, near_the_best
from stepwell.rewards.combined import worth
from stepwell.runs.migrations import Rules

SHARE_OF_ROLLOUTS = 0.05
ENOUGH_QUESTIONS = 16
"""Fewer unseen ones can't choose the result by themselves."""
TRAINED_QUESTIONS = 64


class ValidationSettings(Settings):
    topic = "Run"
    validation: int = setting(
        0,
        "Questions set aside to choose the result by, at most a fifth. 0 checks nothing. Default: 64 with auto.",
        derived=True,
        ge=0,
        le=MANY,
    )
    patience: int = setting(
        0,
        "Stop after this many checks without a new best. 0 is off. Default: 3 with auto, given no budget.",
        derived=True,
        varies="freely",
        ge=0,
    )


def holds_up(scores: Sequence[float], earlier: Sequence[Sequence[float]]) -> bool:
    return fmean(scores) >= fmean(earlier[0]) and near_the_best(scores, earlier)


def _clearly_worse(scores: Sequence[float], start: Sequence[float]) -> bool:
    """On a handful of questions, one that is lost proves nothing."""
    lost = sum(new < old for new, old in zip(scores, start, strict=True))
    return lost > 1 and not near_the_best(scores, [start])


class Validation(Hook):
    """Where too few questions were set aside, the first that the run trains on are checked too.

    Those cost no training data, and show a collapse, though not whether the model has only memorised them.
    """

    name = "validation"

    def __init__(self, context: Context, problems: Problems) -> None:
        config, self.unseen, self.grader = context.config, problems.validation, context.grader
        enough = bool(self.unseen) and len(self.unseen) >= min(
            config.part(ValidationSettings).validation, ENOUGH_QUESTIONS
        )
        guards = config.stated.get("validation") != 0 and problems.rules == Rules.CURRENT
        self.pool = {task.key: task for task in problems.train} if guards and not enough else {}
        self.trained: dict[int, Task] = {}
        most = len(self.unseen) + (TRAINED_QUESTIONS if self.pool else 0)
        self.every = math.ceil(most / SHARE_OF_ROLLOUTS / config.prompts_per_step / config.group_size)
        self.best = BestCheckpoint(context, averages=enough)
        self.plan, self.patience = context.plan, config.part(ValidationSettings).patience
        self.checks: list[Row] = []
        self._step = self._sampled_steps = self._groups = self._with_signal = 0

    @property
    def questions(self) -> list[Task]:
        return [*self.unseen, *self.trained.values()]

    def before_step(self, number: int) -> None:
        if number == 1 and self.pool:
            self.best.keep({})  # They are checked once the questions are known.
        elif self.questions and (number - 1) % self.every == 0 and not self._is_nearly_over(number):
            self._check(self.best.average)

    def _is_nearly_over(self, number: int) -> bool:
        """The closing check will soon follow, and a time budget has no room for both."""
        return bool(self.checks and self.plan.minutes) and self.plan.steps - number < self.every / 4

    def before_update(self, step: Step) -> Metrics:
        if self.unseen and step.sampled and self._step and not self._sampled_steps:
            self._check({})  # What imitation has taught must not be lost to the rewards that follow.
        return {}

    @property
    def stops(self) -> bool:
        """Only checks since sampling began count, because imitation does best once its rate has run down."""
        scores = [check["score"] for check in self.checks if check["step"] >= self._step - self._sampled_steps]
        return bool(self.patience and scores) and scores.index(max(scores)) < len(scores) - self.patience

    def after_step(self, step: Step) -> Metrics:
        self._step, self._groups = step.number, self._groups + sum(bool(group.rollouts) for group in step.sampled)
        self._with_signal += sum(group.has_signal for group in step.sampled)
        for task in step.trained:
            if not self.checks and task.key in self.pool and len(self.trained) < TRAINED_QUESTIONS:
                self.trained[task.key] = self.pool[task.key]
        if step.sampled:
            self._sampled_steps += 1
            self.best.update_average(self._sampled_steps)
        return {}

    def _check(self, average: State) -> None:
        if self.pool and not self.checks:
            self._record(0, self._scores(self.best.kept), averaged=False, kept=True)
        scores = self._scores(average)
        if kept := not self.checks or self._passes(scores):
            self.best.keep(average)
        self._record(self._step, scores, averaged=bool(average), kept=kept)

    def _scores(self, weights: State) -> list[float]:
        log.info("Checking the weights on %d questions.", len(self.questions))
        groups = self.best.ask(self.questions, weights)
        with without_trace(self.grader):
            return [worth(group.verdicts[0]) for group in scored(self.grader, groups)]

    def _passes(self, scores: Sequence[float]) -> bool:
        earlier, split = [check["scores"] for check in self.checks], len(self.unseen)
        if not self.trained:
            return holds_up(scores, earlier)
        return near_the_best(scores, earlier) and not _clearly_worse(scores[:split], earlier[0][:split])

    def _record(self, step: int, scores: Sequence[float], *, averaged: bool, kept: bool) -> None:
        self.checks.append({"step": step, "averaged": averaged, "score": fmean(scores), "kept": kept, "scores": scores})

    @property
    def closing_rollouts(self) -> int:
        start_is_due = bool(self.pool and not self.checks)
        return (1 + bool(self.best.average) + start_is_due) * len(self.questions)

    def conclude(self) -> Summary:
        if not self.questions:
            return {}
        self._check({})
        if self.best.average:
            self._check(self.best.average)
        self.best.restore()
        kept = [check for check in self.checks if check["kept"]][-1]
        account = {"questions": len(self.questions), "start": self.checks[0]["score"], "score": kept["score"]}
        account |= {"kept_step": kept["step"], "averaged": kept["averaged"]}
        account["is_accuracy"] = {score for check in self.checks for score in check["scores"]} <= {0, 1}
        if self.trained:
            account |= {"trained_on": len(self.trained), "last_step": self._step, "last": self.checks[-1]["score"]}
        return {"validation": account | {"signal": self._with_signal / self._groups if self._groups else None}}

    def tables(self) -> Tables:
        return {"validation": self.checks} if self.checks else {}

    def state_dict(self) -> State:
        counts = (self._step, self._groups, self._with_signal)
        weights = {"average": self.best.average, "kept": self.best.kept}
        return {
            "checks": self.checks,
            "counts": counts,
            "trained": list(self.trained),
            "sampled_steps": self._sampled_steps,
            **weights,
        }

    def load_state_dict(self, state: State) -> None:
        self.checks, self.best.average, self.best.kept = state["checks"], state["average"], state["kept"]
        self._step, self._groups, self._with_signal = state["counts"]
        self._sampled_steps = state["sampled_steps"]
        self.trained = {key: self.pool[key] for key in state["trained"]}
