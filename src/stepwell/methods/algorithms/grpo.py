"""GRPO: a completion is reinforced by how far its reward lies above its group's."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from stepwell.core import Group, Sample, Step
from stepwell.core.settings import Settings, setting
from stepwell.loop import Algorithm, Context, Method
from stepwell.methods.aids import AidSettings
from stepwell.methods.algorithms.constants import without_constants

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

STD_FLOOR = 1e-4


class GrpoSettings(Settings):
    topic = "Updates"
    advantage: Literal["standardised", "centred"] = setting("standardised", "Whether to divide by the group's spread.")


def compute_advantages(rewards: Sequence[float], settings: GrpoSettings) -> list[float]:
    if len(set(rewards)) < 2:  # Equal rewards must give exactly zero, which their rounded mean might not.
        return [0.0] * len(rewards)
    mean = statistics.fmean(rewards)
    scale = statistics.stdev(rewards) + STD_FLOOR if settings.advantage == "standardised" else 1
    return [(reward - mean) / scale for reward in rewards]


def group_samples(group: Group, number: int, settings: GrpoSettings) -> list[Sample]:
    """Completions that couldn't be scored take no part in the update."""
    scorable = [r for r, verdict in zip(group.rollouts, group.verdicts, strict=True) if verdict.score is not None]
    return [
        replace(group.sample_of(rollout, advantage), group=number)
        for rollout, advantage in zip(scorable, compute_advantages(group.rewards, settings), strict=True)
    ]


class Grpo(Algorithm):
    name = "grpo"

    def __init__(self, context: Context) -> None:
        self.settings, self.aids = context.config.part(GrpoSettings), context.config.part(AidSettings)

    def samples(self, step: Step, model: "LocalModel") -> list[Sample]:
        samples = []
        for number, group in enumerate(step.admitted):
            if self.aids.discount_constants:
                group = without_constants(group)
            samples += group_samples(group, number, self.settings)
        return samples


GRPO = Method(algorithms=(Grpo,), settings=(GrpoSettings, AidSettings))
