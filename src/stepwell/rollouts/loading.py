"""Makes a model that can be asked of a policy and its settings."""

from dataclasses import replace
from datetime import date
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch
from transformers.pytorch_utils import Conv1D

from stepwell.core import InputError, ModelFacts, log
from stepwell.core.facts import LARGE_MODEL, USUAL_WEIGHT_SCALE
from stepwell.engine.backend import choose_backend
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import adapter_base, load_for_inference, load_tokenizer
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Sampler
from stepwell.kinds import instructions
from stepwell.rollouts.exported_prompt import without_prompt
from stepwell.rollouts.local import LocalModel
from stepwell.rollouts.renderer import PromptFormat, Renderer
from stepwell.rollouts.settings import InferenceConfig, PolicyConfig

UNLIMITED_CONTEXT = 2**20
LINEAR = (torch.nn.Linear, Conv1D)
SCALE_ROWS = 64
Config = TypeVar("Config", bound=InferenceConfig)


def model_facts(policy: Policy, tokenizer: Any) -> ModelFacts:
    return ModelFacts(
        name=policy.model.name_or_path,
        parameters=policy.size,
        context=getattr(policy.config, "max_position_embeddings", None) or UNLIMITED_CONTEXT,
        has_chat_template=bool(tokenizer.chat_template),
        device=str(policy.device),
        dtype=policy.hardware.dtype_name,
        weight_scale=_weight_scale(policy),
        short_context=policy.short_context,
        shows_date="strftime_now" in str(tokenizer.chat_template),
    )


def _weight_scale(policy: Policy) -> float:
    """The median over layers, each from a few of its rows. Packed weights can't be read, and count as usual."""
    layers = [m for name, m in policy.decoder.named_modules() if isinstance(m, LINEAR) and "lora_" not in name]
    weights = [layer.weight.detach()[:SCALE_ROWS] for layer in layers if layer.weight.is_floating_point()]
    scales = [
        float(weight.float().square().mean().sqrt()) for weight in weights if weight.itemsize > 1 and not weight.is_meta
    ]
    return median(scales or [USUAL_WEIGHT_SCALE])


def load_local(config: Config, model: Any, tokenizer: Any, *, boxed_only: bool = False) -> tuple[Config, LocalModel]:
    """A model that only answers, after the config with the defaults that fit it."""
    policy = load_for_inference(model, choose_hardware(config.device, config.dtype), four_bit=config.load_in_4bit)
    tokenizer, _ = without_prompt(load_tokenizer(model, tokenizer))
    config = config.resolved(model_facts(policy, tokenizer))
    policy.fix_frequencies(config.max_prompt_tokens + config.max_new_tokens)
    equipment = config.policy_config(boxed_only=boxed_only)
    sampler = choose_backend(policy, **equipment.backend.model_dump()).sampler
    return config, local_model(equipment, policy, tokenizer, sampler)


def load_judge(name: str, device: str | None) -> LocalModel:
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    hardware = {"device": device} if device.startswith("cuda") else {"device": device, "dtype": "float32"}
    try:
        return load_helper(name, InferenceConfig.model_validate(hardware | {"fast_paths": False}))
    except InputError as error:
        raise InputError(f"Can't load the judge. {error} For an endpoint, add --judge-url.") from error


def load_helper(name: str, config: InferenceConfig) -> LocalModel:
    """A second model, which answers whole prompts without thinking, and whose replies may be cached."""
    plainly = config.model_copy(update={"instruction": "", "chat_template_args": {"enable_thinking": False}})
    _, model = load_local(plainly, name, None)
    written = max((file.stat().st_mtime_ns for file in Path(name).glob("*")), default=0)
    revision = None if adapter_base(name) else getattr(model.policy.model.config, "_commit_hash", None)
    return replace(model, identity=f"{name} {revision or written}")


def local_model(config: PolicyConfig, policy: Policy, tokenizer: Any, sampler: Sampler) -> LocalModel:
    renderer = Renderer(tokenizer, policy.model, prompt_format(config, policy, tokenizer))
    return LocalModel(policy, renderer, sampler, config.sampling, config.prompt.max_prompt_tokens)


def prompt_format(config: PolicyConfig, policy: Policy, tokenizer: Any) -> PromptFormat:
    prompt = config.prompt
    arguments = dict(prompt.chat_template_args)
    if prompt.thinking is not None:
        arguments["enable_thinking"] = prompt.thinking
        if not prompt.chat or "enable_thinking" not in str(tokenizer.chat_template):
            log.warning("This model's template has no thinking switch, so --thinking and --no-thinking do nothing.")
    large, own_reward = policy.size >= LARGE_MODEL, not prompt.usual_instruction
    return PromptFormat(
        chat=prompt.chat,
        system_prompt=prompt.system_prompt,
        instructions=instructions(prompt.instruction, large=large, own_reward=own_reward, boxed_only=config.boxed_only),
        reply_start=prompt.reply_start,
        template_arguments=arguments,
        stop_strings=tuple(filter(None, prompt.stop)),
        today=date.fromisoformat(config.date) if config.date else date.today(),
    )
