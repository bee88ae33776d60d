"""Opens some replies with a part of the solution, and imitates solutions. Both fade as the model solves more alone."""

import random
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from stepwell.core import (
    Group,
    Guidance,
    InputError,
    Metrics,
    Sample,
    State,
    Step,
    Task,
    Tokens,
    derive_seed,
    mean_or_none,
)
from stepwell.kinds import kind_of
from stepwell.loop import Algorithm, Context, Method, Problems, RunConfig
from stepwell.methods.algorithms.demonstrations import after_start, check_lengths, known_sample
from stepwell.methods.curricula.uniform import Uniform
from stepwell.reports.charts import Chart, over_steps
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

MOST_HINTED = 0.5
AIM = 0.5
"""The success rate of hinted replies that the hints' length aims at."""
PACE = 0.2
BATCHES = 3
"""Of solutions in a step. Where rewards are rare, a solution teaches more than a group does, and costs less."""
WEIGHT = 0.75
"""The most that a solution weighs in the mean over tokens, as a share of a group."""


def longest_hint(task: Task) -> str:
    """The reply up to where the answer first shows, if its kind can find that place."""
    return kind_of(task).hint(task) if task.solution else ""


class Hinting(Algorithm):
    name = "hints"
    least_mini_batches = BATCHES

    def __init__(self, context: Context) -> None:
        self.context, self.config = context, context.config
        # Not the picks' own solutions: a teacher picks what the model can already do.
        solved = [task for task in context.data if task.solution]
        check_lengths(solved, context)
        self.solved = Uniform(solved, derive_seed(self.config.seed, "solutions"))
        self.need = 1.0
        """The recent share of unhinted groups in which no completion was right."""
        self.length = 1.0
        """As a share of the longest hint."""

    def guidance(self, tasks: Sequence[Task], seed: int) -> list[Guidance | None]:
        rng = random.Random(derive_seed(seed, "hints"))
        hints = [self._hint(task) if rng.random() < MOST_HINTED * self.need else () for task in tasks]
        return [Guidance(hint, is_hint=True) if hint else None for hint in hints]

    def _hint(self, task: Task) -> Tokens:
        shown = longest_hint(task)
        text = shown and after_start(shown, self.config.reply_start)
        if not (text and (solution := known_sample(task, self.context))):
            return ()
        # Only tokens that the whole solution has too, so that the hint ends where the model would draw a token.
        pairs = zip(solution.targets, self.context.model.renderer.completion_tokens(text), strict=False)
        tokens = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        return tuple(tokens[: round(self.length * len(tokens))])

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        weight = WEIGHT * self.need * self.config.group_size
        count = min(BATCHES * self.config.prompts_per_step, len(self.solved.tasks))
        return [sample for task in self.solved.propose(count) if (sample := known_sample(task, self.context, weight))]

    def after_step(self, step: Step) -> Metrics:
        hinted, alone = ([g for g in step.sampled if g.rewards and g.hinted == wanted] for wanted in (True, False))
        metrics: Metrics = {"hint_need": self.need, "hint_length": self.length}
        metrics |= {"hinted_success": (helped := _success(hinted)), "unhinted_success": _success(alone)}
        if helped is not None:
            self.length = min(1.0, max(0.0, self.length + PACE * (AIM - helped)))
        if (unsolved := mean_or_none([not _success([group]) for group in alone])) is not None:
            self.need += PACE * (unsolved - self.need)
        return metrics

    def state_dict(self) -> State:
        return {"need": self.need, "length": self.length, "solved": self.solved.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.need, self.length = state["need"], state["length"]
        self.solved.load_state_dict(state["solved"])


def _success(groups: Sequence[Group]) -> float | None:
    return mean_or_none([verdict.solved for group in groups for verdict in group.verdicts if verdict.score is not None])


def _need_solutions(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if not any(task.solution for task in problems.train):
        raise InputError(f"--method {config.method} needs worked solutions. Name them with --solution-column.")
    return problems


def _charts(run: RunFolder) -> list[Chart]:
    names = ("hint_need", "hint_length", "hinted_success", "unhinted_success")
    return over_steps("Hints", "Help fades as the model solves more alone.", list(run.table("metrics")), names)


HINTS = Method(
    algorithms=(Hinting,), preparations=(_need_solutions,), sections=(Section(charts=_charts),), is_single_turn=True
)
