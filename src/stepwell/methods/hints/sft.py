"""Supervised training on worked solutions. Nothing is sampled."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from stepwell.core import Group, InputError, Step, Task, log
from stepwell.loop import Collector, Context
from stepwell.methods.hints.solutions import worked_reply

if TYPE_CHECKING:
    from stepwell.engine.sampling import Progress

SOLUTIONS_MEASURED = 200


def as_lesson(task: Task, context: Context) -> Group | None:
    return context.solver.lesson(task, worked_reply(task))


def share_too_long(context: Context) -> float:
    """Of the solutions, by a sample."""
    solved = [task for task in context.data if task.solution]
    return fmean([as_lesson(task, context) is None for task in solved[:: 1 + len(solved) // SOLUTIONS_MEASURED]] or [1])


def check_lengths(context: Context) -> None:
    if (share := share_too_long(context)) == 1:
        longest = context.solver.sampling.max_new_tokens
        raise InputError(f"The solutions don't fit in {longest} tokens. Raise --max-new-tokens.")
    if share:
        log.warning("About %.0f%% of the solutions exceed --max-new-tokens, and are skipped.", 100 * share)


class Supervised(Collector):
    def __init__(self, context: Context) -> None:
        super().__init__(context.solver)
        self.context = context
        check_lengths(context)

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        return [Group(task=task, rollouts=()) for task in tasks]

    def lessons(self, step: Step, groups: Sequence[Group]) -> list[Group]:
        return [lesson for group in step.sampled if (lesson := as_lesson(group.task, self.context))]
