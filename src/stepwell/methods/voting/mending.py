"""Mending, with the vote in the place of the answer. It teaches a result that no reply has calculated rightly."""

from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING

from stepwell.core import Sample, Step
from stepwell.loop import Algorithm, Context
from stepwell.methods.aids import AidSettings
from stepwell.methods.algorithms.mending import SHORT_REPLY, mended_sample
from stepwell.methods.voting.scorer import label_of

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel


class VotedMending(Algorithm):
    name = "voted_mending"

    def __init__(self, context: Context) -> None:
        self.context, self.is_on = context, context.config.part(AidSettings).mending

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        samples = []
        for group in step.sampled if self.is_on else ():
            is_short = median(len(rollout.token_ids) for rollout in group.rollouts) <= SHORT_REPLY
            if group.task.labelled or not is_short or not (label := label_of(group, self.context.config)):
                continue
            if sample := mended_sample(replace(group, task=replace(group.task, answer=label)), self.context):
                samples.append(replace(sample, group=step.place_of(group)))
        return samples
