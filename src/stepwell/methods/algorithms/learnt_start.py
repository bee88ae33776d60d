"""Teaches the model to write the reply's start, so that it needs no prefill wherever it is served."""

from typing import TYPE_CHECKING

from stepwell.core import Sample, Step
from stepwell.loop import Algorithm, Context, Method
from stepwell.methods.algorithms.demonstrations import learns_start, start_sample

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

WEIGHT = 2.0
"""About the advantage of a rare success."""


class LearntStart(Algorithm):
    name = "learnt_start"

    def __init__(self, context: Context) -> None:
        self.context = context
        self.is_on = learns_start(context.config)

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        groups = step.admitted if self.is_on else ()
        return [start_sample(group.task, self.context, place, WEIGHT) for place, group in enumerate(groups)]


LEARNT_START = Method(algorithms=(LearntStart,))
