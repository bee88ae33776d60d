"""Builds the engine's parts from settings."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from stepwell.core import log
from stepwell.core.given import Given, ModelFacts
from stepwell.engine.exported_prompt import without_prompt
from stepwell.engine.hardware import Hardware, choose_hardware
from stepwell.engine.loading import load_for_inference, load_tokenizer
from stepwell.engine.policy import Policy
from stepwell.engine.prompts import Prompter, PromptFormat
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampler, Sampling
from stepwell.engine.settings import PromptSettings, prompt_room

UNLIMITED_CONTEXT = 2**20


def model_facts(policy: Policy, tokenizer: Any) -> ModelFacts:
    return ModelFacts(
        name=policy.model.name_or_path,
        parameters=policy.size,
        context=getattr(policy.config, "max_position_embeddings", None) or UNLIMITED_CONTEXT,
        has_chat_template=bool(tokenizer.chat_template),
        device=str(policy.device),
        dtype=policy.hardware.dtype_name,
    )


def hardware_of(given: Given) -> Hardware:
    return choose_hardware(given.values.get("device"), given.values.get("dtype"))


def sampling_of(given: Given, prefix: str = "") -> Sampling:
    prompt_room(given)
    return Sampling(**{part.name: given[prefix + part.name] for part in fields(Sampling)})


def load_fitted(given: Given, model: Any, tokenizer: Any) -> tuple[Given, Policy, Any]:
    """A model that only answers, and its tokenizer, after the settings with the defaults that fit it."""
    policy = load_for_inference(model, hardware_of(given), four_bit=given.values.get("load_in_4bit", False))
    tokenizer, _ = without_prompt(load_tokenizer(model, tokenizer))
    given = given.fitted(model_facts(policy, tokenizer))
    if "max_new_tokens" in given.flags.model_fields:
        policy.fix_frequencies(given["max_prompt_tokens"] + given["max_new_tokens"])
    return given, policy, tokenizer


def build_responder(
    settings: PromptSettings, instructions: Mapping[str, str], policy: Policy, tokenizer: Any, sampler: Sampler
) -> Responder:
    arguments = dict(settings.chat_template_args)
    if settings.thinking is not None:
        arguments["enable_thinking"] = settings.thinking
        if not settings.chat or "enable_thinking" not in str(tokenizer.chat_template):
            log.warning("This model's template has no thinking switch, so --thinking and --no-thinking do nothing.")
    form = PromptFormat(
        chat=settings.chat,
        system_prompt=settings.system_prompt,
        instructions=instructions,
        reply_start=settings.reply_start,
        template_arguments=arguments,
        stop_strings=tuple(filter(None, settings.stop)),
    )
    return Responder(Prompter(tokenizer, policy.model, form), sampler, settings.max_prompt_tokens)
