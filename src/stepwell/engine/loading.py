"""Models, adapters and tokenizers from a name, a folder or the user's own objects."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer

from stepwell.core import InputError, derive_seed, describe
from stepwell.core.atomic import exists
from stepwell.engine.hardware import Hardware
from stepwell.engine.identity import check_same, identify, noted_base
from stepwell.engine.policy import Policy

LOAD_ERRORS = (OSError, ValueError, KeyError, RuntimeError, SafetensorError)


def load_error(what: str, name: object, error: Exception) -> InputError:
    return InputError(
        f"Can't load the {what} {str(name)!r} ({describe(error)}). Give a Hugging Face name or a model's folder; "
        "a gated model needs `hf auth login` first."
    )


def adapter_base(name: str) -> str | None:
    if not (config := Path(name) / "adapter_config.json").is_file():
        return None
    return noted_base(Path(name))[1] or json.loads(config.read_text(encoding="utf-8"))["base_model_name_or_path"]


def load_tokenizer(model: Any, tokenizer: Any = None) -> Any:
    if tokenizer is not None and not isinstance(tokenizer, str):
        return tokenizer
    name = tokenizer or (model if isinstance(model, str) else model.name_or_path)
    if not name:
        raise InputError("This model was built in memory, so its tokenizer is unknown. Pass tokenizer=... too.")
    try:
        if not (Path(name) / "tokenizer_config.json").exists():
            name = adapter_base(name) or name
        return AutoTokenizer.from_pretrained(name)
    except LOAD_ERRORS as error:
        raise load_error("tokenizer of", name, error) from error


def load_model(model: Any, dtype: torch.dtype, moved_base: str | None = None) -> Any:
    """A causal language model, inside a PeftModel if `model` is an adapter."""
    if not isinstance(model, str):
        # Rounding the user's float32 weights would lose what they have learnt. Autocast computes with them instead.
        return model if model.dtype in (dtype, torch.float32) else model.to(dtype)
    try:
        base = moved_base or adapter_base(model)
        if base == "":
            raise ValueError("its base model was built in memory and never saved")
        if Path(base or model).is_absolute() and not exists(base or model):
            raise InputError(
                f"Can't load the model: {base or model} is gone. To resume or export, give its new place as --model."
            )
        loaded = AutoModelForCausalLM.from_pretrained(base or model, dtype=dtype)
        if getattr(loaded.config.get_text_config(), "attn_logit_softcapping", None):
            loaded.set_attn_implementation("eager")  # The default implementation leaves the cap out.
        if not base:
            return loaded
        adapted = PeftModel.from_pretrained(loaded, model, is_trainable=True)
        if noted := noted_base(Path(model))[0]:
            check_same(noted, identify(loaded))
        return adapted
    except InputError:
        raise
    except LOAD_ERRORS as error:
        raise load_error("model", model, error) from error


def add_adapter(model: Any, name: str, rank: int, alpha: float, seed: int) -> Any:
    """Adds a fresh adapter and makes it the active one. A second call puts a second policy on the same base."""
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear", task_type="CAUSAL_LM")
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        torch.default_generator.manual_seed(derive_seed(seed, "adapter", name))
        if not isinstance(model, PeftModel):
            return get_peft_model(model, config, adapter_name=name)
        if name in model.peft_config:  # An earlier run trained this model in place.
            model.delete_adapter(name)
        model.add_adapter(name, config)
    for key, weight in model.named_parameters():
        if f".{name}." in key:  # PEFT gives a later adapter the format of the base.
            weight.data = weight.data.float()
    model.set_adapter(name)
    return model


def load_policy(source: Any, hardware: Hardware, *, lora_rank: int, lora_alpha: float = 0, seed: int = 0) -> Policy:
    """A policy to train. An adapter that comes with the model is continued, or merged if `lora_rank` is 0."""
    model = load_model(source, hardware.dtype if lora_rank else torch.float32)
    if lora_rank == 0:
        model = model.merge_and_unload() if isinstance(model, PeftModel) else model
        model.requires_grad_(True)
    elif isinstance(model, PeftModel):
        model.set_adapter(model.active_adapter)
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.data = weight.data.float()
    else:
        model = add_adapter(model, "default", lora_rank, lora_alpha or 2 * lora_rank, seed)
    return Policy(model.to(hardware.device), hardware)


def load_for_inference(source: Any, hardware: Hardware) -> Policy:
    return Policy(load_model(source, hardware.dtype).to(hardware.device), hardware)
