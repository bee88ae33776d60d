"""TTCS and R-Zero: a second policy writes the questions that the solver votes on."""

import math
from dataclasses import replace
from typing import Literal

from stepwell.core import Curriculum
from stepwell.core.given import Derive, Given, by_size
from stepwell.loop import Context, MakePicker, Method
from stepwell.methods.ttcs.report import SECTION
from stepwell.methods.ttcs.settings import (
    PhaseSettings,
    SynthesisPromptSettings,
    SynthesizerSettings,
    VariantRewardSettings,
)
from stepwell.methods.voting import TTRL, VOTING


def _synthesized(base: Method, name: Literal["ttcs", "rzero"], **defaults: Derive) -> Method:
    def source(context: Context, picker: MakePicker) -> Curriculum:
        from stepwell.methods.ttcs.source import CoEvolving

        return CoEvolving(context, picker, name)

    return replace(
        base,
        source=source,
        settings=(*base.settings, PhaseSettings, SynthesizerSettings, VariantRewardSettings, SynthesisPromptSettings),
        defaults={**base.defaults, **defaults},
        sections=(SECTION, *base.sections),
    )


def _pool_size(given: Given) -> int:
    """Without a filter, no group needs replacing, so a phase uses only its share of variants."""
    used = 1 - given["real_share"] if given["frontier"] == 0.5 else 1
    return math.ceil(used * given["solver_steps"] * given["prompts_per_step"])


# Many of a small model's variants make no sense, and it has no rollouts to spare for a filter.
TTCS = _synthesized(
    TTRL,
    "ttcs",
    frontier=by_size(0.5, 0.25),
    real_share=by_size(0.75, 0.5),
    solver_steps=lambda _: 15,
    pool_size=_pool_size,
)
RZERO = _synthesized(VOTING, "rzero", frontier=lambda _: 0.2)
