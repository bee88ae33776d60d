"""The settings of the synthesizer."""

from typing import Literal, Self

from pydantic import model_validator

from stepwell.core.settings import MANY, EndpointUrl, KeyVariable, PathText, Settings, TextList, setting

TOPIC = "The synthesizer"


class PhaseSettings(Settings):
    topic = TOPIC
    variants: Literal["edited", "written"] = setting(
        "written",
        "Whether ttcs edits targets, or has a model write. Default: edited if half allow it, and no writer is set up.",
        derived=True,
    )
    check_variants: bool = setting(
        True, "Train on a written variant only if most replies agree on it. Default: on.", derived=True, expert=True
    )
    solver_steps: int = setting(
        15, "Solver steps after each phase of writing. Default: 15, or 5 for rzero.", derived=True, ge=1
    )
    pool_size: int = setting(
        120,
        "Variants written for each solver phase. Default: as many as it may use.",
        derived=True,
        ge=1,
        le=10**7,
        expert=True,
    )
    real_share: float = setting(0.75, "The least share of targets in a ttcs pool.", ge=0, le=0.95, expert=True)
    phase_reset: bool = setting(
        False, "Begin each phase with a fresh optimizer, and its own KL reference.", expert=True
    )


class SynthesizerSettings(Settings):
    topic = TOPIC
    synthesizer_steps: int = setting(
        0, "Synthesizer steps in an iteration. 0 freezes it. Default: 3.", derived=True, ge=0
    )
    synthesizer_questions: int = setting(4, "Groups in a synthesizer step.", ge=1, le=MANY, expert=True)
    synthesizer_group_size: int = setting(4, "Variants in each of those groups.", ge=2, le=MANY, expert=True)
    consistency_votes: int = setting(8, "Responses that score a variant.", ge=2, le=MANY, expert=True)
    synthesizer_lr: float = setting(3e-4, "Default: the usual --lr.", derived=True, ge=0)
    synthesizer_temperature: float = setting(0.8, "For writing variants.", ge=0.01, expert=True)
    synthesizer_max_new_tokens: int = setting(64, "Default: --max-new-tokens, within 64 to 1024.", derived=True, ge=1)
    synthesizer_model: PathText | None = setting(None, "Another model, or the endpoint's name for it.", path=str)
    synthesizer_url: EndpointUrl | None = setting(
        None, "An OpenAI-compatible endpoint as a frozen synthesizer.", varies="on resume"
    )
    synthesizer_key_env: KeyVariable = setting(
        "STEPWELL_WRITER_KEY", "Environment variable with the endpoint's key.", varies="freely"
    )

    @model_validator(mode="after")
    def _usable_synthesizer(self) -> Self:
        if self.synthesizer_url and not self.synthesizer_model:
            raise ValueError("--synthesizer-url needs --synthesizer-model, with the endpoint's name for the model.")
        if self.synthesizer_url and self.synthesizer_steps:
            raise ValueError("A model behind --synthesizer-url can't be trained. Leave out --synthesizer-steps.")
        return self


class VariantRewardSettings(Settings):
    topic = TOPIC
    synthesizer_reward: Literal["paper", "code"] = setting(
        "code", "Combine the reward's parts as the paper does, or as its official code does.", expert=True
    )
    capability_power: float = setting(1.2, "The exponent of the capability reward.", gt=0, expert=True)
    reference_penalty: float = setting(
        1.0, "Weight of the penalty for resembling the parent. 0 is off.", ge=0, expert=True
    )
    cluster_penalty: float = setting(
        1.0, "Weight of the penalty for resembling other variants. 0 is off.", ge=0, expert=True
    )


class SynthesisPromptSettings(Settings):
    topic = TOPIC
    synthesizer_prompt: str | None = setting(None, "Your own prompt, with {question} where the parent goes.")
    synthesizer_examples: TextList = setting([], "Examples to show first: a question, then a reply, and so on.")
    synthesizer_box: bool = setting(
        False, "A variant is valid only with a boxed answer, which is never used.", expert=True
    )

    @model_validator(mode="after")
    def _paired_examples(self) -> Self:
        if len(self.synthesizer_examples) % 2:
            raise ValueError("--synthesizer-examples come in pairs: a question, then a reply.")
        return self
