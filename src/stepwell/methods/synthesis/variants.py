"""A written question, and what it earns the synthesizer."""

from dataclasses import dataclass
from typing import Literal

from stepwell.core import Task
from stepwell.methods.synthesis.settings import VariantRewardSettings


@dataclass(kw_only=True)
class Variant:
    """A row of variants.jsonl."""

    id: str
    iteration: int
    synthesizer_step: int | None
    """None for a variant that was written for the solver's pool."""
    parent_id: str | None
    parent: str | None
    reply: str
    question: str | None
    """None if the reply is not valid."""
    reference_penalty: float
    cluster_penalty: float
    consistency: float | None = None
    """None until the solver has tried it."""
    capability: float | None = None
    reward: float | None = None

    def task(self) -> Task:
        assert self.question
        return Task(id=self.id, question=self.question)


@dataclass(frozen=True)
class VariantReward:
    method: Literal["ttcs", "rzero"]
    settings: VariantRewardSettings

    def capability(self, consistency: float) -> float:
        if self.method == "ttcs":
            return (4 * consistency * (1 - consistency)) ** self.settings.capability_power
        return min(consistency, 1 - consistency) * (2 if self.settings.synthesizer_reward == "paper" else 1)

    def total(self, capability: float | None, reference: float, cluster: float) -> float:
        """`capability` is None for a reply that is not valid."""
        s = self.settings
        reference, cluster = s.reference_penalty * reference, s.cluster_penalty * cluster
        if self.method == "rzero" and s.synthesizer_reward == "code":
            return (-1 if capability is None else capability) - cluster
        if capability is None:
            return 0.0
        kept = capability - reference if s.synthesizer_reward == "paper" else capability * (1 - reference)
        return max(0.0, kept - cluster)

    def score(self, variant: Variant, consistency: float | None) -> None:
        variant.consistency = consistency
        variant.capability = None if consistency is None else self.capability(consistency)
        variant.reward = self.total(variant.capability, variant.reference_penalty, variant.cluster_penalty)
