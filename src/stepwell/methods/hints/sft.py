"""Supervised training on worked solutions. Nothing is sampled."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from stepwell.core import Group, InputError, Step, Task, log
from stepwell.kinds import worked_reply
from stepwell.loop import Collector, Context
from stepwell.methods.hints.solutions import after_start

if TYPE_CHECKING:
    from stepwell.engine.sampling import Progress

SOLUTIONS_MEASURED = 200


def as_lesson(task: Task, context: Context) -> Group | None:
    text = after_start(worked_reply(task, context.given["answer_format"]), context.given["reply_start"])
    return None if text is None else context.solver.lesson(task, text)


def share_skipped(context: Context) -> float:
    """Of the solutions, by a sample."""
    solved = [task for task in context.data if task.solution]
    return fmean([as_lesson(task, context) is None for task in solved[:: 1 + len(solved) // SOLUTIONS_MEASURED]] or [1])


def check_lengths(context: Context) -> None:
    share, longest = share_skipped(context), context.solver.sampling.max_new_tokens
    cause = f"don't fit in {longest} tokens" + (
        " or can't follow --reply-start" if context.given["reply_start"] else ""
    )
    if share == 1:
        raise InputError(f"The solutions {cause}. Raise --max-new-tokens.")
    if share:
        log.warning("About %.0f%% of the solutions %s, and are skipped.", 100 * share, cause)


class Supervised(Collector):
    def __init__(self, context: Context) -> None:
        super().__init__(context.solver)
        self.context = context
        check_lengths(context)

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        return [Group(task=task, rollouts=()) for task in tasks]

    def lessons(self, step: Step, groups: Sequence[Group]) -> list[Group]:
        return [lesson for group in step.sampled if (lesson := as_lesson(group.task, self.context))]
