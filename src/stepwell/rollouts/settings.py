"""How a model is prompted and asked."""

from dataclasses import dataclass
from typing import Self

from stepwell.core import InputError, ModelFacts, Sampling
from stepwell.core.settings import MANY, JsonObject, Settings, TextList, setting
from stepwell.engine.settings import BackendSettings, HardwareSettings, LoadingSettings, UpdateSettings

EXPORT_NOTE = "stepwell"
"""The key in an export's tokenizer_config.json."""
LONGEST_PROMPT = 2048
TEMPERATURE = "Default: 0 (greedy) for one sample, 0.6 for more."


def usual_length(model: ModelFacts) -> int:
    return min(4096 if model.large else 256, model.usual_context // 2)


def usual_temperature(samples: int) -> float:
    return 0.0 if samples == 1 else 0.6


class PromptSettings(Settings):
    topic = "Prompts"
    chat: bool = setting(True, "Use the chat template. Default: if there is one.", derived=True)
    system_prompt: str = setting("", "System message. It replaces any in the data.")
    instruction: str | None = setting(
        None, "Text after each question, or around {question}. Default: by kind of task, or the best of a race."
    )
    usual_instruction: bool = setting(
        True,
        "Without --instruction, ask for the kind's form of answer. Default: not under your own --reward.",
        derived=True,
        expert=True,
    )
    reply_start: str = setting("", "Text that every reply begins with, and that graders see.", derived=True)
    thinking: bool | None = setting(None, "Turn the template's thinking mode on or off. Default: the template's own.")
    chat_template_args: JsonObject = setting({}, "More arguments for the chat template, as a JSON object.")
    stop: TextList = setting([], "Text that ends a response, beside the model's stop tokens.")
    max_prompt_tokens: int = setting(2048, "Longer prompts are left out and counted, never cut.", derived=True, ge=1)


class AskingSettings(Settings):
    topic = "Questions and sampling"
    samples: int = setting(1, "Responses to each question.", ge=1, le=MANY)
    max_new_tokens: int = setting(256, "Longest response. Default: the run's, or by model size.", derived=True, ge=1)
    temperature: float = setting(0.0, TEMPERATURE, derived=True, ge=0)
    top_p: float = setting(1.0, "Nucleus sampling. 1 is off.", gt=0, le=1)
    top_k: int = setting(0, "Top-k sampling. 0 is off.", ge=0)


@dataclass(frozen=True, kw_only=True)
class PolicyConfig:
    """What a loaded policy is equipped with."""

    prompt: PromptSettings
    backend: BackendSettings
    sampling: Sampling
    longest_completion: int
    boxed_only: bool = False
    update: UpdateSettings | None = None
    """None for a frozen policy."""
    date: str = ""
    """The day that templates take for today. Empty is the day on which the model was loaded."""


class ModelConfig(LoadingSettings, HardwareSettings, BackendSettings, PromptSettings):
    def with_room_for(self, longest_completion: int, model: ModelFacts) -> Self:
        """Derives the hardware and the prompt's settings."""
        room = model.context - longest_completion
        if room < self.stated.get("max_prompt_tokens", 1):
            raise InputError(
                f"The model's context of {model.context} tokens can't hold both the prompt and the response. "
                "Lower --max-new-tokens or --max-prompt-tokens."
            )
        if longest_completion <= model.usual_context * 3 / 4:
            room = model.usual_context - longest_completion
        return self.by_default(
            device=model.device,
            dtype=model.dtype,
            chat=model.has_chat_template,
            reply_start="",
            max_prompt_tokens=min(LONGEST_PROMPT, room),
        )


class InferenceConfig(ModelConfig, AskingSettings):
    """For a model that only answers."""

    def resolved(self, model: ModelFacts) -> Self:
        config = self.by_default(max_new_tokens=usual_length(model), temperature=usual_temperature(self.samples))
        return config.with_room_for(config.max_new_tokens, model)

    def policy_config(self, *, boxed_only: bool = False) -> PolicyConfig:
        sampling = Sampling(
            max_new_tokens=self.max_new_tokens, temperature=self.temperature, top_p=self.top_p, top_k=self.top_k
        )
        return PolicyConfig(
            prompt=self.part(PromptSettings),
            backend=self.part(BackendSettings),
            sampling=sampling,
            longest_completion=self.max_new_tokens,
            boxed_only=boxed_only,
        )
