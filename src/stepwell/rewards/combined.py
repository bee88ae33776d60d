"""The user's reward as a weighted sum of terms. What is right is kept apart from what the sum pays for."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import fmean

from stepwell.core import Group, Reward, State, StepwellError, Task, Verdict
from stepwell.core.reward import with_verdicts
from stepwell.rewards.user import NO_VALUE, FunctionReward

UNMEASURED = Verdict.unscorable("nothing says what is right")


@dataclass(frozen=True, slots=True, kw_only=True)
class Presumed(Verdict):
    """Of a lone reward that doesn't say what is right. A 1 counts as right if all its scores turn out 0 or 1."""


class CombinedReward(Reward):
    def __init__(
        self,
        terms: Mapping[str, Reward],
        weights: Sequence[float],
        measure: Reward | None,
        make_reference: Callable[[], Reward],
    ) -> None:
        self.terms, self.weights, self.measure, self._make_reference = terms, weights, measure, make_reference
        self._parts = [*terms.values(), *([measure] if measure else [])]
        self._scores: defaultdict[str, list[float]] = defaultdict(list)
        self.running: str | None = None
        """The term that is being waited for."""

    @cached_property
    def _reference(self) -> Reward:
        return self._make_reference()

    def verdicts(self, groups: Sequence[Group]) -> list[list[Verdict]]:
        by_term = [self._ask(name, term, groups) for name, term in self.terms.items()]
        totals = [[self._total(terms) for terms in zip(*group, strict=True)] for group in zip(*by_term, strict=True)]
        if len(self.terms) > 1 or self.measure:
            return [list(group.verdicts) for group in self.measured(with_verdicts(groups, totals))]
        return totals

    def _ask(self, name: str, part: Reward, groups: Sequence[Group]) -> list[list[Verdict]]:
        self.running = name
        try:
            return part.verdicts(groups)
        finally:
            self.running = None

    def _total(self, verdicts: Sequence[Verdict]) -> Verdict:
        """As in TRL, a term without a value is left out."""
        named = zip(self.terms, self.weights, verdicts, strict=True)
        scores = {name: (weight, v.score) for name, weight, v in named if v.score is not None}
        if not scores or not math.isfinite(total := sum(weight * score for weight, score in scores.values())):
            return Verdict.unscorable(NO_VALUE if scores else verdicts[0].reason)
        for name, (_, score) in scores.items():
            self._scores[name].append(score)
        said = next((verdict for verdict in verdicts if verdict.correct is not None), None)
        if len(verdicts) > 1:
            reason = "; ".join(map(_reason, self.terms, verdicts))
            return replace(said or Verdict(score=None, well_formed=True), score=total, reason=reason)
        if said or type(verdicts[0]) is not Verdict:  # The user's own subclass reaches their picker whole.
            return replace(verdicts[0], score=total, correct=verdicts[0].solved)
        return replace(Presumed(**asdict(verdicts[0])), score=total, correct=verdicts[0].solved)

    def measured(self, groups: Sequence[Group]) -> list[Group]:
        """Marks completions by the named measure, or else by the reference where no term has said what is right."""
        asked = [self.measure is not None or (_unsaid(group) and self._has_reference(group.task)) for group in groups]
        chosen = [group for group, ask in zip(groups, asked, strict=True) if ask]
        marks = iter(self._ask("measure", self.measure or self._reference, chosen) if chosen else ())
        return [
            replace(group, verdicts=tuple(map(self._marked, group.verdicts, group_marks)))
            for group, ask in zip(groups, asked, strict=True)
            for group_marks in [next(marks) if ask else [UNMEASURED] * len(group.verdicts)]
        ]

    def _marked(self, verdict: Verdict, mark: Verdict) -> Verdict:
        if verdict.score is None:
            return verdict
        if self.measure or _is_unsaid(verdict):
            right = (
                None if mark.score is None else mark.score > 0 if self.measure and mark.correct is None else mark.solved
            )
            formed = verdict.well_formed if mark.score is None else mark.well_formed
            verdict = replace(
                Verdict(**asdict(verdict)) if isinstance(verdict, Presumed) else verdict,
                correct=right,
                well_formed=formed,
            )
        return replace(verdict, success=None if verdict.correct is None else float(verdict.correct))

    def _has_reference(self, task: Task) -> bool:
        with suppress(StepwellError):  # A machine that can't confine code can still train on the user's reward.
            return task.labelled and not self._reference.obstacle(task)
        return False

    def check_columns(self, tasks: Sequence[Task]) -> None:
        for part in self._parts:
            if isinstance(part, FunctionReward):
                part.check_columns(tasks)

    def obstacle(self, task: Task) -> str | None:
        obstacles = [term.obstacle(task) for term in self.terms.values()]
        return obstacles[0] if all(obstacles) else None

    def begin_step(self, step: int, steps: int) -> None:
        self._scores.clear()
        for part in self._parts:
            part.begin_step(step, steps)

    def metrics(self) -> dict[str, float]:
        means = {f"reward/{name}": fmean(scores) for name, scores in self._scores.items()}
        return means | {name: value for part in self._parts for name, value in part.metrics().items()}

    def state_dict(self) -> State:
        return {"parts": [part.state_dict() for part in self._parts]}

    def load_state_dict(self, state: State) -> None:
        for part, saved in zip(self._parts, state["parts"], strict=True):
            part.load_state_dict(saved)

    def close(self) -> None:
        for part in filter(None, [*self._parts, vars(self).pop("_reference", None)]):
            part.close()


def _is_unsaid(verdict: Verdict) -> bool:
    return verdict.correct is None or isinstance(verdict, Presumed)


def _unsaid(group: Group) -> bool:
    return any(v.score is not None and _is_unsaid(v) for v in group.verdicts)


def _reason(name: str, verdict: Verdict) -> str:
    value = "no value" if verdict.score is None else f"{verdict.score:g}"
    return f"{name}: {value}" + (
        f" ({verdict.reason})" if verdict.reason not in ("", "reward function", NO_VALUE) else ""
    )


def is_binary(scores: Sequence[float | None]) -> bool:
    return set(scores) <= {None, 0, 1}


def worth(verdict: Verdict) -> float:
    """Whether the response is right, where something says so, or else its score."""
    if verdict.correct is None or isinstance(verdict, Presumed):
        return verdict.score or 0.0
    return float(verdict.correct)
