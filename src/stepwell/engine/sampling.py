"""What every sampler takes and returns, and how a token is drawn."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from stepwell.core import Progress, Sampling, StepwellError, Tokens

StopRule = Callable[[Sequence[int]], bool]

SEARCH_BLOCK = 128


@dataclass(frozen=True)
class Request:
    prompt: Tokens
    count: int
    seed: int
    goes_on: bool = False
    """Whether the next call may continue its completions. A sampler may keep their states until then, and no longer."""
    follows: int = 0
    """How much of the prompt is a prompt and its completion from the last call, under the same weights."""
    group: int | None = None
    """The turns of one group go to the same rank, which has their states."""

    def noise(self, sample: int) -> np.random.Generator:
        """Each sample has its own stream, so it doesn't depend on how requests are batched or shared out."""
        return np.random.default_rng([self.seed, sample])


@dataclass(frozen=True)
class Completion:
    token_ids: Tokens
    logprobs: tuple[float, ...]
    finish: Literal["stop", "length"]


class Sampler(Protocol):
    def sample(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule, progress: Progress
    ) -> list[list[Completion]]:
        """The completions of each request, from the policy's current weights."""


def finish_reason(tokens: Sequence[int], sampling: Sampling, stops: StopRule) -> Literal["stop", "length"] | None:
    if stops(tokens):
        return "stop"
    return "length" if len(tokens) >= sampling.max_new_tokens else None


def tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits if temperature in (0, 1) else logits / temperature


def draw(logits: Tensor, uniforms: list[list[float]], sampling: Sampling) -> tuple[list[list[int]], list[list[float]]]:
    """Draws a token for each uniform number of each row."""
    width = max(map(len, uniforms))
    points = logits.new_tensor([row + [0.0] * (width - len(row)) for row in uniforms])
    tokens, chosen = draw_on_device(logits, points, sampling)
    logprobs = chosen.tolist()
    check_finite(logprob for row in logprobs for logprob in row)
    return tokens.tolist(), logprobs


def draw_on_device(logits: Tensor, points: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Inverts each row's distribution at its points.

    The log-probabilities ignore top-k and top-p, as the trainer's do, so that their ratio starts at one.
    """
    probabilities = tempered(logits, sampling.temperature).softmax(-1)
    if sampling.temperature == 0:
        tokens = logits.argmax(-1, keepdim=True).expand_as(points)
    else:
        tokens = _invert(probabilities, points, sampling)
    return tokens, probabilities.gather(-1, tokens).log()


def check_finite(logprobs: Iterable[float]) -> None:
    if not all(map(math.isfinite, logprobs)):
        raise StepwellError(
            "The model's output is not finite, so nothing can be sampled. Lower --lr, or try --dtype float32."
        )


def _invert(probabilities: Tensor, points: Tensor, sampling: Sampling) -> Tensor:
    order = None
    if sampling.top_k or sampling.top_p < 1:
        vocabulary = probabilities.shape[-1]
        probabilities, order = probabilities.topk(min(sampling.top_k or vocabulary, vocabulary))
    if sampling.top_p < 1:
        running = probabilities.cumsum(-1)
        probabilities = probabilities * (running - probabilities < sampling.top_p * running[:, -1:])
    # A running sum over a whole vocabulary is slow, so a block is found first, and then a token in it.
    size = probabilities.shape[-1]
    whole = pad(probabilities, (0, -size % SEARCH_BLOCK)) if size % SEARCH_BLOCK else probabilities
    blocks = whole.unflatten(-1, (-1, SEARCH_BLOCK))
    ends = blocks.sum(-1).cumsum(-1)
    targets = points * ends[:, -1:]
    block = _search(ends, targets)
    within = blocks.gather(1, block[..., None].expand(-1, -1, SEARCH_BLOCK)).cumsum(-1)
    place = _search(within, (targets - pad(ends, (1, 0)).gather(-1, block))[..., None])[..., 0]
    picks = (block * SEARCH_BLOCK + place).clamp_(max=size - 1)
    return picks if order is None else order.gather(-1, picks)


def _search(cumulative: Tensor, targets: Tensor) -> Tensor:
    # A target that rounds up to the total would fall past the last possible token.
    targets = torch.minimum(targets, cumulative[..., -1:] * (1 - 2**-23))
    return torch.searchsorted(cumulative, targets, right=True).clamp_(max=cumulative.shape[-1] - 1)
