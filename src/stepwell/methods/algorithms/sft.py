"""Supervised training on worked solutions. Nothing is sampled."""

from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from stepwell.core import InputError, ModelFacts, Sample, Step, Task, log
from stepwell.kinds import worked_reply
from stepwell.loop import Algorithm, Context, Method, Problems, RunConfig
from stepwell.methods.algorithms.solutions import after_start

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

SOLUTIONS_MEASURED = 200


def solution_sample(task: Task, context: Context, weight: float = 1.0) -> Sample | None:
    text = after_start(worked_reply(task, context.config.answer_format), context.config.reply_start)
    return None if text is None else context.model.demonstration(task, text, weight)


def check_lengths(context: Context) -> None:
    solved = [task for task in context.data if task.solution]
    measured = solved[:: 1 + len(solved) // SOLUTIONS_MEASURED]
    skipped = fmean([solution_sample(task, context) is None for task in measured] or [1])
    cause = f"don't fit in {context.config.max_new_tokens} tokens"
    if context.config.reply_start:
        cause += " or can't follow --reply-start"
    if skipped == 1:
        raise InputError(f"The solutions {cause}. Raise --max-new-tokens.")
    if skipped:
        log.warning("About %.0f%% of the solutions %s, and are skipped.", 100 * skipped, cause)


class Supervised(Algorithm):
    name = "sft"
    wants_rollouts = False

    def __init__(self, context: Context) -> None:
        self.context = context
        check_lengths(context)

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        return [sample for group in step.sampled if (sample := solution_sample(group.task, self.context))]


def need_solutions(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if not any(task.solution for task in problems.train):
        raise InputError(f"--method {config.method} needs worked solutions. Name them with --solution-column.")
    return problems


def _only_solved(config: RunConfig, method: Method, problems: Problems) -> Problems:
    solved = [task for task in problems.train if task.solution]
    if unsolved := len(problems.train) - len(solved):
        log.warning("Left out %d training tasks without a worked solution.", unsolved)
    return replace(problems, train=solved, counts=problems.counts | {"without_solution": unsolved})


def _defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    return config.by_default(temperature=1.0)


SFT = Method(algorithms=(Supervised,), preparations=(need_solutions, _only_solved), defaults=(_defaults,))
