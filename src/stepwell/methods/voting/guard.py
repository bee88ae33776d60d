"""Watches training on majority votes, and keeps the last weights that held to the starting model's votes."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace

from stepwell.core import Hook, Metrics, Row, State, Step, Summary, Tables, Task, derive_seed, log
from stepwell.core.given import Given
from stepwell.data.overlap import question_key
from stepwell.kinds import stated_answer
from stepwell.loop import Context, Problems, more_steps
from stepwell.loop.keeping import averaged, copied_weights, near_the_best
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
        self.given, self.settings, self.solver = context.given, context.given.part(GuardSettings), context.solver
        self.plan = context.plan
        self.first_step = 1 + (self.given["switch_step"] or 0)
        self.panel = panel(context.targets if self.settings.guard != "off" else [], self.settings.guard_questions)
        self.checks: list[Row] = []
        self._anchors: list[str | None] = []
        self._healthy_weights: State = {}
        # Full weights would need two more models' memory.
        self._averages = bool(self.panel and self.settings.guard == "stop" and self.given["lora_rank"])
        self._average: State = {}

    def before_step(self, number: int) -> None:
        if self.checks or number < self.first_step or not self.panel:
            return
        if number > self.first_step:
            log.info("The guard was off until now, so it takes the model after step %d as healthy.", number - 1)
        groups = self.solver.ask(
            self.panel, ANCHOR_VOTES, derive_seed(self.given["seed"], "anchors"), ANCHOR_TEMPERATURE
        )
        voting = replace(voting_rule(self.given), copied_votes=False)
        self._anchors = [voting(group).answer for group in groups]
        self._check(number - 1)

    def after_step(self, step: Step) -> Metrics:
        due = (step.number - self.first_step + 1) % self.settings.guard_every == 0 or step.number == self.plan.steps
        if self._averages and self.checks:
            self._average = averaged(self._average, self.solver, step.number - self.checks[0]["step"])
        if not (self.panel and self.checks and due):
            return {}
        check = self._check(step.number)
        if check["symptoms"]:
            log.warning("Step %d: the model may be collapsing: %s.", step.number, "; ".join(check["symptoms"]))
        return {"guard": {name: value for name, value in check.items() if name not in ("step", "answers")}}

    def _check(self, step: int) -> Row:
        with self.solver.learner.trying(self._average):
            groups = self.solver.ask(self.panel, 1, seed=0, temperature=0)
        answers = [stated_answer(group.task, group.rollouts[0], self.given["answer_format"]) for group in groups]
        signals = read_signals(groups, answers, self._anchors)
        healthy = [check for check in self.checks if not check["symptoms"]]
        found = symptoms(list(map(_signals_of, healthy)), signals, len(self.panel)) if healthy else []
        if kept := not found and (not healthy or self._near_the_best(answers, healthy)):
            self._healthy_weights = self._average or copied_weights(self.solver)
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
        if self.panel and not self.stops and self.checks[-1]["step"] < self.plan.steps:  # Time ran out early.
            self._check(self.plan.steps)
        last = kept = self.checks[-1]
        if self.settings.guard == "stop":
            kept = [check for check in self.checks if check.get("kept", not check["symptoms"])][-1]
            self.solver.learner.load_weights(self._healthy_weights)
        steps = {"last_step": last["step"], "kept_step": kept["step"]}
        return {"guard": {"stopped": self.stops, **steps, "symptoms": last["symptoms"]}}

    def tables(self) -> Tables:
        return {"guard": self.checks} if self.checks else {}

    def state_dict(self) -> State:
        weights = {"healthy_weights": self._healthy_weights, "average": self._average}
        return {"checks": self.checks, "anchors": self._anchors, **weights}

    def load_state_dict(self, state: State) -> None:
        self.checks, self._anchors, self._healthy_weights = state["checks"], state["anchors"], state["healthy_weights"]
        self._average = state.get("average", {}) if self._averages else {}


def way_on(given: Given, summary: Summary) -> str | None:
    """A run that the guard cut short or set back stays so for as long as the guard may stop it."""
    guard = summary.get("guard", {})
    if guard and guard["kept_step"] < guard["last_step"] and given["guard"] != "stop":
        return None
    return "--guard warn" if guard.get("stopped") else more_steps(given, summary)
