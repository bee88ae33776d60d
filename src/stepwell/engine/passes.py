"""Log-probabilities of target tokens, by the shared-work path or the plain one. Neither holds all the logits."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, Protocol

import torch
from torch import Tensor

from stepwell.core import Sample
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import tempered
from stepwell.engine.tree import TokenTree, common_length
from stepwell.engine.tree_attention import TreeAttention

CHUNK_LOGITS = {"cpu": 2**23}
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


class TreePass:
    """Runs a micro-batch as one tree."""

    def micro_batches(self, samples: Sequence[Sample], token_budget: int) -> list[list[Sample]]:
        batches: list[list[Sample]] = []
        used = 0
        for sample in sorted(samples, key=lambda sample: sample.inputs):
            used += len(sample.inputs) - (common_length(batches[-1][-1].inputs, sample.inputs) if batches else 0)
            if not batches or used > token_budget:
                batches.append([])
                # Counted in full, a long prompt would leave no room for a second response, and be run for each.
                used = len(sample.inputs) - max(0, len(sample.prompt) - token_budget // 2)
            batches[-1].append(sample)
        return batches

    def run(self, policy: Policy, samples: Sequence[Sample], temperature: float, consume: Consumer) -> None:
        tree = TokenTree([sample.inputs for sample in samples])
        pattern = TreeAttention(tree, policy.device)
        predictors = [
            node for sample, path in zip(samples, tree.paths, strict=True) for node in compress(path, sample.mask[1:])
        ]
        nodes, row_of_token = torch.tensor(predictors, device=policy.device).unique(return_inverse=True)
        with policy.shared_attention(), policy.for_updating():
            hidden = policy.hidden_states(pattern.input_ids, pattern.position_ids, pattern)[nodes]
            _consume_in_chunks(policy, hidden, policy.logits, row_of_token, samples, temperature, consume)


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
        hidden, head = policy.plain_forward(torch.tensor(rows, device=policy.device), real.long())
        hidden = hidden[torch.tensor(predicts, device=policy.device)]
        row_of_token = torch.arange(len(hidden), device=policy.device)
        _consume_in_chunks(policy, hidden, head, row_of_token, samples, temperature, consume)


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
    chunk = max(1, CHUNK_LOGITS.get(policy.device.type, DEFAULT_CHUNK_LOGITS) // policy.config.vocab_size)
    # The loss is a sum over tokens, so each chunk can send its gradient this far and be freed.
    cut = hidden.detach().requires_grad_(hidden.requires_grad)
    for start in range(0, len(hidden), chunk):
        [places] = ((row_of_token >= start) & (row_of_token < start + chunk)).nonzero(as_tuple=True)
        logits = tempered(head(cut[start : start + chunk]).float(), temperature)
        logprobs = _PickedLogprobs.apply(logits, row_of_token[places] - start, targets[places])
        del logits
        consume(places, logprobs)
    if cut.grad is not None:
        hidden.backward(cut.grad)


class _PickedLogprobs(torch.autograd.Function):
    """Entries of the log-softmax, with one tensor of the logits' size where autograd would make three."""

    @staticmethod
    def forward(context: Any, logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        shifted = (logits - logits.amax(-1, keepdim=True)).contiguous()
        chosen = shifted[rows, tokens]
        totals = shifted.exp_().sum(-1)
        context.save_for_backward(shifted, totals, rows, tokens)
        return chosen - totals.log()[rows]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        exponentials, totals, rows, tokens = context.saved_tensors
        # Unlike indexing, `scatter_add_` adds the gradients of repeated picks in a fixed order.
        by_row = torch.zeros_like(totals).scatter_add_(0, rows, gradient)
        result = exponentials.mul_((-by_row / totals)[:, None])
        result.view(-1).scatter_add_(0, rows * result.shape[-1] + tokens, gradient)
        return result, None, None


@torch.no_grad()
def token_logprobs(path: Pass, policy: Policy, samples: Sequence[Sample], temperature: float) -> Tensor:
    """The log-probability of every target token, sample after sample."""
    result = torch.empty(sum(len(sample.targets) for sample in samples), device=policy.device)
    path.run(policy, samples, temperature, result.__setitem__)
    return result
