"""The hook through which stock transformers models use our attention patterns."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "stepwell"
_HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))

KeysValues = dict[int, tuple[Tensor, Tensor]]
"""Keys and values by layer, each [key heads, tokens, head size]."""


def length_of(states: KeysValues) -> int:
    return next(iter(states.values()))[0].shape[1] if states else 0


@dataclass(frozen=True)
class Layer:
    index: int
    scale: float
    window: int | None
    softcap: float | None

    def weights(self, products: Tensor, bias: Tensor) -> Tensor:
        """Attention weights from query-key products, for the cases that no fused kernel covers."""
        scores = products.float() * self.scale
        if self.softcap is not None:
            scores = torch.tanh(scores / self.softcap) * self.softcap
        return (scores + bias).softmax(-1).to(products.dtype)


class Pattern(Protocol):
    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Takes [batch, heads, tokens, head size] and returns [batch, tokens, heads, head size]."""


def steady_kernels(device: torch.device) -> AbstractContextManager[Any]:
    """All of CUDA's attention kernels but cuDNN's, which plans afresh for every new shape."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(kernels) if device.type == "cuda" else nullcontext()


def prefers_float32(states: Tensor) -> bool:
    """Without AMX, a processor's fused kernel takes up to three times as long in bfloat16."""
    return states.is_cpu and not _HAS_AMX


def fused_attention(layer: Layer, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Causal, if there is no bias."""
    if query.dtype != torch.float32 and prefers_float32(query):
        wide = query.float(), key.float(), value.float(), None if bias is None else bias.float()
        with torch.autocast("cpu", enabled=False):
            return fused_attention(layer, *wide).to(query.dtype)
    with steady_kernels(query.device):
        return scaled_dot_product_attention(
            query, key, value, bias, is_causal=bias is None, scale=layer.scale, enable_gqa=query.shape[1] > key.shape[1]
        )


def mask_bias(visible: Tensor, distance: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    if window is not None:
        visible = visible & (distance < window)
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def _window(config: Any, index: int) -> int | None:
    kinds = getattr(config, "layer_types", None)
    if kinds and kinds[index] in ("full_attention", "hybrid"):
        return None
    if kinds and kinds[index] != "sliding_attention":
        raise NotImplementedError(f"layers of type {kinds[index]}")
    return getattr(config, "sliding_window", None)


def _route(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    stepwell_pattern: Pattern,
    scaling: float | None = None,
    softcap: float | None = None,
    **extras: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(extras.get(name) is not None for name in ("s_aux", "position_bias")):
        raise NotImplementedError("attention with sinks or a bias of its own")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    layer = Layer(module.layer_idx, scale, _window(module.config, module.layer_idx), softcap)
    # Under autocast the rotary embedding leaves queries and keys in float32.
    return stepwell_pattern.attend(layer, query.to(value.dtype), key.to(value.dtype), value), None


AttentionInterface.register(IMPLEMENTATION, _route)
