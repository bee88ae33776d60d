"""Opens replies with a word that leads into a sum, and teaches the model to begin so by itself.

A small model is right far more often when it writes its sum down, but too seldom does so for rewards to teach it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepwell.core import Guidance, InputError, Sample, Step, Task
from stepwell.grading.numbers import parse_number
from stepwell.loop import Algorithm, Context, Method, Problems, RunConfig

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

PREFILL = "Calculation:"
WEIGHT = 2.0
"""About the advantage of a rare success."""


def asks_for_number(task: Task) -> bool:
    return task.kind == "math" and parse_number(task.answer or "") is not None


def _need_numbers(config: RunConfig, method: Method, problems: Problems) -> Problems:
    if not any(map(asks_for_number, problems.train)):
        raise InputError(f"--method {config.method} needs problems whose answers are numbers.")
    return problems


class Nudging(Algorithm):
    name = "nudge"

    def __init__(self, context: Context) -> None:
        self.prefill = context.model.renderer.completion_tokens(PREFILL)

    def guidance(self, tasks: Sequence[Task], seed: int) -> list[Guidance | None]:
        return [Guidance(self.prefill) if asks_for_number(task) else None for task in tasks]

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        tasks = (group.task for group in step.sampled if asks_for_number(group.task))
        return [Sample.of(model.renderer.encode(task), self.prefill, WEIGHT) for task in tasks]


NUDGE = Method(algorithms=(Nudging,), preparations=(_need_numbers,), is_single_turn=True)
