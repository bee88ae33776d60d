"""TTCS and R-Zero: a second policy writes the questions that the solver votes on."""

import math
from dataclasses import replace
from typing import Literal

from stepwell.core import Curriculum, ModelFacts
from stepwell.loop import Context, CurriculumContext, MakePicker, Method, RunConfig
from stepwell.methods.synthesis.report import SECTION
from stepwell.methods.synthesis.settings import (
    PhaseSettings,
    SynthesisPromptSettings,
    SynthesizerSettings,
    VariantRewardSettings,
)
from stepwell.methods.voting import TTRL, VOTING
from stepwell.methods.voting.settings import VoteSettings


def _synthesizer_defaults(config: RunConfig, model: ModelFacts) -> RunConfig:
    large, steps = model.large, 5 if model.large else 3
    return config.by_default(
        synthesizer_steps=0 if config.part(SynthesizerSettings).synthesizer_url else steps,
        synthesizer_questions=32 if large else 4,
        consistency_votes=10 if large else 8,
        synthesizer_lr=config.usual_learning_rate(model),
        synthesizer_temperature=1.0 if large else 0.8,
        synthesizer_max_new_tokens=min(1024 if large else 64, model.context // 2),
    )


def _ttcs_defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    # Many of a small model's variants make no sense, and it has no rollouts to spare for a filter.
    frontier, real_share = (0.25, 0.5) if model.large else (0.5, 0.75)
    config = config.by_default(frontier=frontier, real_share=real_share, solver_steps=15)
    # Without a filter, no group needs replacing, so a phase uses only its share of variants.
    phases = config.part(PhaseSettings)
    used = 1 - phases.real_share if config.part(VoteSettings).frontier == 0.5 else 1
    config = config.by_default(pool_size=math.ceil(used * phases.solver_steps * config.prompts_per_step))
    return _synthesizer_defaults(config, model)


def _rzero_defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    config = config.by_default(frontier=0.2, solver_steps=15 if model.large else 5)
    config = config.by_default(pool_size=config.part(PhaseSettings).solver_steps * config.prompts_per_step)
    return _synthesizer_defaults(config, model)


def _synthesized(base: Method, name: Literal["ttcs", "rzero"]) -> Method:
    def source(context: CurriculumContext, picker: MakePicker) -> Curriculum:
        from stepwell.methods.synthesis.source import CoEvolving

        assert isinstance(context, Context)  # No other trainer takes a method that votes.
        return CoEvolving(context, picker, name)

    return replace(
        base,
        source=source,
        settings=(*base.settings, PhaseSettings, SynthesizerSettings, VariantRewardSettings, SynthesisPromptSettings),
        defaults=(*base.defaults, _ttcs_defaults if name == "ttcs" else _rzero_defaults),
        sections=(SECTION, *base.sections),
    )


TTCS = _synthesized(TTRL, "ttcs")
RZERO = _synthesized(VOTING, "rzero")
