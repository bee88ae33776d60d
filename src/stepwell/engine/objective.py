"""GRPO's advantages and per-token loss."""

import statistics
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from stepwell.core import Group
from stepwell.engine.passes import Sample

MAX_LOG_RATIO = 20.0
STD_FLOOR = 1e-4


@dataclass(frozen=True, kw_only=True)
class Objective:
    temperature: float = 1.0
    advantage: Literal["standardised", "centred"] = "standardised"
    clip_low: float = 0.2
    clip_high: float = 0.28
    clip_dual: float = 3.0
    kl: float = 0.0
    kl_estimator: Literal["weighted", "plain"] = "weighted"

    def samples(self, group: Group) -> list[Sample]:
        """The group's scorable responses with their advantages. The rest take no part in the update."""
        if group.imitated:
            return [Sample(group.prompt_ids, rollout.token_ids, (), group.weight) for rollout in group.rollouts]
        rewards = group.rewards
        # Equal rewards must give exactly zero, which their rounded mean might not.
        mean = statistics.fmean(rewards) if group.has_signal else next(iter(rewards), 0.0)
        scale = statistics.stdev(rewards) + STD_FLOOR if group.has_signal and self.advantage == "standardised" else 1
        return [
            Sample(group.prompt_ids, rollout.token_ids, rollout.logprobs, group.weight * (verdict.score - mean) / scale)
            for rollout, verdict in zip(group.rollouts, group.verdicts, strict=True)
            if verdict.score is not None
        ]

    def policy_loss(self, ratio: Tensor, advantages: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's loss, and whether a clip removed its gradient."""
        bounded = torch.where(
            advantages >= 0,
            ratio.clamp(max=1 + self.clip_high),
            ratio.clamp(min=1 - self.clip_low, max=self.clip_dual or None),
        )
        return -advantages * bounded, (bounded != ratio) & (advantages != 0)


def probability_ratio(logprobs: Tensor, other_logprobs: Tensor) -> Tensor:
    return (logprobs - other_logprobs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """The low-variance estimator r − 1 − log r, where r is the reference's probability over the policy's."""
    ratio = probability_ratio(reference_logprobs, logprobs)
    return ratio - 1 - ratio.log()
