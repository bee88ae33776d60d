"""The settings of the methods that train without answers."""

from typing import Literal, Self

from pydantic import model_validator

from stepwell.core.endpoint_settings import EndpointUrl, KeyVariable
from stepwell.core.settings import PathText, Settings, TextList, setting

LABEL_FREE = frozenset({"ttrl", "ttcs", "rzero"})


class VoteSettings(Settings):
    votes: int | None = setting(None, "Responses that vote on each question. Default: the group alone.", ge=2)
    min_votes: int | None = setting(None, "A majority smaller than this rewards nothing. Default: by model size.", ge=1)
    min_share: float | None = setting(
        None, "Nor does one with no more than this share of the votes cast. Default: 0.5, or 0 from 1B.", ge=0, lt=1
    )
    copied_votes: bool | None = setting(
        None, "Let an answer vote even if it is a number from the question. Default: from 1B parameters."
    )
    frontier: float | None = setting(
        None, "Train on groups whose agreement is within this of 0.5. 0.5 is off. Default: by method.", ge=0, le=0.5
    )
    final_votes: int = setting(8, "Responses that vote on each target's final answer. 0 is off.", ge=0)
    switch_step: int | None = setting(None, "With two sources, the first one's steps. Default: half.", ge=1)
    guard: Literal["stop", "warn", "off"] = setting("stop", "What to do about signs of collapse.")
    guard_every: int = setting(3, "Steps between the guard's checks.", ge=1)
    guard_questions: int = setting(64, "Targets that the guard watches.", ge=1)


class SynthesisSettings(Settings):
    solver_steps: int | None = setting(None, "Solver steps in an iteration. Default: by model size.", ge=1)
    synthesizer_steps: int | None = setting(
        None, "Synthesizer steps in an iteration. 0 freezes it. Default: by model size.", ge=0
    )
    synthesizer_questions: int | None = setting(None, "Groups in a synthesizer step. Default: by model size.", ge=1)
    synthesizer_group_size: int = setting(4, "Variants in each of those groups.", ge=2)
    consistency_votes: int | None = setting(
        None, "Solver responses that score a variant. Default: 8, or 10 from 1B parameters.", ge=2
    )
    synthesizer_reward: Literal["paper", "code"] = setting(
        "code", "Combine the reward's parts as the paper does, or as its official code does."
    )
    capability_power: float = setting(1.2, "The exponent of the capability reward.", gt=0)
    reference_penalty: float = setting(1.0, "Weight of the penalty for resembling the parent. 0 is off.", ge=0)
    cluster_penalty: float = setting(1.0, "Weight of the penalty for resembling other variants. 0 is off.", ge=0)
    synthesizer_lr: float | None = setting(None, "Default: by model size and --lora-rank.", ge=0)
    synthesizer_temperature: float = setting(1.0, "The synthesizer's temperature, 0.8 under 1B parameters.", ge=0.01)
    synthesizer_max_new_tokens: int | None = setting(None, "Default: 64, or 1024 from 1B parameters.", ge=1)
    synthesizer_prompt: str | None = setting(None, "Your own prompt, with {question} where the parent goes.")
    synthesizer_examples: TextList = setting([], "Examples to show first: a question, then a reply, and so on.")
    synthesizer_box: bool = setting(False, "A variant is valid only with a boxed answer, which is never used.")
    synthesizer_model: PathText | None = setting(None, "Another model, or the endpoint's name for it.")
    synthesizer_url: EndpointUrl | None = setting(None, "An OpenAI-compatible endpoint as a frozen synthesizer.")
    synthesizer_key_env: KeyVariable = setting("STEPWELL_WRITER_KEY", "Environment variable with the endpoint's key.")
    pool_size: int | None = setting(None, "Variants written for each solver phase. Default: one a prompt.", ge=1)
    real_share: float = setting(0.5, "The least share of targets in the solver's pool, with ttcs.", ge=0, le=0.95)
    phase_reset: bool = setting(False, "Begin each phase with a fresh optimizer, and its own KL reference.")

    @model_validator(mode="after")
    def _usable_synthesizer(self) -> Self:
        if len(self.synthesizer_examples) % 2:
            raise ValueError("--synthesizer-examples come in pairs: a question, then a reply.")
        if self.synthesizer_url and not self.synthesizer_model:
            raise ValueError("--synthesizer-url needs --synthesizer-model, with the endpoint's name for the model.")
        if self.synthesizer_url and self.synthesizer_steps:
            raise ValueError("A model behind --synthesizer-url can't be trained. Leave out --synthesizer-steps.")
        return self
