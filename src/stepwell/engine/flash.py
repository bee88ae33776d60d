"""FlashAttention over sequences of many lengths, in one call and with no mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams

from stepwell.engine.attention import Layer


def can_flash(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Each is [batch, heads, tokens, head size]. Torch knows which GPUs, formats and sizes its kernel takes."""
    if not query.is_cuda or layer.softcap is not None or query.shape[-1] % 8:
        return False
    return torch.backends.cuda.can_use_flash_attention(SDPAParams(query, key, value, None, 0.0, False, True))


@dataclass(frozen=True)
class Spans:
    """Sequences that lie one after another."""

    bounds: Tensor
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int], device: torch.device) -> Self:
        return cls(torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device), max(lengths))

    @classmethod
    def even(cls, count: int, length: int, device: torch.device) -> Self:
        return cls(torch.arange(0, (count + 1) * length, length, dtype=torch.int32, device=device), length)


def flash_attention(
    layer: Layer, query: Tensor, key: Tensor, value: Tensor, queries: Spans, keys: Spans, used: Tensor | None = None
) -> Tensor:
    """Each is [tokens, heads, head size]. A sequence's queries stand at the end of its keys, or of the `used` ones."""
    window = {"window_size_left": layer.window - 1, "window_size_right": 0} if layer.window else {}
    # Before torch 2.13, its public `varlen_attn` can't leave keys unused.
    return torch.ops.aten._flash_attention_forward(
        query,
        key,
        value,
        queries.bounds,
        keys.bounds,
        queries.longest,
        keys.longest,
        dropout_p=0.0,
        is_causal=True,
        return_debug_mask=False,
        scale=layer.scale,
        seqused_k=used,
        **window,
    )[0]
