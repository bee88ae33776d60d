"""Watches training on majority votes, and keeps the last weights that held to the starting model's votes."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace

from stepwell.core import Hook, Metrics, Row, State, Step, Summary, Tables, Task, derive_seed, log
from stepwell.data.overlap import question_key
from stepwell.kinds import stated_answer
from stepwell.loop import Context, Problems, RunConfig, more_steps
from stepwell.loop.best_checkpoint import BestCheckpoint, near_the_best
from stepwell.methods.curricula.staged import switch_step
from stepwell.methods.voting.collapse import Signals, agreements, read_signals, symptoms
from stepwell.methods.voting.scorer import voting_rule
from stepwell.methods.voting.settings import GuardSettings

ANCHOR_VOTES = 8
ANCHOR_TEMPERATURE = 0.7
PATIENCE = 2


def panel(targets: Sequence[Task], size: int) -> list[Task]:
    """By a hash, so that the file's order plays no part."""
    return sorted(targets, key=lambda task: derive_seed(question_key(task)))[:size]


def _signals_of(check: Row) -> Signals:
    return Signals(**{field.name: check[field.name] for field in fields(Signals)})


class Guard(Hook):
    name = "guard"

    def __init__(self, context: Context, problems: Problems) -> None:
        self.context, self.config, self.settings = context, context.config, context.config.part(GuardSettings)
        self.first_step = 1 + switch_step(self.config)
        self.panel = panel(context.targets if self.settings.guard != "off" else [], self.settings.guard_questions)
        self.best = BestCheckpoint(context, averages=bool(self.panel) and self.settings.guard == "stop")
        self.checks: list[Row] = []
        self._anchors: list[str | None] = []

    def before_step(self, number: int) -> None:
        if self.checks or number < self.first_step or not self.panel:
            return
        if number > self.first_step:
            log.info("The guard was off until now, so it takes the model after step %d as healthy.", number - 1)
        groups = self.context.ask(
            self.panel, ANCHOR_VOTES, derive_seed(self.config.seed, "anchors"), ANCHOR_TEMPERATURE
        )
        voting = replace(voting_rule(self.config), copied_votes=False)
        self._anchors = [voting(group).answer for group in groups]
        self._check(number - 1)

    def after_step(self, step: Step) -> Metrics:
        due = (
            step.number - self.first_step + 1
        ) % self.settings.guard_every == 0 or step.number == self.context.plan.steps
        if self.checks:
            self.best.update_average(step.number - self.checks[0]["step"])
        if not (self.panel and self.checks and due):
            return {}
        check = self._check(step.number)
        if check["symptoms"]:
            log.warning("Step %d: the model may be collapsing: %s.", step.number, "; ".join(check["symptoms"]))
        return {"guard": {name: value for name, value in check.items() if name not in ("step", "answers")}}

    def _check(self, step: int) -> Row:
        groups = self.best.ask(self.panel, self.best.average)
        answers = [stated_answer(group.task, group.rollouts[0], self.config.answer_format) for group in groups]
        signals = read_signals(groups, answers, self._anchors)
        healthy = [check for check in self.checks if not check["symptoms"]]
        found = symptoms(list(map(_signals_of, healthy)), signals, len(self.panel)) if healthy else []
        if kept := not found and (not healthy or self._near_the_best(answers, healthy)):
            self.best.keep(self.best.average)
        self.checks.append({"step": step, **asdict(signals), "symptoms": found, "kept": kept, "answers": answers})
        return self.checks[-1]

    def _near_the_best(self, answers: Sequence[str | None], healthy: Sequence[Row]) -> bool:
        best = max(healthy, key=lambda check: check["anchored"])
        return near_the_best(agreements(answers, self._anchors), [agreements(best["answers"], self._anchors)])

    @property
    def stops(self) -> bool:
        return self.settings.guard == "stop" and sum(bool(c["symptoms"]) for c in self.checks[-PATIENCE:]) == PATIENCE

    def conclude(self) -> Summary:
        """Takes the last weights that were kept. Returns the summary's account of that."""
        if not self.checks:
            return {}
        if self.panel and not self.stops and self.checks[-1]["step"] < self.context.plan.steps:  # Time ran out early.
            self._check(self.context.plan.steps)
        last = kept = self.checks[-1]
        if self.settings.guard == "stop":
            kept = [check for check in self.checks if check["kept"]][-1]
            self.best.restore()
        steps = {"last_step": last["step"], "kept_step": kept["step"]}
        return {"guard": {"stopped": self.stops, **steps, "symptoms": last["symptoms"]}}

    def tables(self) -> Tables:
        return {"guard": self.checks} if self.checks else {}

    def state_dict(self) -> State:
        weights = {"healthy_weights": self.best.kept, "average": self.best.average}
        return {"checks": self.checks, "anchors": self._anchors, **weights}

    def load_state_dict(self, state: State) -> None:
        self.checks, self._anchors, self.best.kept = state["checks"], state["anchors"], state["healthy_weights"]
        self.best.average = state["average"] if self.best.averages else {}


def resume_hint(config: RunConfig, summary: Summary) -> str | None:
    """A run that the guard cut short or set back stays so for as long as the guard may stop it."""
    guard = summary.get("guard", {})
    if guard and guard["kept_step"] < guard["last_step"] and config.part(GuardSettings).guard != "stop":
        return None
    return "--guard warn" if guard.get("stopped") else more_steps(config, summary)
