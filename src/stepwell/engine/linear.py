"""Faster stand-ins for the forward methods of a model's linear layers."""

import platform
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn import Module
from transformers.pytorch_utils import Conv1D

from stepwell.engine.adapted import Adapted
from stepwell.engine.half_weights import Forward, HalfWeights

HAS_ONEDNN = (
    platform.machine() in ("x86_64", "AMD64")
    and torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
)
_CAPABILITIES = torch.cpu.get_capabilities()
PREFERS_ONEDNN = bool(HAS_ONEDNN and _CAPABILITIES.get("sse4a") and _CAPABILITIES.get("avx512_f"))
"""On AMD's processors, which alone have SSE4a, the default BLAS leaves AVX-512 unused, and takes twice as long."""
TYPICAL_ROWS = 64
SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
"""Layers that usually take the same input, and so can be one product."""


@dataclass(frozen=True)
class _Parts:
    """A layer that computes (weight + scale · up · down) x + bias."""

    weight: Tensor
    bias: Tensor | None
    down: Tensor | None = None
    up: Tensor | None = None
    scale: float = 1.0

    @property
    def is_frozen_float32(self) -> bool:
        frozen = not any(part is not None and part.requires_grad for part in (self.weight, self.bias))
        return frozen and self.weight.is_cpu and self.weight.dtype == torch.float32

    def merged(self) -> Tensor:
        if self.up is None or self.down is None:
            return self.weight
        return torch.addmm(self.weight, self.up, self.down, alpha=self.scale)

    def beside(self, base: Forward) -> Forward:
        """Adds the adapter to what `base` makes of the weight and bias, in float32."""
        if self.up is None or self.down is None:
            return base
        return partial(_adapted, base, self.down.T, self.up.T, self.scale)

    def unmerged(self) -> Forward:
        if self.up is None or self.down is None or self.weight.dtype == torch.float32:
            return self.beside(partial(torch.nn.functional.linear, weight=self.weight, bias=self.bias))
        return Adapted(self.weight, self.bias, self.down, self.up, self.scale)


def _adapted(base: Forward, down: Tensor, up: Tensor, scale: float, rows: Tensor) -> Tensor:
    flat = rows.flatten(0, -2)
    # Adding in place saves PEFT's two passes over the output, and one more in the backward pass.
    return base(flat).addmm_(flat @ down, up, alpha=scale).view(*rows.shape[:-1], -1)


def _parts(layer: Any, adapter: str | None) -> _Parts | None:
    """None for anything but a plain linear layer, alone or under a plain adapter."""
    if type(layer) is torch.nn.Linear:
        return _Parts(layer.weight, layer.bias)
    if type(layer) is not LoraLinear or adapter not in layer.lora_A or adapter in layer.lora_variant:
        return None
    base, down, up = layer.base_layer, layer.lora_A[adapter], layer.lora_B[adapter]
    if type(base) not in (torch.nn.Linear, Conv1D) or up.bias is not None or layer.merged:
        return None
    weight = base.weight.T if type(base) is Conv1D else base.weight
    return _Parts(weight, base.bias, down.weight, up.weight, layer.scaling[adapter])


def linear_layers(model: Module) -> Iterator[Module]:
    """A layer under an adapter counts as one."""
    for child in model.children():
        yield from [child] if isinstance(child, torch.nn.Linear | LoraLinear) else linear_layers(child)


def unmerged_forwards(layers: Iterable[Module], adapter: str | None) -> Iterator[tuple[Module, Forward]]:
    """These carry a gradient and copy none of the base."""
    for layer in layers:
        if (parts := _parts(layer, adapter)) is None:
            continue
        if PREFERS_ONEDNN and parts.is_frozen_float32:
            yield layer, parts.beside(partial(_frozen_linear, parts.weight, parts.bias))
        elif parts.up is not None:
            yield layer, parts.unmerged()


def _frozen_linear(weight: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
    return _FrozenLinear.apply(rows, weight, bias)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.ops.mkldnn._linear_pointwise(gradient, context.weight.T, None, "none", [], ""), None, None


def copied_forwards(halves: HalfWeights, module: Module, adapter: str | None) -> Iterator[tuple[Module, Forward]]:
    """For sampling, on copies of the weights that are laid out for a few dozen rows."""
    children = dict(module.named_children())
    plain = {name: parts for name, child in children.items() if (parts := _parts(child, adapter))}
    for name in children.keys() - plain.keys():
        yield from copied_forwards(halves, children[name], adapter)
    for name in list(plain):
        layer = getattr(children[name], "base_layer", children[name])
        if type(layer) is torch.nn.Linear and (base := halves.product(layer)):
            yield children[name], plain.pop(name).beside(base)
    for names in SIBLINGS:
        if all(name in plain for name in names) and len({plain[name].weight.shape[1] for name in names}) == 1:
            joint = _JointProduct([plain.pop(name) for name in names])
            yield from ((children[name], partial(joint.output, index)) for index, name in enumerate(names))
    for name, parts in plain.items():
        yield children[name], _side_by_side([parts])


class _JointProduct:
    def __init__(self, layers: list[_Parts]) -> None:
        self._widths = [len(layer.weight) for layer in layers]
        self._forward = _side_by_side(layers)
        self._rows: Tensor | None = None
        self._unclaimed: dict[int, Tensor] = {}

    def output(self, index: int, rows: Tensor) -> Tensor:
        if rows is not self._rows or index not in self._unclaimed:
            self._unclaimed = dict(enumerate(self._forward(rows).split(self._widths, -1)))
        output = self._unclaimed.pop(index)
        self._rows = rows if self._unclaimed else None
        return output


def _side_by_side(layers: list[_Parts]) -> Forward:
    biases = [layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias for layer in layers]
    bias = torch.cat(biases) if any(layer.bias is not None for layer in layers) else None
    if (dtype := layers[0].weight.dtype) == torch.float32:
        return _product(_stacked([layer.merged() for layer in layers]), bias)
    # In bfloat16, adding an adapter's part to the weights would round small updates away.
    weight = _stacked([layer.weight for layer in layers])
    if not (downs := [layer.down for layer in layers if layer.down is not None]):
        return _product(weight, bias)
    ups = [layer.weight[:, :0].float() if layer.up is None else layer.scale * layer.up for layer in layers]
    down, up = torch.cat(downs).to(dtype), torch.block_diag(*ups).to(dtype)
    if (packed := _packed(weight)) is None:
        return Adapted(weight, bias, down, up, 1.0)
    return partial(_adapted_when_packed, packed, bias, down.T, up.T)


def _stacked(weights: list[Tensor]) -> Tensor:
    return weights[0] if len(weights) == 1 else torch.cat(weights)


def _packed(weight: Tensor) -> Tensor | None:
    """The default BLAS lays the weights out again in every call, which is a quarter of its time at this size."""
    packable = HAS_ONEDNN and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if not (packable and weight.is_cpu):
        return None
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), TYPICAL_ROWS)


def _product(weight: Tensor, bias: Tensor | None) -> Forward:
    if (packed := _packed(weight)) is None:
        return lambda rows: torch.nn.functional.linear(rows, weight, bias)
    kernel = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: kernel(rows, packed, bias, "none", [], "")


def _adapted_when_packed(packed: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, rows: Tensor) -> Tensor:
    """As `Adapted` does, it rounds the output once."""
    flat = rows.flatten(0, -2)
    output = torch.ops.mkldnn._linear_pointwise.binary(flat, flat @ down @ up, packed, None, "add")
    return (output if bias is None else output.add_(bias)).view(*rows.shape[:-1], -1)
