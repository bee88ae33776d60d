"""Models, adapters and tokenizers from a name, a folder or the user's own objects."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    FineGrainedFP8Config,
    Mxfp4Config,
    PreTrainedConfig,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as TEXT_MODELS
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES as IMAGE_MODELS

from stepwell.core import InputError, describe
from stepwell.core.atomic import exists
from stepwell.engine.adapters import add_adapter
from stepwell.engine.four_bit import is_packed, keep_differentiable, packed_on_loading, packing_options
from stepwell.engine.hardware import Hardware
from stepwell.engine.identity import ADAPTER_CONFIG, check_same, identify, noted_base
from stepwell.engine.policy import Policy

LOAD_ERRORS = (OSError, ValueError, KeyError, RuntimeError, SafetensorError)
UNPACKED = {"mxfp4": Mxfp4Config, "fp8": FineGrainedFP8Config}
"""Formats whose kernels have no gradient."""


def load_error(what: str, name: object, error: Exception) -> InputError:
    return InputError(
        f"Can't load the {what} {str(name)!r} ({describe(error)}). Give a Hugging Face name or a model's folder; "
        "a gated model needs `hf auth login` first."
    )


def adapter_base(name: str) -> str | None:
    if not (config := Path(name) / ADAPTER_CONFIG).is_file():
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
        return AutoTokenizer.from_pretrained(name, mistral_format=False)  # Mistral's own class takes no template.
    except LOAD_ERRORS as error:
        raise load_error("tokenizer of", name, error) from error


def load_model(model: Any, dtype: torch.dtype, moved_base: str | None = None) -> Any:
    """A language model in main memory, inside a PeftModel if `model` is an adapter. That can be merged.

    An adapter's base has the values that it had in training, also if those came from 4 bits.
    """
    return _load(model, Hardware(torch.device("cpu"), dtype), moved_base, unpack=True)


def _load(
    model: Any, hardware: Hardware, moved_base: str | None = None, *, four_bit: bool = False, unpack: bool = False
) -> Any:
    if not isinstance(model, str):
        if is_packed(model):
            keep_differentiable(model)
            return model
        if four_bit:
            raise InputError("--load-in-4bit packs a model as it is read, so give the model's name or folder.")
        # Rounding the user's float32 weights would lose what they have learnt. Autocast computes with them instead.
        return model if model.dtype in (hardware.dtype, torch.float32) else model.to(hardware.dtype)
    try:
        base = moved_base or adapter_base(model)
        if base == "":
            raise ValueError("its base model was built in memory and never saved")
        if Path(base or model).is_absolute() and not exists(base or model):
            raise InputError(
                f"Can't load the model: {base or model} is gone. To resume or export, give its new place as --model."
            )
        noted = noted_base(Path(model))[0] if base else None
        loaded = _pretrained(base or model, hardware, four_bit or bool(noted and noted.get("four_bit")))
        if noted and noted.get("four_bit", False) == packed_on_loading(loaded):
            check_same(noted, identify(loaded))
        if unpack and is_packed(loaded):
            loaded = loaded.dequantize(dtype=hardware.dtype)
            vars(loaded).pop("_weight_conversions", None)  # On saving, transformers 5.19 would try to pack it again.
        return PeftModel.from_pretrained(loaded, model, is_trainable=True) if base else loaded
    except InputError:
        raise
    except (*LOAD_ERRORS, ImportError) as error:
        raise load_error("model", model, error) from error


def needs_image_class(model_type: str | None) -> bool:
    """Whether it loads only whole, with its vision tower."""
    return model_type in IMAGE_MODELS and model_type not in TEXT_MODELS


def _pretrained(name: str, hardware: Hardware, four_bit: bool) -> Any:
    config = PreTrainedConfig.get_config_dict(name)[0]
    if config.get("is_encoder_decoder"):  # Some would load without a word, as their decoder alone.
        raise InputError(f"{name} has an encoder and a decoder. Give a model that is a decoder alone.")
    method = (config.get("quantization_config") or {}).get("quant_method")
    if four_bit and method not in (None, "bitsandbytes"):
        raise InputError(f"{name} is already quantized ({method}). Leave out --load-in-4bit.")
    options = packing_options(hardware) if four_bit and not method else {}
    if method in UNPACKED:
        options = {"quantization_config": UNPACKED[method](dequantize=True)}
    kind = AutoModelForImageTextToText if needs_image_class(config.get("model_type")) else AutoModelForCausalLM
    # On a GPU, transformers would otherwise fetch kernels from the Hub, and fail where it can't.
    loaded = kind.from_pretrained(name, dtype=hardware.dtype, use_kernels=False, **options)
    keep_differentiable(loaded)
    if getattr(loaded.config.get_text_config(), "attn_logit_softcapping", None):
        loaded.set_attn_implementation("eager")  # The default implementation leaves the cap out.
    return loaded


def load_policy(
    source: Any,
    hardware: Hardware,
    *,
    lora_rank: int,
    lora_alpha: float = 0,
    seed: int = 0,
    four_bit: bool = False,
    saved: Collection[str] = (),
) -> Policy:
    """A policy to train. An adapter that comes with the model is continued, or merged if `lora_rank` is 0."""
    if four_bit and not lora_rank:
        raise InputError("Weights in 4 bits can't be trained themselves. Leave out --load-in-4bit or --lora-rank 0.")
    model = _load(source, hardware, four_bit=four_bit) if lora_rank else load_model(source, torch.float32)
    quantizer = getattr(model, "hf_quantizer", None)
    if quantizer and getattr(model, "is_quantized", False) and not quantizer.is_trainable:
        method = quantizer.quantization_config.quant_method
        raise InputError(f"This model is quantized ({method}) in a way that can't be trained. Give the original one.")
    if lora_rank == 0:
        model = model.merge_and_unload() if isinstance(model, PeftModel) else model
        model.requires_grad_(True)
    elif isinstance(model, PeftModel):
        model.set_adapter(model.active_adapter)
        for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
            weight.data = weight.data.float()
    else:
        model = add_adapter(model, "default", lora_rank, lora_alpha or 2 * lora_rank, seed, saved)
    return Policy(model.to(hardware.device), hardware)


def load_for_inference(source: Any, hardware: Hardware, *, four_bit: bool = False) -> Policy:
    return Policy(_load(source, hardware, four_bit=four_bit).to(hardware.device), hardware)
