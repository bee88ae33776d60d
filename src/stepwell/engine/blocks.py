"""Stand-ins for the norms and gated layers of Llama's relatives, with fewer passes over memory and less of it kept."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import rms_norm, silu

from stepwell.engine.half_weights import Forward

RELATIVES = ("Llama", "Mistral", "Ministral3", "Qwen2", "Qwen3", "Qwen3Moe", "SmolLM3", "Granite")
"""Other families give the same attributes to other formulas."""
FUSED_RELATIVES = ("GraniteMoeHybrid", "GraniteMoeShared")
"""Their gate and its input are the halves of one layer."""
NORMS = {f"{family}RMSNorm" for family in (*RELATIVES, *FUSED_RELATIVES, "GraniteMoe")}
FUSED = {f"{family}MLP" for family in FUSED_RELATIVES}
SILU = ("SiLU", "SiLUActivation")
GATED = {f"{family}MLP" for family in RELATIVES}


def block_forwards(model: Module) -> Iterator[tuple[Module, Forward]]:
    for module in model.modules():
        if type(module).__name__ in NORMS:
            yield module, partial(_norm, module)
        elif type(module).__name__ in GATED and type(module.act_fn).__name__ in SILU:
            yield module, partial(_gated, module)
        elif type(module).__name__ in FUSED and type(module.activation).__name__ in SILU:
            yield module, partial(_fused_gated, module)


def _norm(norm: Any, rows: Tensor) -> Tensor:
    weight, epsilon = norm.weight, norm.variance_epsilon
    if rows.dtype != weight.dtype:
        return type(norm).forward(norm, rows)
    if rows.is_cpu:
        if not torch.is_grad_enabled():
            return _normed(rows, weight, epsilon)[0]
        if not weight.requires_grad and weight.all():
            return _FrozenNorm.apply(rows, weight, epsilon)
    return rms_norm(rows, weight.shape, weight, epsilon)  # On a GPU, this is one kernel.


def _normed(rows: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    length = torch.linalg.vector_norm(rows, dim=-1, keepdim=True, dtype=torch.float32)
    factor = length.new_full((), epsilon).addcmul(length, length, value=1 / len(weight)).rsqrt_()
    return (rows * factor).mul_(weight).to(rows.dtype), factor


class _FrozenNorm(torch.autograd.Function):
    """Keeps its output, which the next adapter keeps anyway, and not its input. No weight may be zero."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        output, factor = _normed(rows, weight, epsilon)
        context.save_for_backward(output, weight, factor)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        output, weight, factor = (saved.float() for saved in context.saved_tensors)
        gradient = gradient.float()
        along = torch.linalg.vecdot(gradient, output).unsqueeze(-1) / -len(weight)
        return (output * along).div_(weight).addcmul_(gradient, weight).mul_(factor), None, None


def _gated(block: Any, rows: Tensor) -> Tensor:
    gate, up = block.gate_proj(rows), block.up_proj(rows)
    return block.down_proj(_Gate.apply(gate, up) if torch.is_grad_enabled() else silu(gate, inplace=True).mul_(up))


class _Gate(torch.autograd.Function):
    """Keeps the product's two derivatives, where autograd would keep three tensors. It overwrites its inputs."""

    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor) -> Tensor:
        by_gate = torch.ops.aten.silu_backward(up, gate)
        by_up = silu(gate.detach(), inplace=True)
        context.save_for_backward(by_gate, by_up)
        return up.detach().mul_(by_up)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        by_gate, by_up = context.saved_tensors
        return gradient * by_gate, gradient * by_up


def _fused_gated(block: Any, rows: Tensor) -> Tensor:
    return block.output_linear(_FusedGate.apply(block.input_linear(rows)))


class _FusedGate(torch.autograd.Function):
    """As `_Gate`, with the two derivatives side by side, so that the halves' gradients need no joining."""

    @staticmethod
    def forward(context: Any, both: Tensor) -> Tensor:
        gate, up = both.detach().chunk(2, -1)
        activated = silu(gate)
        output = activated * up
        if context.needs_input_grad[0]:
            gate.copy_(torch.ops.aten.silu_backward(up, gate))
            up.copy_(activated)
            context.save_for_backward(both.detach())
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        [derivatives] = context.saved_tensors
        return (derivatives.unflatten(-1, (2, -1)) * gradient.unsqueeze(-2)).flatten(-2)
