"""Watches training on majority votes, and keeps the last weights that looked healthy."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from stepwell.core.records import Task
from stepwell.core.seeds import derive_seed
from stepwell.data.overlap import question_key
from stepwell.grading.voting import Voting, stated_answer
from stepwell.loop.solver import TrainedSolver
from stepwell.methods.voting.collapse import Signals, read_signals, symptoms
from stepwell.settings.commands import TrainSettings

log = logging.getLogger(__name__)

ANCHOR_VOTES = 8
ANCHOR_TEMPERATURE = 0.7
PATIENCE = 2


def panel(targets: Sequence[Task], size: int) -> list[Task]:
    """By a hash, so that the file's order plays no part."""
    return sorted(targets, key=lambda task: derive_seed(question_key(task)))[:size]


class Guard:
    def __init__(self, settings: TrainSettings, targets: Sequence[Task], solver: TrainedSolver) -> None:
        self.settings, self.solver = settings, solver
        self.first_step = 1 + (settings.switch_step or 0)
        watched = targets if settings.label_free and settings.guard != "off" else []
        self.panel = panel(watched, settings.guard_questions)
        self.checks: list[dict[str, Any]] = []
        self._anchors: list[str | None] = []
        self._healthy_weights: dict[str, Any] = {}

    def before_step(self, step: int) -> None:
        if step != self.first_step or not self.panel:
            return
        s = self.settings
        groups = self.solver.ask(self.panel, ANCHOR_VOTES, derive_seed(s.seed, "anchors"), ANCHOR_TEMPERATURE)
        self._anchors = [Voting(s.answer_format, copied_votes=False)(group).answer for group in groups]
        self._check(step - 1)

    def after_step(self, step: int) -> dict[str, Any]:
        taken = step - self.first_step + 1
        if not (self.panel and self.checks) or (taken % self.settings.guard_every and step != self.settings.steps):
            return {}
        check = self._check(step)
        if check["symptoms"]:
            log.warning("Step %d: the model may be collapsing: %s.", step, "; ".join(check["symptoms"]))
        return {"guard": {name: value for name, value in check.items() if name not in ("step", "answers")}}

    def _check(self, step: int) -> dict[str, Any]:
        groups = self.solver.ask(self.panel, 1, seed=0, temperature=0)
        answers = [stated_answer(group.task, group.rollouts[0], self.settings.answer_format) for group in groups]
        signals = read_signals(groups, answers, self._anchors)
        healthy = [Signals(**{f.name: c[f.name] for f in fields(Signals)}) for c in self.checks if not c["symptoms"]]
        found = symptoms(healthy, signals, len(self.panel)) if healthy else []
        if not found:
            weights = self.solver.learner.weights()
            self._healthy_weights = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
        self.checks.append({"step": step, **asdict(signals), "symptoms": found, "answers": answers})
        return self.checks[-1]

    @property
    def stops(self) -> bool:
        return self.settings.guard == "stop" and sum(bool(c["symptoms"]) for c in self.checks[-PATIENCE:]) == PATIENCE

    def conclude(self) -> dict[str, Any] | None:
        """Goes back to the last healthy weights if the latest are not. Returns the summary's account of that."""
        if not self.checks:
            return None
        last = kept = self.checks[-1]
        if last["symptoms"] and self.settings.guard == "stop":
            kept = [check for check in self.checks if not check["symptoms"]][-1]
            self.solver.learner.load_weights(self._healthy_weights)
        return {
            "stopped": self.stops,
            "last_step": last["step"],
            "kept_step": kept["step"],
            "symptoms": last["symptoms"],
        }

    def state_dict(self) -> dict[str, Any]:
        return {"checks": self.checks, "anchors": self._anchors, "healthy_weights": self._healthy_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.checks, self._anchors, self._healthy_weights = state["checks"], state["anchors"], state["healthy_weights"]
