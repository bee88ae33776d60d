"""Log-probabilities from logits, with few passes over the vocabulary."""

from typing import Any

import torch
from torch import Tensor

from stepwell.engine.sampling import tempered

CACHED_LOGITS = 2**18
"""As many as a core's cache holds in float32."""


class PickedLogprobs(torch.autograd.Function):
    """Entries of the log-softmax, in float32. A processor takes a few rows at a time, which stay in its cache."""

    @staticmethod
    def forward(context: Any, logits: Tensor, rows: Tensor, tokens: Tensor, temperature: float) -> Tensor:
        context.temperature = temperature
        context.size = (
            max(1, CACHED_LOGITS * torch.get_num_threads() // logits.shape[1]) if logits.is_cpu else len(logits)
        )
        totals = torch.cat([tempered(part.float(), temperature).logsumexp(-1) for part in logits.split(context.size)])
        logprobs = tempered(logits[rows, tokens].float(), temperature) - totals[rows]
        context.save_for_backward(logits, totals, rows, tokens)
        return logprobs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        logits, totals, rows, tokens = context.saved_tensors
        gradient, size = tempered(gradient, context.temperature), context.size
        # Unlike indexing, `scatter_add_` adds the gradients of repeated picks in a fixed order.
        by_row = torch.zeros_like(totals).scatter_add_(0, rows, gradient)
        result = torch.empty_like(logits, memory_format=torch.contiguous_format)
        for part, out, weight in zip(logits.split(size), result.split(size), by_row.split(size), strict=True):
            torch.mul(tempered(part.float(), context.temperature).softmax(-1), -weight[:, None], out=out)
        # A likely token's two terms nearly cancel, so they are added in float32.
        picked, which = (rows * logits.shape[1] + tokens).unique(return_inverse=True)
        row, token = picked // logits.shape[1], picked % logits.shape[1]
        probabilities = (tempered(logits[row, token].float(), context.temperature) - totals[row]).exp()
        exact = (-probabilities * by_row[row]).scatter_add_(0, which, gradient)
        result.view(-1)[picked] = exact.to(result.dtype)
        return result, None, None, None
