"""TAROT's adaptive mode, which is Stepwell's and not the paper's: weights and allocation follow the pass rates."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field

from stepwell.core import TIERS
from stepwell.methods.tarot.policies import FORWARD, REVERSED, ByTier, normalised

WEIGHT_FLOOR = 0.1
MEMORY = 0.75
"""The share of a running rate that survives a step."""
STRONG = {"basic": 0.7, "complex": 0.4}
WITHIN_REACH = (0.02, 0.1)
"""A tier's own rates between which it is let in."""
READY = (0.1, 0.6)
"""A tier's rates between which the next one opens."""
UPKEEP = 0.05
"""What a mastered tier still asks for."""


def _ramp(value: float, span: tuple[float, float]) -> float:
    return min(1.0, max(0.0, (value - span[0]) / (span[1] - span[0])))


def progression(rates: Mapping[str, float]) -> tuple[tuple[str, ...], str]:
    """The order of the tiers for a model with these pass rates, and why."""
    seen = " and ".join(f"{rates[tier]:.0%} of {tier} tests" for tier in STRONG)
    needed = " and ".join(f"{least:.0%}" for least in STRONG.values())
    if all(rates[tier] >= least for tier, least in STRONG.items()):
        return REVERSED, f"complex first: the model passes {seen}, so easy tests have little to teach it"
    return FORWARD, f"easy to hard: the model passes {seen}, and starting with complex tests takes {needed}"


@dataclass
class Controller:
    rates: ByTier
    order: tuple[str, ...] = FORWARD
    present: tuple[str, ...] = field(default=TIERS)
    """The tiers that the data has. The others can't hold up those after them."""

    def observe(self, rates: Mapping[str, float]) -> None:
        self.rates |= {tier: MEMORY * self.rates[tier] + (1 - MEMORY) * rate for tier, rate in rates.items()}

    @property
    def weights(self) -> ByTier:
        return normalised({tier: 1 / (self.rates[tier] + WEIGHT_FLOOR) for tier in TIERS})

    @property
    def allocation(self) -> ByTier:
        """A tier gets training as far as it is unmastered, within reach, and opened by the tiers before it."""
        demand, opened = dict.fromkeys(TIERS, 0.0), 1.0
        for place, tier in enumerate(tier for tier in self.order if tier in self.present):
            rate = self.rates[tier]
            demand[tier] = opened * (_ramp(rate, WITHIN_REACH) if place else 1.0) * (1 - rate + UPKEEP)
            opened *= _ramp(rate, READY)
        return normalised(demand)

    def assign(self, groups: int, seed: int) -> list[str]:
        """A tier for each group, by systematic sampling, so that even one step is close to the allocation."""
        rng, assigned, reached = random.Random(seed), list[str](), 0.0
        offset = rng.random()
        for tier, share in self.allocation.items():
            reached += share * groups
            assigned += [tier] * (min(groups, int(round(reached, 9) + offset)) - len(assigned))
        return rng.sample(assigned, groups)

    def coefficients(self, tier: str) -> ByTier:
        """A group is graded on its tier and those before it. Alone, a tier's weight would cancel in the advantage."""
        counted = self.order[: self.order.index(tier) + 1]
        return normalised({other: weight * (other in counted) for other, weight in self.weights.items()})
