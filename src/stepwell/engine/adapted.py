"""A linear layer with its adapter in 16 bits, whose output is rounded only once.

The adapter's small part would vanish if it were added to an output that is already rounded. So it goes first, and the
base's product is added to it in the kernel's float32 accumulator.
"""

from typing import Any

import torch
from torch import Tensor

BETA = 2
"""Asked for a plain sum, cuBLAS on Hopper rounds the product first. So half of the adapter's part is added twice."""


class Adapted:
    """Computes (weight + scale · up · down) x + bias. `down` and `up` may be in float32, and may carry a gradient."""

    def __init__(self, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float) -> None:
        self.weight, self.bias, self.scale = weight, bias, scale
        self.down, self.up = down.detach().to(weight.dtype), up.detach().to(weight.dtype)
        self._trained = weight, down, up

    def __call__(self, rows: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            output = _Differentiable.apply(self, rows.flatten(0, -2), *self._trained)
        else:
            output = self.products(rows.flatten(0, -2))[0]
        return (output if self.bias is None else output.add_(self.bias)).view(*rows.shape[:-1], -1)

    def products(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The output without the bias, and the adapter's narrow middle."""
        middle = rows @ self.down.T
        return _product(middle, self.up.T, self.scale / BETA).addmm_(rows, self.weight.T, beta=BETA), middle


class _Differentiable(torch.autograd.Function):
    """One node in place of a dozen, and no passes over the gradient to scale it or to add its two parts."""

    @staticmethod
    def forward(context: Any, layer: Adapted, rows: Tensor, *_: Tensor) -> Tensor:
        output, middle = layer.products(rows)
        context.layer = layer
        context.save_for_backward(rows, middle)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        layer, (rows, middle) = context.layer, context.saved_tensors
        _, for_rows, for_weight, *_ = context.needs_input_grad
        by_middle = _product(gradient, layer.up, layer.scale)
        return (
            None,
            (by_middle @ layer.down).addmm_(gradient, layer.weight) if for_rows else None,
            gradient.T @ rows if for_weight else None,
            by_middle.T @ rows,
            _product(gradient.T, middle, layer.scale),
        )


def _product(left: Tensor, right: Tensor, factor: float) -> Tensor:
    return left.new_empty(left.shape[0], right.shape[1]).addmm_(left, right, beta=0, alpha=factor)
