"""Opens some replies with a part of the solution, and imitates solutions. Both fade as the model solves more alone."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

from stepwell.core import Group, Metrics, State, Step, Task, derive_seed, mean_or_none
from stepwell.loop import Collector, Context
from stepwell.methods.hints.sft import as_lesson, check_lengths
from stepwell.methods.hints.solutions import after_start, longest_hint
from stepwell.methods.uniform import Uniform

if TYPE_CHECKING:
    from stepwell.engine.sampling import Progress

MOST_HINTED = 0.5
AIM = 0.5
"""The success rate of hinted replies that the hints' length aims at."""
PACE = 0.2
BATCHES = 3
"""Of solutions in a step. Where rewards are rare, a solution teaches more than a group does, and costs less."""
WEIGHT = 0.75
"""The most that a solution weighs in the mean over tokens, as a share of a group."""
FIRST_SOLUTIONS, FIRST_BATCHES = 1000, 7
"""Imitated before anything is sampled. That many batches take about as long as a step that samples."""


def _imitates_first(context: Context) -> bool:
    """Only where it was measured: until a small model has seen the solutions, they teach more than its replies do."""
    given = context.given
    in_math = all(task.kind == "math" for task in context.data)
    return "self-tuning" in given.traits and in_math and not (given.facts.large or given["targets"])


class Hinting(Collector):
    def __init__(self, context: Context) -> None:
        super().__init__(context.solver)
        self.context = context
        check_lengths(context)
        # Not the picks' own solutions: a teacher picks what the model can already do.
        self.solved = Uniform([task for task in context.data if task.solution], derive_seed(context.seed, "solutions"))
        self.need = 1.0
        """The recent share of unhinted groups in which no reply was right."""
        self.length = 1.0
        """As a share of the longest hint."""
        self.first = min(FIRST_SOLUTIONS, len(self.solved.tasks)) if _imitates_first(context) else 0
        """Solutions still to imitate before anything is sampled."""

    @property
    def samples(self) -> bool:
        return not self.first

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        rng = random.Random(derive_seed(seed, "hints"))
        hints = [self._hint(task) if rng.random() < MOST_HINTED * self.need else () for task in tasks]
        groups = self.solver.responder.respond(tasks, count, self.solver.sampling, seed, progress, hints)
        return [replace(group, hinted=bool(hint)) for group, hint in zip(groups, hints, strict=True)]

    def _hint(self, task: Task) -> tuple[int, ...]:
        text = (shown := longest_hint(task)) and after_start(shown, self.context.given["reply_start"])
        if not (text and (lesson := as_lesson(task, self.context))):
            return ()
        # Only tokens that the whole reply has too, so that the hint ends where the model would draw a token.
        pairs = zip(lesson.rollouts[0].token_ids, self.solver.responder.prompter.reply_tokens(text), strict=False)
        tokens = [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        return tuple(tokens[: round(self.length * len(tokens))])

    def lessons(self, step: Step, groups: Sequence[Group]) -> list[Group]:
        given = self.context.given
        self.least_batches = FIRST_BATCHES if self.first else BATCHES
        weight = 1.0 if self.first else WEIGHT * self.need * given["group_size"]
        tasks = self.solved.propose(min(self.least_batches * given["prompts_per_step"], len(self.solved.tasks)))
        self.first = max(0, self.first - len(tasks))
        solutions = [lesson for task in tasks if (lesson := as_lesson(task, self.context))]
        return [*groups, *(replace(solution, weight=weight) for solution in solutions)]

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
        return {"need": self.need, "length": self.length, "first": self.first, "solved": self.solved.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.need, self.length = state["need"], state["length"]
        self.first = state.get("first", 0)
        self.solved.load_state_dict(state["solved"])


def _success(groups: Sequence[Group]) -> float | None:
    return mean_or_none([verdict.solved for group in groups for verdict in group.verdicts if verdict.score is not None])
