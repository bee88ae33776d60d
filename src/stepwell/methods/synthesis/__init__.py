"""TTCS and R-Zero: the solver also trains on new questions, which are edited or written by a second policy."""

import math
from dataclasses import replace
from typing import Literal

from stepwell.core import Curriculum, ModelFacts
from stepwell.loop import Context, CurriculumContext, MakePicker, Method, Problems, RunConfig
from stepwell.loop.config import MINI_BATCHES
from stepwell.methods.synthesis.edited import MOST_LABELLED, Edited
from stepwell.methods.synthesis.edits import can_be_edited
from stepwell.methods.synthesis.report import SECTION
from stepwell.methods.synthesis.settings import (
    PhaseSettings,
    SynthesisPromptSettings,
    SynthesizerSettings,
    VariantRewardSettings,
)
from stepwell.methods.voting import TTRL, VOTING
from stepwell.methods.voting.settings import VoteSettings
from stepwell.rollouts.settings import usual_length

SHORTEST_LIMIT, LONGEST_LIMIT = 64, 1024
"""On the tokens in which a question is written."""


def _synthesizer_defaults(config: RunConfig, model: ModelFacts) -> RunConfig:
    longest = max(SHORTEST_LIMIT, config.stated.get("max_new_tokens", usual_length(model)))
    return config.by_default(
        synthesizer_steps=0 if config.part(SynthesizerSettings).synthesizer_url else 3,
        synthesizer_lr=config.usual_learning_rate(model),
        synthesizer_max_new_tokens=min(longest, LONGEST_LIMIT, model.context // 2),
    )


def _wants_a_writer(config: RunConfig) -> bool:
    """A saved config states the usual values too, and those say nothing."""
    parts = (SynthesizerSettings, SynthesisPromptSettings)
    usual = {name: field.default for part in parts for name, field in part.model_fields.items()}
    given = config.stated
    return "solver_steps" in given or any(given.get(name, value) != value for name, value in usual.items())


def _choose_variants(config: RunConfig, problems: Problems) -> RunConfig:
    targets = problems.targets
    can_edit = 2 * sum(map(can_be_edited, targets)) >= len(targets)
    config = config.by_default(variants="edited" if can_edit and not _wants_a_writer(config) else "written")
    if config.part(PhaseSettings).variants == "edited" and len(targets) <= MOST_LABELLED:
        # Labels that are fixed can't drift, so they bear as many updates as answers do.
        return config.by_default(mini_batches=min(MINI_BATCHES, config.prompts_per_step))
    return config


def _ttcs_defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    config = config.by_default(check_variants=True, frontier=0.5, solver_steps=15)
    # Without a filter, no group needs replacing, so a phase uses only its share of variants.
    phases = config.part(PhaseSettings)
    used = 1 - phases.real_share if config.part(VoteSettings).frontier == 0.5 else 1
    config = config.by_default(pool_size=math.ceil(used * phases.solver_steps * config.prompts_per_step))
    return _synthesizer_defaults(config, model)


def _rzero_defaults(config: RunConfig, method: Method, model: ModelFacts) -> RunConfig:
    config = config.by_default(frontier=0.2, solver_steps=5)
    config = config.by_default(pool_size=config.part(PhaseSettings).solver_steps * config.prompts_per_step)
    return _synthesizer_defaults(config, model)


def _synthesized(base: Method, name: Literal["ttcs", "rzero"]) -> Method:
    def source(context: CurriculumContext, picker: MakePicker) -> Curriculum:
        from stepwell.methods.synthesis.source import CoEvolving

        assert isinstance(context, Context)  # No other trainer takes a method that votes.
        if name == "ttcs" and context.config.part(PhaseSettings).variants == "edited":
            return Edited(context, picker)
        return CoEvolving(context, picker, name)

    return replace(
        base,
        source=source,
        settings=(*base.settings, PhaseSettings, SynthesizerSettings, VariantRewardSettings, SynthesisPromptSettings),
        defaults=(*base.defaults, _ttcs_defaults if name == "ttcs" else _rzero_defaults),
        choices=(_choose_variants,) if name == "ttcs" else (),
        sections=(SECTION, *base.sections),
    )


TTCS = _synthesized(TTRL, "ttcs")
RZERO = _synthesized(VOTING, "rzero")
