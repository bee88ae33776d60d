"""The settings of TAROT's reward."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stepwell.core import TIERS
from stepwell.core.settings import LARGEST, Listed, Settings, setting

Numbers = Annotated[tuple[Annotated[float, Field(ge=0, le=LARGEST)], ...], Listed]
Names = Annotated[tuple[str, ...], Listed]
TierPolicy = Literal[
    "adaptive",
    "forward-uniform",
    "forward-bi",
    "forward-ce",
    "reversed-ce",
    "basic-only",
    "complex-only",
    "edge-only",
    "average",
    "pass-all",
    "custom",
]


class TarotSettings(Settings):
    topic = "Tiered tests"
    tier_policy: TierPolicy = setting(
        "pass-all", "Default: pass-all, or custom with your own weights or schedule.", derived=True
    )
    tier_weights: Numbers | None = setting(None, "Weights of basic, intermediate, complex and edge, as 4,3,2,1.")
    tier_allocation: Numbers | None = setting(None, "The paper's fixed allocation, in the same order.", expert=True)
    tier_order: Names | None = setting(None, "All four tiers, in the order in which they join the reward.", expert=True)
    tier_switches: Numbers | None = setting(
        None, "Shares of the run at which the later three join, as 0.2,0.4,0.6.", expert=True
    )
    probe_tasks: int = setting(
        32, "Problems that adaptive mode tries, twice each, before the first step.", ge=1, expert=True
    )
    format_reward: float = setting(0.0, "Added for a response that holds a program.", ge=0)

    @property
    def is_customised(self) -> bool:
        return bool(self.tier_weights or self.tier_allocation or self.tier_switches)

    @model_validator(mode="after")
    def _usable_policy(self) -> Self:
        for flag, values in (("--tier-weights", self.tier_weights), ("--tier-allocation", self.tier_allocation)):
            if values is not None and (len(values) != len(TIERS) or not any(values)):
                raise ValueError(f"{flag} needs four numbers, not all 0, for {', '.join(TIERS)}.")
        if self.tier_order is not None and sorted(self.tier_order) != sorted(TIERS):
            raise ValueError(f"--tier-order must name each of {', '.join(TIERS)} once.")
        if (at := self.tier_switches) is not None and (len(at) != 3 or list(at) != sorted(at) or at[-1] > 1):
            raise ValueError("--tier-switches needs three rising shares of the run, such as 0.2,0.4,0.6.")
        if (
            self.is_customised
            and "tier_policy" in self.model_fields_set
            and self.tier_policy in ("adaptive", "pass-all")
        ):
            raise ValueError(f"--tier-policy {self.tier_policy} takes no weights, allocation or switches.")
        return self
