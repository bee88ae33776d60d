"""The loss of each token."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

MAX_LOG_RATIO = 20.0


@dataclass(frozen=True, kw_only=True)
class Objective:
    temperature: float = 1.0
    clip_low: float = 0.2
    clip_high: float = 0.28
    clip_dual: float = 3.0
    kl: float = 0.0
    kl_estimator: Literal["weighted", "plain"] = "weighted"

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
