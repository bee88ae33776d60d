"""Opens replies with a word that leads into a sum, and teaches the model to begin so by itself.

A small model is right far more often when it writes its sum down, but too seldom does so for rewards to teach it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from stepwell.core import Group, InputError, Rollout, Step, Task
from stepwell.core.given import Given
from stepwell.grading.numbers import parse_number
from stepwell.loop import Collector, Context, Method, Problems

if TYPE_CHECKING:
    from stepwell.engine.sampling import Progress

OPENING = "Calculation:"
WEIGHT = 2.0
"""About the advantage of a rare success."""


def asks_for_number(task: Task) -> bool:
    return task.kind == "math" and parse_number(task.answer or "") is not None


def _need_numbers(given: Given, problems: Problems) -> Problems:
    if not any(map(asks_for_number, problems.train)):
        raise InputError(f"--method {given['method']} needs problems whose answers are numbers.")
    return problems


class Nudging(Collector):
    def __init__(self, context: Context) -> None:
        super().__init__(context.solver)
        self.opening = self.solver.responder.prompter.reply_tokens(OPENING)
        # The opening counts towards a reply's length, as it will when the model writes it.
        room = max(1, self.solver.sampling.max_new_tokens - len(self.opening))
        self.sampling = replace(self.solver.sampling, max_new_tokens=room)

    def openings(self, tasks: Sequence[Task]) -> list[tuple[int, ...]]:
        return [self.opening if asks_for_number(task) else () for task in tasks]

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        return self.solver.responder.respond(tasks, count, self.sampling, seed, progress, self.openings(tasks))

    def greedy(self, tasks: Sequence[Task]) -> list[Group]:
        """Unscored groups beyond a step's own. They count in the run's cost."""
        sampling = replace(self.sampling, temperature=0)
        return self.solver.extra.counted(
            self.solver.responder.respond(tasks, 1, sampling, seed=0, openings=self.openings(tasks))
        )

    def lessons(self, step: Step, groups: Sequence[Group]) -> list[Group]:
        opening, prompter = (Rollout(text=OPENING, token_ids=self.opening),), self.solver.responder.prompter
        openings = [
            Group(task=task, prompt_ids=prompter.encode(task), rollouts=opening, imitated=True, weight=WEIGHT)
            for task in filter(asks_for_number, (group.task for group in step.sampled))
        ]
        return [*groups, *openings]


NUDGE = Method(collector=Nudging, preparations=(_need_numbers,))
