"""Names in TRL and the libraries around it, and what becomes of them here."""

from collections.abc import Mapping
from typing import Any

from stepwell.core import InputError, log

SAME = {
    "beta": "kl",
    "chat_template_kwargs": "chat_template_args",
    "environment_factory": "environment",
    "epsilon_high": "clip_high",
    "eval_dataset": "eval",
    "eval_steps": "eval_every",
    "learning_rate": "lr",
    "lora_r": "lora_rank",
    "lr_scheduler_type": "lr_schedule",
    "max_completion_length": "max_new_tokens",
    "max_steps": "steps",
    "max_tool_calling_iterations": "max_turns",
    "model_name_or_path": "model",
    "num_generations": "group_size",
    "num_generations_eval": "eval_samples",
    "output_dir": "out",
    "processing_class": "tokenizer",
    "reward_funcs": "reward",
    "save_steps": "save_every",
    "train_dataset": "data",
}
"""These mean the same, so `train` accepts them."""
SIMILAR = {
    "bf16": ("dtype", "Its value is bfloat16 or float32."),
    "delta": ("clip_dual", ""),
    "epsilon_low": ("clip_low", ""),
    "gradient_accumulation_steps": ("prompts_per_step", "It counts prompts, and passes are split to fit the memory."),
    "mask_truncated_completions": ("truncated", "Its value for that is mask."),
    "max_prompt_length": ("max_prompt_tokens", "Longer prompts are left out, never cut."),
    "max_tokens": ("max_new_tokens", ""),
    "num_train_epochs": ("steps", "A run's length is given in steps or minutes."),
    "peft_config": ("lora_rank", "An adapter of rank 16 is the default, and 0 trains all weights."),
    "per_device_train_batch_size": ("prompts_per_step", "It counts prompts, not completions, over all devices."),
    "report_to": ("track", "It takes tensorboard or wandb, and is off by default."),
    "scale_rewards": ("advantage", "Its value is standardised or centred."),
    "use_vllm": ("sampler", "Its value for that is vllm."),
    "vllm_server_base_url": ("vllm_url", "It takes a plain vLLM server."),
}
"""These are refused, with the nearest setting and how it differs."""
EPSILON = "epsilon is the share of problems that Goldilocks picks at random. TRL's epsilon is clip_low here."


def counterpart(name: str) -> tuple[str, str]:
    """Our setting, and a remark on it. Both are empty for a name that isn't TRL's."""
    if name == "max_tool_calling_iterations":
        return SAME[name], "It counts the last reply too, so it is one more."
    return (SAME[name], "") if name in SAME else SIMILAR.get(name, ("", ""))


def in_own_names(keywords: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in keywords.items() if value is not None}
    if "epsilon" in given:
        if given.keys() & SAME.keys():
            raise InputError(f"{EPSILON} If you do mean the share, use none of TRL's names beside it.")
        log.warning(EPSILON)
    for name in given.keys() & SAME.keys():
        if SAME[name] in given:
            raise InputError(f"{name} is TRL's name for {SAME[name]}. Give only one of them.")
    if isinstance(given.get("max_tool_calling_iterations"), int):
        given["max_tool_calling_iterations"] += 1  # The reply after the last calls is a turn too.
    return {SAME.get(name, name): value for name, value in given.items()}
