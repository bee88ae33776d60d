"""Scores a program by the tiers of tests that it passes."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from statistics import fmean

from stepwell.core import TIERS, Group, Metrics, Scorer, State, Step, Summary, Task, Verdict, derive_seed, log
from stepwell.core.reward import scored
from stepwell.loop import Context
from stepwell.methods.tarot.controller import Controller, progression
from stepwell.methods.tarot.policies import ByTier, fixed_policy
from stepwell.methods.tarot.settings import TarotSettings

PROBE_SAMPLES = 2


def tiers_of(task: Task) -> set[str]:
    return {test.tier for test in task.suite.tests if test.tier in TIERS} if task.suite else set()


def tier_rates(task: Task, verdict: Verdict) -> ByTier:
    """The share of each tier's tests that passed. Tests without a tier count only if there are no others, as basic."""
    if not (task.suite and verdict.tests):
        return {}
    results = defaultdict(list)
    for test, passed in zip(task.suite.tests, verdict.tests, strict=True):
        results[test.tier].append(passed)
    return {tier: fmean(results[tier]) for tier in TIERS if tier in results} or {"basic": fmean(verdict.tests)}


def tiered_return(coefficients: ByTier, rates: ByTier) -> float:
    """A missing tier's part goes to the problem's other rewarded tiers, or failing those to its nearest tier."""
    own = {tier: part for tier, part in coefficients.items() if part and tier in rates}
    if own:
        return sum(coefficients.values()) * fmean([rates[tier] for tier in own], list(own.values()))
    return sum(
        part * rates[min(rates, key=lambda other: abs(TIERS.index(other) - TIERS.index(tier)))]
        for tier, part in coefficients.items()
    )


def pass_rates(groups: Iterable[Group]) -> ByTier:
    rates = [tier_rates(group.task, verdict) for group in groups for verdict in group.verdicts]
    return {tier: fmean(seen) for tier in TIERS if (seen := [each[tier] for each in rates if tier in each])}


class TieredScorer(Scorer):
    """The paper's fixed policies. Tasks that are not code keep the grader's score."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.grader)
        self.context, self.settings = context, context.config.part(TarotSettings)
        self._progress = 0.0

    def before_step(self, number: int) -> None:
        self._progress = (number - 1) / self.context.plan.steps

    def verdicts(self, groups: Sequence[Group], seed: int) -> list[list[Verdict]]:
        plans = zip(groups, super().verdicts(groups, seed), self._coefficients(len(groups), seed), strict=True)
        return [[self._rescored(group.task, v, plan) for v in verdicts] for group, verdicts, plan in plans]

    def _rescored(self, task: Task, verdict: Verdict, coefficients: ByTier) -> Verdict:
        if not (rates := tier_rates(task, verdict)):
            return verdict
        all_or_nothing = self.settings.tier_policy == "pass-all"
        score = float(min(rates.values()) == 1) if all_or_nothing else tiered_return(coefficients, rates)
        ceiling = 1 if all_or_nothing else sum(coefficients.values())
        success = round(score / ceiling, 12) if ceiling else float(verdict.solved)
        # Rounding makes equal results equal rewards, however their sums were reached.
        return replace(
            verdict, score=round(score + self.settings.format_reward * verdict.well_formed, 12), success=success
        )

    def _coefficients(self, groups: int, seed: int) -> list[ByTier]:
        return [fixed_policy(self.settings).coefficients(self._progress)] * groups

    def _in_force(self) -> tuple[ByTier, ByTier]:
        policy = fixed_policy(self.settings)
        return policy.weights, policy.allocation(self._progress)

    def after_step(self, step: Step) -> Metrics:
        weights, allocation = self._in_force()
        rates = dict.fromkeys(TIERS) | pass_rates(step.sampled)
        return {"tier_pass_rate": rates, "tier_weight": weights, "tier_allocation": allocation}


class AdaptiveScorer(TieredScorer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        present = set().union(*map(tiers_of, context.data))
        self.controller = Controller(dict.fromkeys(TIERS, 0.0), present=tuple(t for t in TIERS if t in present))
        self._probe: Summary = {}

    def before_step(self, number: int) -> None:
        if self._probe:
            return
        s, tiered = self.settings, list(filter(tiers_of, self.context.data))
        seed = derive_seed(self.context.config.seed, "probe")
        tasks = random.Random(seed).sample(tiered, min(s.probe_tasks, len(tiered)))
        rates = pass_rates(scored(self.grader, self.context.ask(tasks, PROBE_SAMPLES, seed)))
        # Of a tier that the probe didn't meet, the others are the best guess.
        self.controller.rates = {tier: rates.get(tier, fmean(rates.values() or [0.0])) for tier in TIERS}
        order, why = (s.tier_order, "as --tier-order asks") if s.tier_order else progression(self.controller.rates)
        self.controller.order = order
        self._probe = {"problems": len(tasks), "pass_rate": rates, "order": list(order), "why": why}
        log.info("After a probe of %d problems, tiers go %s.", len(tasks), why)

    def _coefficients(self, groups: int, seed: int) -> list[ByTier]:
        return list(map(self.controller.coefficients, self.controller.assign(groups, derive_seed(seed, "tiers"))))

    def _in_force(self) -> tuple[ByTier, ByTier]:
        return self.controller.weights, self.controller.allocation

    def after_step(self, step: Step) -> Metrics:
        metrics = super().after_step(step) | {"tier_capability": dict(self.controller.rates)}
        self.controller.observe({tier: rate for tier, rate in metrics["tier_pass_rate"].items() if rate is not None})
        return metrics

    def conclude(self) -> Summary:
        return {"probe": self._probe}

    def state_dict(self) -> State:
        return {"controller": asdict(self.controller), "probe": self._probe}

    def load_state_dict(self, state: State) -> None:
        self.controller, self._probe = Controller(**state["controller"]), state["probe"]
