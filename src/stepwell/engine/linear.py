"""Linear layers for float32 sampling: adapter merged, on the kernel that suits a few rows."""

import platform
from collections.abc import Callable
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from transformers.pytorch_utils import Conv1D

# With a few dozen rows, oneDNN beats the default BLAS by up to half on the widest layers.
HAS_ONEDNN = (
    platform.machine() in ("x86_64", "AMD64")
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def inference_forward(layer: Any, adapter: str | None) -> Callable[[Tensor], Tensor] | None:
    """A stand-in for the layer's forward method, or None if it is no plain linear layer."""
    if type(layer) is torch.nn.Linear:
        return _linear(layer.weight, layer.bias)
    if type(layer) is not LoraLinear or adapter not in layer.lora_A or adapter in layer.lora_variant:
        return None
    base, down, up = layer.base_layer, layer.lora_A[adapter], layer.lora_B[adapter]
    if type(base) not in (torch.nn.Linear, Conv1D) or up.bias is not None:
        return None
    weight = base.weight.T if type(base) is Conv1D else base.weight
    return _linear(torch.addmm(weight, up.weight, down.weight, alpha=layer.scaling[adapter]), base.bias)


def _linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    if HAS_ONEDNN and weight.is_cpu:
        return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return lambda rows: torch.nn.functional.linear(rows, weight, bias)
