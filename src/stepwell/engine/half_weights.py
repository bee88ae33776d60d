"""Float32 products with weights that are stored in 16 bits, for decoding on a processor.

Decoding reads every weight for each token. Most checkpoints are saved in 16 bits, so half of those bytes are zeros.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Forward = Callable[[Tensor], Tensor]

HAS_FBGEMM = torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(
    torch.ops.quantized, "linear_dynamic_fp16"
)
ERROR_ALLOWED = 2 * torch.finfo(torch.float32).eps
"""Float16 holds every bfloat16 weight from 2^-17 up. Smaller ones may move a layer as little as float32 rounds it."""


class HalfWeights:
    """Keeps its copies of frozen weights, so that they are packed once for a run."""

    def __init__(self) -> None:
        self._frozen: dict[torch.nn.Linear, Forward | None] = {}

    def product(self, layer: torch.nn.Linear) -> Forward | None:
        """None if the weights need more than 16 bits."""
        if any(weight.requires_grad for weight in layer.parameters()):
            return _packed(layer)
        if layer not in self._frozen:
            self._frozen[layer] = _packed(layer)
        return self._frozen[layer]


def _packed(layer: torch.nn.Linear) -> Forward | None:
    if not (HAS_FBGEMM and layer.weight.is_cpu and layer.weight.dtype == torch.float32 and _fits(layer.weight)):
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(layer.weight, layer.bias)
    kernel = torch.ops.quantized.linear_dynamic_fp16
    return lambda rows: kernel(rows, packed)


def _fits(weight: Tensor) -> bool:
    return all((part.half() - part).norm() <= ERROR_ALLOWED * part.norm() for part in weight.split(1024))
