"""Defaults that depend on the model and the hardware."""

from dataclasses import dataclass
from typing import Any

from stepwell.core.errors import InputError
from stepwell.settings.commands import EvalSettings, TrainSettings

LARGE_MODEL = 10**9
LONG_RESPONSE = 2048
UNLIMITED_CONTEXT = 2**20
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class ModelFacts:
    name: str
    parameters: int
    context: int | None
    has_chat_template: bool
    device: str
    dtype: str

    @property
    def large(self) -> bool:
        return self.parameters >= LARGE_MODEL


def evaluation_temperature(samples: int) -> float:
    return 0.0 if samples == 1 else 0.6


def _filled(settings: Any, defaults: dict[str, Any]) -> Any:
    return settings.model_copy(
        update={name: value for name, value in defaults.items() if getattr(settings, name) is None}
    )


def _common(settings: TrainSettings | EvalSettings, facts: ModelFacts, longest_other_response: int) -> dict[str, Any]:
    context = facts.context or UNLIMITED_CONTEXT
    response = settings.max_new_tokens or min(4096 if facts.large else 256, context // 2)
    room = context - max(response, longest_other_response)
    if room < (settings.max_prompt_tokens or 1):
        raise InputError(
            f"The model's context of {context} tokens can't hold both the prompt and the response. "
            "Lower --max-new-tokens or --max-prompt-tokens."
        )
    return {
        "chat": facts.has_chat_template,
        "device": facts.device,
        "dtype": facts.dtype,
        "max_new_tokens": response,
        "max_prompt_tokens": min(2048, room),
    }


def resolve_evaluation(settings: EvalSettings, facts: ModelFacts) -> EvalSettings:
    return _filled(settings, _common(settings, facts, 0) | {"temperature": evaluation_temperature(settings.samples)})


def _curriculum_size(settings: TrainSettings) -> int:
    """A picker that chooses among the tasks, or discards some, needs more of them than the steps use."""
    spare = 4 if {"goldilocks", "dapo"} & set(settings.method_names) else 1
    return min(
        1000, spare * settings.prompts_per_step * (settings.reselect_every or settings.switch_step or settings.steps)
    )


def _label_free(settings: TrainSettings, facts: ModelFacts, rate: float) -> TrainSettings:
    """From 1B parameters these are the papers' values. Smaller models need more care, or they collapse."""
    names, large = settings.method_names, facts.large
    cooler = {} if large else {"temperature": 0.7, "synthesizer_temperature": 0.8}
    settings = settings.model_copy(update={name: cooler[name] for name in cooler.keys() - settings.model_fields_set})
    settings = _filled(
        settings,
        {
            "min_votes": 1 if large else 2,
            "min_share": 0.0 if large else 0.5,
            "copied_votes": large,
            "frontier": 0.25 if "ttcs" in names else 0.2 if "rzero" in names else 0.5,
            "switch_step": max(1, settings.steps // 2) if "ttc" in names else None,
        },
    )
    if "ttrl" in names:
        return settings
    solver_steps = settings.solver_steps or (15 if large else 5)
    context = facts.context or UNLIMITED_CONTEXT
    return _filled(
        settings,
        {
            "solver_steps": solver_steps,
            "synthesizer_steps": 0 if settings.synthesizer_url else 5 if large else 3,
            "synthesizer_questions": 32 if large else 4,
            "consistency_votes": 10 if large else 8,
            "synthesizer_lr": rate,
            "synthesizer_max_new_tokens": min(1024 if large else 64, context // 2),
            "pool_size": solver_steps * settings.prompts_per_step,
        },
    )


def resolve_training(settings: TrainSettings, facts: ModelFacts) -> TrainSettings:
    settings = _filled(settings, _common(settings, facts, settings.eval_max_new_tokens or 0))
    # Adapters want ten to thirty times the rate of full weights. 1e-6 is what the papers use.
    full_rate, adapter_rate = (1e-6, 1e-5) if facts.large else (1e-5, 3e-4)
    rate = adapter_rate if settings.lora_rank else full_rate
    if settings.label_free:
        settings = _label_free(settings, facts, rate)
    if "tarot" in settings.method_names:
        settings = _filled(settings, {"tier_policy": "custom" if settings.customises_tiers else "adaptive"})
    assert settings.max_new_tokens
    paper_teacher = settings.teacher == "lm"
    return _filled(
        settings,
        {
            "group_size": 16 if facts.large else 8,
            "lr": rate,
            "lora_alpha": 2.0 * settings.lora_rank or None,
            "micro_batch_tokens": 8192 if facts.device.startswith("cuda") else 512 + settings.max_new_tokens,
            "gradient_checkpointing": facts.large or settings.max_new_tokens > LONG_RESPONSE,
            "eval_temperature": evaluation_temperature(settings.eval_samples),
            "eval_max_new_tokens": settings.max_new_tokens,
            "teacher_model": facts.name or None if paper_teacher else EMBEDDING_MODEL,
            "embedder": "policy" if facts.large else EMBEDDING_MODEL,
            "curriculum_size": _curriculum_size(settings),
            "replay_size": 64 if paper_teacher else 512,
        },
    )
