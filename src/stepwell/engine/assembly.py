"""Builds the engine's parts from settings."""

import logging
from dataclasses import fields
from typing import Any

from stepwell.core.settings import Settings
from stepwell.data.instructions import instructions
from stepwell.engine.backend import Backend, choose_backend
from stepwell.engine.learner import Learner
from stepwell.engine.objective import Objective
from stepwell.engine.passes import Pass
from stepwell.engine.policy import Policy
from stepwell.engine.prompts import Prompter, PromptFormat
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampler, Sampling
from stepwell.engine.settings import ModelSettings
from stepwell.settings.commands import EvalSettings, TrainSettings
from stepwell.settings.defaults import ModelFacts

log = logging.getLogger(__name__)


def model_facts(policy: Policy, tokenizer: Any) -> ModelFacts:
    return ModelFacts(
        name=policy.model.name_or_path,
        parameters=policy.size,
        context=getattr(policy.config, "max_position_embeddings", None),
        has_chat_template=bool(tokenizer.chat_template),
        device=str(policy.device),
        dtype=policy.hardware.dtype_name,
    )


def sampling_of(settings: Settings, prefix: str = "") -> Sampling:
    """Each part comes from the setting with the prefix, or else from the one without."""
    values = settings.model_dump()
    return Sampling(**{part.name: values.get(prefix + part.name, values[part.name]) for part in fields(Sampling)})


def build_backend(settings: ModelSettings, policy: Policy) -> Backend:
    return choose_backend(
        policy,
        fast_paths=settings.fast_paths,
        decode_rows=settings.decode_rows,
        decode_burst=settings.decode_burst,
        cuda_graphs=settings.cuda_graphs,
    )


def build_responder(
    settings: TrainSettings | EvalSettings, policy: Policy, tokenizer: Any, sampler: Sampler
) -> Responder:
    assert settings.max_prompt_tokens
    arguments = dict(settings.chat_template_args)
    if settings.thinking is not None:
        arguments["enable_thinking"] = settings.thinking
        if not settings.chat or "enable_thinking" not in str(tokenizer.chat_template):
            log.warning("This model's template has no thinking switch, so --thinking and --no-thinking do nothing.")
    form = PromptFormat(
        chat=bool(settings.chat),
        system_prompt=settings.system_prompt,
        instructions=instructions(
            settings.instruction,
            large=model_facts(policy, tokenizer).large,
            own_reward=bool(settings.reward),
            boxed_only=settings.answer_format == "boxed",
        ),
        reply_start=settings.reply_start,
        template_arguments=arguments,
        stop_strings=tuple(filter(None, settings.stop)),
    )
    return Responder(Prompter(tokenizer, policy.model, form), sampler, settings.max_prompt_tokens)


def build_learner(settings: TrainSettings, policy: Policy, update_pass: Pass, kind: type[Learner] = Learner) -> Learner:
    assert settings.micro_batch_tokens
    objective = Objective(
        temperature=settings.temperature,
        advantage=settings.advantage,
        clip_low=settings.clip_low,
        clip_high=settings.clip_high,
        clip_dual=settings.clip_dual,
        kl=settings.kl,
        kl_estimator=settings.kl_estimator,
    )
    return kind(
        policy,
        update_pass,
        objective,
        micro_batch_tokens=settings.micro_batch_tokens,
        mini_batches=settings.mini_batches,
        gradient_checkpointing=bool(settings.gradient_checkpointing),
        max_grad_norm=settings.max_grad_norm,
        weight_decay=settings.weight_decay,
    )
