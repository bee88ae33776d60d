"""How a model would be prompted, from its config and tokenizer alone."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import LOAD_ERRORS, adapter_base, load_error, load_tokenizer
from stepwell.engine.plain_sampler import PlainSampler
from stepwell.engine.policy import Policy
from stepwell.rollouts.exported_prompt import without_prompt
from stepwell.rollouts.loading import Config, local_model, model_facts
from stepwell.rollouts.local import LocalModel


def load_outline(config: Config, model: str, *, boxed_only: bool) -> tuple[Config, LocalModel]:
    """As `load_local`, but no weights are fetched or read. The model makes prompts and samples, and can't reply."""
    try:
        shapes = AutoConfig.from_pretrained(adapter_base(model) or model).get_text_config()
        with torch.device("meta"):
            policy = Policy(AutoModelForCausalLM.from_config(shapes), choose_hardware("cpu", "float32"))
    except LOAD_ERRORS as error:
        raise load_error("config of", model, error) from error
    tokenizer, _ = without_prompt(load_tokenizer(model, config.tokenizer))
    config = config.resolved(model_facts(policy, tokenizer))
    no_sampler = PlainSampler(policy, max_rows=0, cache_tokens=0)
    return config, local_model(config.policy_config(boxed_only=boxed_only), policy, tokenizer, no_sampler)
