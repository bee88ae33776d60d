"""One training step, whatever the method."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any

from stepwell.core import Group, Hook, Metrics, Scorer, State, Step, Task, Verdict, derive_seed, mean_or_none
from stepwell.core.curriculum import side_step
from stepwell.core.reward import with_verdicts
from stepwell.engine.sampling import Progress
from stepwell.engine.schedule import learning_rate
from stepwell.loop.method import Context, Method
from stepwell.loop.overlap import Overlap
from stepwell.loop.problems import Problems
from stepwell.loop.settings import RateSettings, RefillSettings, StepSettings
from stepwell.loop.solver import Collector, ExtraWork

CUT_OFF_VERDICTS = {
    "zero": Verdict.binary(False, "cut off", well_formed=False),
    "mask": Verdict.unscorable("cut off"),
}


class Trainer:
    def __init__(self, method: Method, context: Context, problems: Problems) -> None:
        given, self.solver = context.given, context.solver
        self.settings, self.rate = given.part(StepSettings), given.part(RateSettings)
        self.refill = given.part(RefillSettings)
        self.scorer = method.scorer(context) if method.scorer else Scorer(context.grader)
        self.collect_by(method, context)
        self._in_picker = False
        self.curriculum = method.curriculum(context)
        self._own_hooks = [make(context, problems) for make in method.hooks]
        self._overlap = Overlap(context, self.curriculum, self.scorer) if given["overlap"] else None

    def collect_by(self, method: Method, context: Context) -> None:
        """The collector alone may be chosen once the model can sample, which is after the other parts are built."""
        self.context = context
        self.collector = method.collector(context) if method.collector else Collector(self.solver)

    @property
    def hooks(self) -> list[Hook]:
        return [self.collector, self.scorer, *self._own_hooks]

    def step(self, number: int, progress: Progress) -> tuple[Metrics, Step]:
        started, steps, grader = time.perf_counter(), self.context.plan.steps, self.context.grader
        grader.begin_step(number, steps)
        for hook in self.hooks:
            hook.before_step(number)
        step = self._fill(number, progress) if self.collector.samples else Step(number, [], [])
        rate = learning_rate(self.rate.lr, self.rate.lr_schedule, number, steps, self.rate.warmup_steps)
        # The user's code runs before the update, while the last step can still be saved if it fails.
        with self._picking():
            self.curriculum.observe(step.sampled)
        figures: Metrics = {"lr": rate, **grader.metrics(), **self.curriculum.metrics()}
        for hook in self.hooks:
            figures |= hook.before_update(step)
        taught = step.admitted
        for hook in self.hooks:
            taught = hook.lessons(step, taught)
        step = replace(step, taught=taught)
        update = partial(self.solver.learner.update, taught, rate, self.collector.least_batches)
        figures |= self._update(number, update, progress)
        for hook in self.hooks:
            figures |= hook.after_step(step)
        metrics = {
            "step": number,
            "seconds": time.perf_counter() - started,
            **group_metrics(step.sampled),
            "discarded_groups": len(step.sampled) - len(step.admitted),
        }
        return _with_extra(metrics, self.solver.extra.take()) | figures, step

    def _update(self, number: int, update: Callable[[], Metrics], progress: Progress) -> Metrics:
        if not (overlap := self._overlap):
            return update()
        if number < self.context.plan.steps and self.collector.samples and overlap.is_possible():
            propose = partial(self._propose, self.settings.prompts_per_step)
            collect = partial(self._collect, self._seed(number + 1, 0))
            return overlap.metrics() | overlap.update(update, propose, collect, progress)
        return overlap.metrics() | update()

    @contextmanager
    def _picking(self) -> Iterator[None]:
        self._in_picker = True
        try:
            yield
        finally:
            self._in_picker = False

    def awaited(self) -> str | None:
        """The user's code that is running now, which may never return."""
        if self._in_picker and "method" in self.context.objects:
            return f"the picker {self.context.objects['method']}"
        return (name := getattr(self.context.grader, "running", None)) and f"the reward {name}"

    def side_step(self) -> str | None:
        """One piece of the source's own work, if any is due. Its cost joins the next step's."""
        started = time.perf_counter()
        if done := side_step(self.curriculum):
            self.solver.extra.seconds += time.perf_counter() - started
        return done

    def _fill(self, number: int, progress: Progress) -> Step:
        """Samples until enough groups have passed the gates, or the budget is spent."""
        size, gates = self.settings.prompts_per_step, self.context.gates
        budget = size * max(self.curriculum.refill_budget, self.refill.refill_budget if gates else 0)
        sampled: list[Group] = []
        admitted: list[Group] = []
        while wanted := min(size - len(admitted), budget - len(sampled)):
            groups = self._sample(wanted, self._seed(number, len(sampled)), progress)
            if not groups:
                break
            sampled += groups
            admitted += [group for group in groups if all(gate(group) for gate in (self.curriculum.admit, *gates))]
        return Step(number, sampled, admitted)

    def _seed(self, number: int, sampled: int) -> int:
        return derive_seed(self.context.seed, "rollouts", number, sampled)

    def _propose(self, count: int) -> list[Task]:
        with self._picking():
            return self.curriculum.propose(count)[:count]

    def _collect(self, seed: int, tasks: Sequence[Task], progress: Progress) -> list[Group]:
        return self.collector.collect(tasks, self.settings.group_size, seed, progress)

    def _sample(self, count: int, seed: int, progress: Progress) -> list[Group]:
        propose = partial(self._propose, count)
        tasks, groups = self._overlap.take(propose) if self._overlap else (propose(), [])
        groups = groups or self._collect(seed, tasks, progress)
        groups = with_verdicts(groups, self.scorer.verdicts(groups, seed)) if groups else []
        cut_off = CUT_OFF_VERDICTS.get(self.settings.truncated)
        return [_overruled(group, cut_off) for group in groups] if cut_off else groups

    def state_dict(self) -> State:
        """Without the learner's, which is large."""
        state = {name: part.state_dict() for name, part in self._parts().items()} | {"extra": asdict(self.solver.extra)}
        return state | (self._overlap.state_dict() if self._overlap else {})

    def load_state_dict(self, state: State) -> None:
        """A checkpoint need only hold the parts that its method used."""
        self.solver.learner.load_state_dict(state["learner"])
        for name, part in self._parts().items():
            if name in state:
                part.load_state_dict(state[name])
        vars(self.solver.extra).update(state.get("extra", {}))
        if self._overlap:
            self._overlap.load_state_dict(state)

    def _parts(self) -> dict[str, Any]:
        own = {"curriculum": self.curriculum, "reward": self.context.grader}
        return own | {hook.name: hook for hook in self.hooks}


