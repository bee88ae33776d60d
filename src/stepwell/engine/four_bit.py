"""Base weights in 4 bits, as in QLoRA, through bitsandbytes."""

from importlib.util import find_spec
from typing import Any

import torch
from transformers import BitsAndBytesConfig

from stepwell.core import InputError
from stepwell.engine.hardware import Hardware


def packing_options(hardware: Hardware) -> dict[str, Any]:
    """For `from_pretrained`, which packs each layer as it reads it."""
    if not find_spec("bitsandbytes"):
        raise InputError("Weights in 4 bits need bitsandbytes: pip install 'stepwell[qlora]'")
    config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=hardware.dtype,
    )
    return {"quantization_config": config, "device_map": {"": hardware.device}}


def is_packed(model: Any) -> bool:
    return getattr(model, "is_loaded_in_4bit", False)


def packed_on_loading(model: Any) -> bool:
    """Unlike a model whose files are packed already."""
    quantizer = getattr(model, "hf_quantizer", None)
    return is_packed(model) and quantizer is not None and not quantizer.pre_quantized


def keep_differentiable(model: torch.nn.Module) -> None:
    """On some processors, a layer's first use without a gradient would repack it for a kernel that has none."""
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            vars(layer)["support_avx512bf16_for_cpu"] = False
