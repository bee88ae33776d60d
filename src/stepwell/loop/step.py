"""One training step, whatever the method."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any

from stepwell.core import (
    Group,
    Guidance,
    Hook,
    Metrics,
    Progress,
    Sample,
    Scorer,
    State,
    Step,
    Task,
    Verdict,
    derive_seed,
    mean_or_none,
)
from stepwell.core.curriculum import selected_by, side_step
from stepwell.core.reward import with_verdicts
from stepwell.engine.schedule import learning_rate
from stepwell.loop.context import ExtraWork
from stepwell.loop.method import Recipe
from stepwell.loop.overlap import Overlap

EPISODE_FIGURES = ("turns", "calls", "tool_errors")
CUT_OFF_VERDICTS = {
    "zero": Verdict.binary(False, "cut off", well_formed=False),
    "mask": Verdict.unscorable("cut off"),
}


class Trainer:
    def __init__(self, recipe: Recipe) -> None:
        method, context = recipe.method, recipe.context
        self.context, self.config = context, context.config
        self.scorer = method.scorer(context) if method.scorer else Scorer(context.grader)
        self.curriculum = method.curriculum(context)
        with_selection = replace(context, selected=selected_by(self.curriculum))
        self.algorithms = [make(with_selection) for make in method.algorithms]
        self.hooks: list[Hook] = [*self.algorithms, self.scorer]
        self.hooks += [make(context, recipe.problems) for make in method.hooks]
        self._tasks = {task.key: task for task in context.data}
        self._in_picker = False
        self._overlap = Overlap(context, self.curriculum, self.scorer, self.algorithms) if self.config.overlap else None

    def step(self, number: int, progress: Progress) -> tuple[Metrics, Step]:
        started = time.perf_counter()
        step = self._collect(number, progress)
        # The user's code runs before the update, while the last step can still be saved if it fails.
        figures = self._observe(step)
        samples = [sample for algorithm in self.algorithms for sample in algorithm.samples(step, self.context.model)]
        figures |= self._update(number, samples, progress)
        if samples and not any(group.rollouts for group in step.sampled):
            self.context.plan.note_known_replies([len(sample.targets) for sample in samples])

        imitated = [(self._tasks[sample.task_key], sample) for sample in samples if sample.task_key in self._tasks]
        step = replace(step, imitated=imitated)
        for hook in self.hooks:
            figures |= hook.after_step(step)
        metrics = {
            "step": number,
            "seconds": time.perf_counter() - started,
            **group_metrics(step.sampled),
            "discarded_groups": len(step.sampled) - len(step.admitted),
        }
        return _with_extra(metrics, self.context.extra.take()) | figures, step

    def _collect(self, number: int, progress: Progress) -> Step:
        """Samples until enough groups have passed the gates, or the budget is spent."""
        self.context.grader.begin_step(number, self.context.plan.steps)
        for hook in self.hooks:
            hook.before_step(number)
        size, gates = self.config.prompts_per_step if self._wants_tasks else 0, self.context.gates
        budget = size * max(self.curriculum.refill_budget, self.config.refill_budget if gates else 0)
        sampled: list[Group] = []
        admitted: list[Group] = []
        while wanted := min(size - len(admitted), budget - len(sampled)):
            groups = self._scored_groups(wanted, self._seed(number, len(sampled)), progress)
            if not groups:
                break
            sampled += groups
            admitted += [group for group in groups if all(gate(group) for gate in (self.curriculum.admit, *gates))]
        return Step(number, sampled, admitted)

    def _scored_groups(self, count: int, seed: int, progress: Progress) -> list[Group]:
        propose = partial(self._propose, count)
        tasks, groups = self._overlap.take(propose) if self._overlap else (propose(), [])
        if not groups:
            size = self.config.group_size if all(algorithm.wants_rollouts for algorithm in self.algorithms) else 0
            groups = self.context.model.rollouts(tasks, size, seed, self._guidance(tasks, seed), progress)
        groups = with_verdicts(groups, self.scorer.verdicts(groups, seed)) if groups else []
        cut_off = CUT_OFF_VERDICTS.get(self.config.truncated)
        return [_overruled(group, cut_off) for group in groups] if cut_off else groups

    def _observe(self, step: Step) -> Metrics:
        with self._picking():
            self.curriculum.observe(step.sampled)
        figures: Metrics = {**self.context.grader.metrics(), **self.curriculum.metrics()}
        for hook in self.hooks:
            figures |= hook.before_update(step)
        return figures

    def _update(self, number: int, samples: list[Sample], progress: Progress) -> Metrics:
        config, steps = self.config, self.context.plan.steps
        scheduled = learning_rate(config.lr, config.lr_schedule, number, steps, config.warmup_steps)
        lr = next((a.learning_rate for a in self.algorithms if a.learning_rate is not None), scheduled)
        mini_batches = max(algorithm.least_mini_batches for algorithm in self.algorithms)
        update = partial(self.context.learner.update, samples, lr, mini_batches, self.context.engines.sample_on_policy)
        figures = {"lr": lr} | (self._overlap.metrics() if self._overlap else {})
        if not (self._overlap and number < steps and self._wants_tasks and self._overlap.is_possible()):
            return figures | update()
        tasks = self._overlap.propose(partial(self._propose, config.prompts_per_step))
        seed = self._seed(number + 1, 0)
        return figures | self._overlap.sample_during(update, seed, self._guidance(tasks, seed), progress)

    @property
    def _wants_tasks(self) -> bool:
        return all(algorithm.wants_tasks for algorithm in self.algorithms)

    def _seed(self, number: int, sampled: int) -> int:
        return derive_seed(self.config.seed, "rollouts", number, sampled)

    def _propose(self, count: int) -> list[Task]:
        with self._picking():
            return self.curriculum.propose(count)[:count]

    def _guidance(self, tasks: Sequence[Task], seed: int) -> list[Guidance]:
        offers = zip(*(algorithm.guidance(tasks, seed) for algorithm in self.algorithms), strict=True)
        return [next(filter(None, offered), Guidance()) for offered in offers]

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
            self.context.extra.seconds += time.perf_counter() - started
        return done

    def state_dict(self) -> State:
        """Without the learner's, which is large."""
        state = {name: part.state_dict() for name, part in self._parts().items()}
        return state | {"extra": asdict(self.context.extra)} | (self._overlap.state_dict() if self._overlap else {})

    def load_state_dict(self, state: State) -> None:
        """A checkpoint need only hold the parts that its method used."""
        self.context.learner.load_state_dict(state["learner"])
        for name, part in self._parts().items():
            if name in state:
                part.load_state_dict(state[name])
        vars(self.context.extra).update(state["extra"])
        if self._overlap:
            self._overlap.load_state_dict(state)

    def _parts(self) -> dict[str, Any]:
        return {"curriculum": self.curriculum, "reward": self.context.grader} | {hook.name: hook for hook in self.hooks}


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
    episodes = [episode for group in groups for episode in group.transcripts]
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
        **{name: fmean(getattr(episode, name) for episode in episodes) for name in EPISODE_FIGURES if episodes},
    }