def _with_extra(metrics: Metrics, extra: ExtraWork) -> Metrics:
    totals = {name: metrics[name] + amount for name, amount in asdict(extra).items()}
    return metrics | totals | ({"extra_rollouts": extra.rollouts} if extra.rollouts else {})


def _overruled(group: Group, cut_off: Verdict) -> Group:
    pairs = zip(group.rollouts, group.verdicts, strict=True)
    cut_off = replace(cut_off, success=cut_off.score) if group.successes else cut_off
    return replace(
        group, verdicts=tuple(cut_off if r.finish == "length" and v.score is not None else v for r, v in pairs)
    )


def group_metrics(groups: Sequence[Group]) -> Metrics:
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    usable = [verdict for verdict in verdicts if verdict.score is not None]
    return {
        "reward": mean_or_none([reward for group in groups for reward in group.rewards]),
        **({"success": fmean(known)} if (known := [own for group in groups for own in group.successes]) else {}),
        "zero_variance_fraction": mean_or_none([not group.has_signal for group in groups]),
        "rollouts": len(verdicts),
        "generated_tokens": sum(group.generated_tokens for group in groups),
        "response_tokens": mean_or_none([len(rollout.token_ids) for group in groups for rollout in group.rollouts]),
        "unscorable": len(verdicts) - len(usable),
        "well_formed": mean_or_none([verdict.well_formed for verdict in usable]),
        "cut_off": mean_or_none([rollout.finish == "length" for group in groups for rollout in group.rollouts]),
    }
