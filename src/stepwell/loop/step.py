"""One training step, whatever the method."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from stepwell.core.averages import mean_or_none
from stepwell.core.curriculum import Curriculum, side_step
from stepwell.core.parts import Scoring
from stepwell.core.records import Group, Verdict
from stepwell.core.reward import with_verdicts
from stepwell.core.seeds import derive_seed
from stepwell.engine.sampling import Progress
from stepwell.engine.schedule import learning_rate
from stepwell.loop.solver import ExtraWork, TrainedSolver
from stepwell.methods.voting.audit import VoteAudit
from stepwell.methods.voting.guard import Guard
from stepwell.settings.commands import TrainSettings

CUT_OFF_VERDICTS = {
    "zero": Verdict.binary(False, "cut off", well_formed=False),
    "mask": Verdict.unscorable("cut off"),
}


@dataclass(frozen=True)
class Trainer:
    settings: TrainSettings
    curriculum: Curriculum
    scoring: Scoring
    solver: TrainedSolver
    guard: Guard
    audit: VoteAudit

    def step(self, number: int, progress: Progress) -> tuple[dict[str, Any], list[Group]]:
        """Returns the step's metrics and every group that it sampled."""
        s, started = self.settings, time.perf_counter()
        assert s.lr is not None
        self.guard.before_step(number)
        self.scoring.begin_step(number, s.steps)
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
        update = self.solver.learner.update(admitted, rate)
        self.scoring.observe(sampled)
        self.curriculum.observe(sampled)
        watched = self.guard.after_step(number)
        metrics = {
            "step": number,
            "seconds": time.perf_counter() - started,
            **group_metrics(sampled),
            "discarded_groups": len(sampled) - len(admitted),
            "lr": rate,
        }
        levers = self.scoring.metrics() | self.curriculum.metrics() | watched
        return _with_extra(metrics, self.solver.extra.take()) | update | levers | self.audit.metrics(admitted), sampled

    def side_step(self) -> str | None:
        """One piece of the curriculum's own work, if any is due. Its cost joins the next step's."""
        started = time.perf_counter()
        if done := side_step(self.curriculum):
            self.solver.extra.seconds += time.perf_counter() - started
        return done

    def _sample(self, count: int, seed: int, progress: Progress) -> list[Group]:
        s = self.settings
        assert s.group_size
        tasks = self.curriculum.propose(count)[:count]
        groups = self.solver.responder.respond(tasks, s.group_size, self.solver.sampling, seed, progress)
        groups = with_verdicts(groups, self.scoring.verdicts(groups, seed)) if groups else []
        return (
            [_overruled(group, CUT_OFF_VERDICTS[s.truncated]) for group in groups] if s.truncated != "grade" else groups
        )

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {"extra": asdict(self.solver.extra)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A checkpoint need only hold the parts that its method uses."""
        for name, part in self._parts().items():
            if name in state:
                part.load_state_dict(state[name])
        vars(self.solver.extra).update(state.get("extra", {}))

    def _parts(self) -> dict[str, Any]:
        return {
            "learner": self.solver.learner,
            "curriculum": self.curriculum,
            "scoring": self.scoring,
            "guard": self.guard,
        }


def _with_extra(metrics: dict[str, Any], extra: ExtraWork) -> dict[str, Any]:
    totals = {name: metrics[name] + amount for name, amount in asdict(extra).items()}
    return metrics | totals | ({"extra_rollouts": extra.rollouts} if extra.rollouts else {})


def _overruled(group: Group, cut_off: Verdict) -> Group:
    pairs = zip(group.rollouts, group.verdicts, strict=True)
    return replace(
        group, verdicts=tuple(cut_off if r.finish == "length" and v.score is not None else v for r, v in pairs)
    )


def group_metrics(groups: list[Group]) -> dict[str, Any]:
    verdicts = [verdict for group in groups for verdict in group.verdicts]
    usable = [verdict for verdict in verdicts if verdict.score is not None]
    return {
        "reward": mean_or_none([reward for group in groups for reward in group.rewards]),
        "zero_variance_fraction": mean_or_none([not group.has_signal for group in groups]),
        "rollouts": len(verdicts),
        "generated_tokens": sum(group.generated_tokens for group in groups),
        "unscorable": len(verdicts) - len(usable),
        "well_formed": mean_or_none([verdict.well_formed for verdict in usable]),
        "cut_off": mean_or_none([rollout.finish == "length" for group in groups for rollout in group.rollouts]),
    }
