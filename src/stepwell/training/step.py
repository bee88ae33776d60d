"""One training step, whatever the method."""

import time
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from stepwell.curricula.base import Curriculum
from stepwell.engine.learner import Learner
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Progress, Sampling
from stepwell.engine.schedule import learning_rate
from stepwell.rewards.base import Reward, scored
from stepwell.seeds import derive_seed
from stepwell.settings.commands import TrainSettings
from stepwell.tasks.records import Group, Verdict

CUT_OFF_VERDICTS = {
    "zero": Verdict.binary(False, "cut off", well_formed=False),
    "mask": Verdict.unscorable("cut off"),
}


@dataclass(frozen=True)
class Trainer:
    settings: TrainSettings
    curriculum: Curriculum
    responder: Responder
    reward: Reward
    learner: Learner

    def step(self, number: int, progress: Progress) -> tuple[dict[str, Any], list[Group]]:
        """Returns the step's metrics and every group that it sampled."""
        s, started = self.settings, time.perf_counter()
        assert s.lr is not None
        self.reward.begin_step(number, s.steps)
        sampled: list[Group] = []
        admitted: list[Group] = []
        budget = s.prompts_per_step * self.curriculum.refill_budget
        while wanted := min(s.prompts_per_step - len(admitted), budget - len(sampled)):
            groups = self._sample(wanted, derive_seed(s.seed, "rollouts", number, len(sampled)), progress)
            if not groups:
                break
            sampled += groups
            admitted += filter(self.curriculum.admit, groups)
        rate = learning_rate(s.lr, s.lr_schedule, number, s.steps, s.warmup_steps)
        update = self.learner.update(admitted, rate)
        self.curriculum.observe(sampled)
        metrics = {
            "step": number,
            "seconds": time.perf_counter() - started,
            **group_metrics(sampled),
            "discarded_groups": len(sampled) - len(admitted),
            "lr": rate,
        }
        return metrics | update | self.reward.metrics() | self.curriculum.metrics(), sampled

    def _sample(self, count: int, seed: int, progress: Progress) -> list[Group]:
        s = self.settings
        assert s.group_size
        tasks = self.curriculum.propose(count)[:count]
        sampling = Sampling(**s.model_dump(include={"max_new_tokens", "temperature", "top_p", "top_k"}))
        groups = (
            scored(self.reward, self.responder.respond(tasks, s.group_size, sampling, seed, progress)) if tasks else []
        )
        return (
            [_overruled(group, CUT_OFF_VERDICTS[s.truncated]) for group in groups] if s.truncated != "grade" else groups
        )


def _overruled(group: Group, cut_off: Verdict) -> Group:
    pairs = zip(group.rollouts, group.verdicts, strict=True)
    return replace(
        group, verdicts=tuple(cut_off if r.finish == "length" and v.score is not None else v for r, v in pairs)
    )


def _mean(values: list[Any]) -> float | None:
    return fmean(values) if values else None


def group_metrics(groups: list[Group]) -> dict[str, Any]:
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    usable = [verdict for verdict in verdicts if verdict.score is not None]
    return {
        "reward": _mean([verdict.score for verdict in usable]),
        "zero_variance_fraction": _mean([not group.has_signal for group in groups]),
        "rollouts": len(verdicts),
        "generated_tokens": sum(group.generated_tokens for group in groups),
        "unscorable": len(verdicts) - len(usable),
        "well_formed": _mean([verdict.well_formed for verdict in usable]),
        "cut_off": _mean([rollout.finish == "length" for group in groups for rollout in group.rollouts]),
    }
