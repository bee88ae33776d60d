"""TTCS and R-Zero: a second policy writes the questions that the solver votes on."""

from dataclasses import replace
from typing import Literal

from stepwell.core import Curriculum
from stepwell.loop import Context, MakePicker, Method
from stepwell.methods.ttcs.report import SECTION
from stepwell.methods.ttcs.settings import (
    PhaseSettings,
    SynthesisPromptSettings,
    SynthesizerSettings,
    VariantRewardSettings,
)
from stepwell.methods.voting import TTRL, VOTING


def _synthesized(base: Method, name: Literal["ttcs", "rzero"], frontier: float) -> Method:
    def source(context: Context, picker: MakePicker) -> Curriculum:
        from stepwell.methods.ttcs.source import CoEvolving

        return CoEvolving(context, picker, name)

    return replace(
        base,
        source=source,
        settings=(*base.settings, PhaseSettings, SynthesizerSettings, VariantRewardSettings, SynthesisPromptSettings),
        defaults={**base.defaults, "frontier": lambda _: frontier},
        sections=(SECTION, *base.sections),
    )


TTCS = _synthesized(TTRL, "ttcs", 0.25)
RZERO = _synthesized(VOTING, "rzero", 0.2)
