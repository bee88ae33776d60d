"""The TAROT paper's policies: weights and a schedule, fixed before training."""

from dataclasses import dataclass, replace

from stepwell.core import TIERS
from stepwell.methods.tarot.settings import TarotSettings

ByTier = dict[str, float]

FORWARD = TIERS
REVERSED = ("complex", "edge", "intermediate", "basic")
SWITCHES = (0.2, 0.4, 0.6)
UNIFORM, EASY_HEAVY, HARD_HEAVY = (0.25,) * 4, (0.35, 0.35, 0.15, 0.15), (0.15, 0.15, 0.35, 0.35)


def normalised(values: ByTier) -> ByTier:
    total = sum(values.values())
    return {tier: values[tier] / total if total else 0.0 for tier in TIERS}


@dataclass(frozen=True)
class FixedPolicy:
    tier_weights: tuple[float, ...]
    order: tuple[str, ...] = FORWARD
    switches: tuple[float, ...] = (0.0, 0.0, 0.0)
    """The shares of the run at which the second, third and fourth tier join the first."""
    shares: tuple[float, ...] | None = None

    @property
    def weights(self) -> ByTier:
        return dict(zip(TIERS, self.tier_weights, strict=True))

    def active(self, progress: float) -> list[str]:
        joined = self.order[: 1 + sum(progress >= switch for switch in self.switches)]
        return [tier for tier in joined if self.weights[tier]]

    def allocation(self, progress: float) -> ByTier:
        shares = dict(zip(TIERS, self.shares or UNIFORM, strict=True))
        return normalised({tier: shares[tier] * (tier in self.active(progress)) for tier in TIERS})

    def coefficients(self, progress: float) -> ByTier:
        """The paper's α·w if an allocation is given. Otherwise α is a mask, as in its code."""
        alpha = self.allocation(progress) if self.shares else dict.fromkeys(self.active(progress), 1.0)
        return {tier: alpha.get(tier, 0.0) * self.weights[tier] for tier in TIERS}


POLICIES = {
    "forward-uniform": FixedPolicy(UNIFORM, FORWARD, SWITCHES),
    "forward-bi": FixedPolicy(EASY_HEAVY, FORWARD, SWITCHES),
    "forward-ce": FixedPolicy(HARD_HEAVY, FORWARD, SWITCHES),
    "reversed-ce": FixedPolicy(HARD_HEAVY, REVERSED, SWITCHES),
    "basic-only": FixedPolicy((1, 0, 0, 0)),
    "complex-only": FixedPolicy((0, 0, 1, 0)),
    "edge-only": FixedPolicy((0, 0, 0, 1)),
    **dict.fromkeys(("average", "pass-all", "custom"), FixedPolicy(UNIFORM)),
}


def fixed_policy(settings: TarotSettings) -> FixedPolicy:
    """The named policy, with whatever the user changed."""
    named = POLICIES[settings.tier_policy]
    weights = settings.tier_weights or named.tier_weights
    unscheduled_order = settings.tier_order and not any(named.switches)
    return replace(
        named,
        tier_weights=tuple(weight / sum(weights) for weight in weights) if settings.tier_weights else weights,
        order=settings.tier_order or named.order,
        switches=settings.tier_switches or (SWITCHES if unscheduled_order else named.switches),
        shares=settings.tier_allocation,
    )
