"""Log-probabilities of target tokens, by the shared-work path or the plain one. Neither holds all the logits."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Protocol

import torch
from torch import Tensor

from stepwell.core import Sample
from stepwell.engine.attention import KeysValues, steady_kernels
from stepwell.engine.logprobs import PickedLogprobs
from stepwell.engine.policy import Policy
from stepwell.engine.tree import SHORTEST_PREFIX, TokenTree, common_length
from stepwell.engine.tree_attention import TreeAttention

CHUNK_LOGITS = {"cpu": 15 * 2**19}
"""In float32. From 32 MiB, the C library asks the system for fresh pages every time."""
DEFAULT_CHUNK_LOGITS = 2**27

Consumer = Callable[[Tensor, Tensor], None]
"""Takes some tokens' places among all of a micro-batch's target tokens, and their log-probabilities.

To train, it calls `backward` on their loss.
"""


class Pass(Protocol):
    def micro_batches(self, samples: Sequence[Sample], token_budget: int) -> list[list[Sample]]:
        """Splits samples so that a micro-batch runs at most `token_budget` tokens, or one longer sample.

        A prompt that is run once for several samples counts for at most half the budget.
        """

    def run(self, policy: Policy, samples: Sequence[Sample], temperature: float, consume: Consumer) -> None: ...

    def sharing_prefix(self, policy: Policy, samples: Sequence[Sample]) -> AbstractContextManager["Pass"]:
        """A pass for training on these samples in several micro-batches. The gradient is whole once this ends."""


@dataclass(frozen=True)
class TreePass:
    """Runs a micro-batch as one tree, which may hang from a prefix that has been run already."""

    prefix: KeysValues = field(default_factory=dict)
    prefix_length: int = 0

    def micro_batches(self, samples: Sequence[Sample], token_budget: int) -> list[list[Sample]]:
        batches: list[list[Sample]] = []
        used = 0
        for sample in sorted(samples, key=lambda sample: sample.inputs):
            used += len(sample.inputs) - (common_length(batches[-1][-1].inputs, sample.inputs) if batches else 0)
            if not batches or used > token_budget:
                batches.append([])
                # Counted in full, a long prompt would leave no room for a second completion, and be run for each.
                prompt = min(len(sample.prompt) - self.prefix_length, token_budget // 2)
                used = prompt + len(sample.inputs) - len(sample.prompt)
            batches[-1].append(sample)
        return batches

    def run(self, policy: Policy, samples: Sequence[Sample], temperature: float, consume: Consumer) -> None:
        tree = TokenTree([sample.inputs[self.prefix_length :] for sample in samples])
        pattern = TreeAttention(tree, policy.device, prefix=self.prefix)
        masks = (sample.mask[self.prefix_length + 1 :] for sample in samples)
        predictors = [node for path, mask in zip(tree.paths, masks, strict=True) for node in compress(path, mask)]
        nodes, row_of_token = torch.tensor(predictors, device=policy.device).unique(return_inverse=True)
        with policy.shared_attention(), policy.for_updating():
            hidden = policy.hidden_states(pattern.input_ids, pattern.position_ids, pattern)[nodes]
            _consume_in_chunks(policy, hidden, policy.logits, row_of_token, samples, temperature, consume)

    @contextmanager
    def sharing_prefix(self, policy: Policy, samples: Sequence[Sample]) -> Iterator["TreePass"]:
        """Runs what every prompt begins with once. The micro-batches' gradients meet at its keys and values."""
        prompts = [sample.prompt[:-1] for sample in samples]
        length = common_length(min(prompts), max(prompts))
        if length < SHORTEST_PREFIX or policy.mixers:
            yield self
            return
        pattern = TreeAttention(TokenTree([prompts[0][:length]]), policy.device, record=True)
        with policy.shared_attention(), policy.for_updating():
            policy.hidden_states(pattern.input_ids, pattern.position_ids, pattern)
        recorded = dict(pattern.recorded or {})
        cut = {layer: (_cut(key), _cut(value)) for layer, (key, value) in recorded.items()}
        yield TreePass(cut, length)

        pairs = zip(chain(*recorded.values()), chain(*cut.values()), strict=True)
        reached = [(whole, part.grad) for whole, part in pairs if part.grad is not None]
        with policy.shared_attention(), policy.for_updating():
            torch.autograd.backward([whole for whole, _ in reached], [gradient for _, gradient in reached])


def _cut(states: Tensor) -> Tensor:
    """Gradients gather here, and go no further."""
    return states.detach().requires_grad_(states.requires_grad)


class PlainPass:
    """Runs a micro-batch as padded rows through the model's own forward method."""

    def micro_batches(self, samples: Sequence[Sample], token_budget: int) -> list[list[Sample]]:
        batches: list[list[Sample]] = []
        for sample in sorted(samples, key=lambda sample: len(sample.inputs)):
            if not batches or (len(batches[-1]) + 1) * len(sample.inputs) > token_budget:
                batches.append([])
            batches[-1].append(sample)
        return batches

    def run(self, policy: Policy, samples: Sequence[Sample], temperature: float, consume: Consumer) -> None:
        lengths = torch.tensor([len(sample.inputs) for sample in samples], device=policy.device)
        width = int(lengths.max())
        rows = [sample.inputs + (0,) * (width - len(sample.inputs)) for sample in samples]
        predicts = [sample.mask[1:] + (False,) * (width - len(sample.inputs)) for sample in samples]
        real = torch.arange(width, device=policy.device) < lengths[:, None]
        with steady_kernels(policy.device):
            hidden, head = policy.plain_forward(torch.tensor(rows, device=policy.device), real.long())
            hidden = hidden[torch.tensor(predicts, device=policy.device)]
            row_of_token = torch.arange(len(hidden), device=policy.device)
            _consume_in_chunks(policy, hidden, head, row_of_token, samples, temperature, consume)

    def sharing_prefix(self, policy: Policy, samples: Sequence[Sample]) -> AbstractContextManager["PlainPass"]:
        return nullcontext(self)


def _consume_in_chunks(
    policy: Policy,
    hidden: Tensor,
    head: Callable[[Tensor], Tensor],
    row_of_token: Tensor,
    samples: Sequence[Sample],
    temperature: float,
    consume: Consumer,
) -> None:
    """`row_of_token` says which row of `hidden` predicts each target token."""
    targets = torch.tensor([token for sample in samples for token in sample.targets], device=policy.device)
    most = CHUNK_LOGITS.get(policy.device.type, DEFAULT_CHUNK_LOGITS) * (4 // hidden.itemsize if hidden.is_cpu else 1)
    chunk = math.ceil(len(hidden) / math.ceil(len(hidden) * policy.config.vocab_size / most))
    # The loss is a sum over tokens, so each chunk can send its gradient this far and be freed.
    cut = _cut(hidden)
    for start in range(0, len(hidden), chunk):
        [places] = ((row_of_token >= start) & (row_of_token < start + chunk)).nonzero(as_tuple=True)
        logits = head(cut[start : start + chunk])
        logprobs = PickedLogprobs.apply(logits, row_of_token[places] - start, targets[places], temperature)
        del logits
        consume(places, logprobs)
    if cut.grad is not None:
        hidden.backward(cut.grad)


@torch.no_grad()
def token_logprobs(path: Pass, policy: Policy, samples: Sequence[Sample], temperature: float) -> Tensor:
    """The log-probability of every target token, sample after sample."""
    result = torch.empty(sum(len(sample.targets) for sample in samples), device=policy.device)
    path.run(policy, samples, temperature, result.__setitem__)
    return result
