"""Watches training on majority votes, and keeps the last weights that looked healthy."""

from collections.abc import Sequence
from dataclasses import asdict, fields

from stepwell.core import Hook, Metrics, Row, State, Step, Summary, Tables, Task, derive_seed, log
from stepwell.core.given import Given
from stepwell.data.overlap import question_key
from stepwell.grading.voting import Voting, stated_answer
from stepwell.loop import Context, Problems, more_steps
from stepwell.methods.voting.collapse import Signals, read_signals, symptoms
from stepwell.methods.voting.settings import GuardSettings

ANCHOR_VOTES = 8
ANCHOR_TEMPERATURE = 0.7
PATIENCE = 2


def panel(targets: Sequence[Task], size: int) -> list[Task]:
    """By a hash, so that the file's order plays no part."""
    return sorted(targets, key=lambda task: derive_seed(question_key(task)))[:size]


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

    def before_step(self, number: int) -> None:
        if self.checks or number < self.first_step or not self.panel:
            return
        if number > self.first_step:
            log.info("The guard was off until now, so it takes the model after step %d as healthy.", number - 1)
        groups = self.solver.ask(
            self.panel, ANCHOR_VOTES, derive_seed(self.given["seed"], "anchors"), ANCHOR_TEMPERATURE
        )
        self._anchors = [Voting(self.given["answer_format"], copied_votes=False)(group).answer for group in groups]
        self._check(number - 1)

    def after_step(self, step: Step) -> Metrics:
        due = (step.number - self.first_step + 1) % self.settings.guard_every == 0 or step.number == self.plan.steps
        if not (self.panel and self.checks and due):
            return {}
        check = self._check(step.number)
        if check["symptoms"]:
            log.warning("Step %d: the model may be collapsing: %s.", step.number, "; ".join(check["symptoms"]))
        return {"guard": {name: value for name, value in check.items() if name not in ("step", "answers")}}

    def _check(self, step: int) -> Row:
        groups = self.solver.ask(self.panel, 1, seed=0, temperature=0)
        answers = [stated_answer(group.task, group.rollouts[0], self.given["answer_format"]) for group in groups]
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

    def conclude(self) -> Summary:
        """Goes back to the last healthy weights if the latest are not. Returns the summary's account of that."""
        if not self.checks:
            return {}
        if self.panel and not self.stops and self.checks[-1]["step"] < self.plan.steps:  # Time ran out early.
            self._check(self.plan.steps)
        last = kept = self.checks[-1]
        if last["symptoms"] and self.settings.guard == "stop":
            kept = [check for check in self.checks if not check["symptoms"]][-1]
            self.solver.learner.load_weights(self._healthy_weights)
        steps = {"last_step": last["step"], "kept_step": kept["step"]}
        return {"guard": {"stopped": self.stops, **steps, "symptoms": last["symptoms"]}}

    def tables(self) -> Tables:
        return {"guard": self.checks} if self.checks else {}

    def state_dict(self) -> State:
        return {"checks": self.checks, "anchors": self._anchors, "healthy_weights": self._healthy_weights}

    def load_state_dict(self, state: State) -> None:
        self.checks, self._anchors, self._healthy_weights = state["checks"], state["anchors"], state["healthy_weights"]


def way_on(given: Given, summary: Summary) -> str | None:
    """A run that the guard cut short or set back stays so for as long as the guard may stop it."""
    guard = summary.get("guard", {})
    if guard and guard["kept_step"] < guard["last_step"] and given["guard"] != "stop":
        return None
    return "--guard warn" if guard.get("stopped") else more_steps(given, summary)
