"""The keys and values that a sampler keeps between the turns of episodes, and attention that goes on from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from stepwell.core import Tokens
from stepwell.engine.attention import KeysValues, Layer, length_of
from stepwell.engine.flash import Spans, can_flash, flash_attention
from stepwell.engine.tree_attention import attend_branch, with_heads_for

NOT_KEPT = 2
"""A completion's last token is never run, and a burst may write over the states of the one before."""


@dataclass
class KeptStates:
    prefix: Tokens
    prefix_states: KeysValues
    room: int
    """In tokens. A sequence that doesn't fit is run again in its next turn."""
    sequences: dict[Tokens, KeysValues] = field(default_factory=dict)
    """By a prompt and its completion, after the prefix."""


class ContinuedAttention:
    """Each sequence is run from where its kept states end."""

    def __init__(
        self, sequences: Sequence[Tokens], pasts: Sequence[KeysValues], prefix: KeysValues, device: torch.device
    ) -> None:
        self.pasts, self.prefix = pasts, prefix
        new = [range(length_of(past), len(tokens)) for tokens, past in zip(sequences, pasts, strict=True)]
        tokens = [sequence[place] for sequence, places in zip(sequences, new, strict=True) for place in places]
        self.input_ids = torch.tensor([tokens], device=device)
        self.position_ids = length_of(prefix) + torch.tensor([[p for places in new for p in places]], device=device)
        self._counts, self._lengths = list(map(len, new)), list(map(len, sequences))
        self._spans = Spans.of(self._counts, device), Spans.of(self._lengths, device)
        self.last_tokens = [end - 1 for end in accumulate(self._counts)]
        self.recorded: KeysValues = {}
        """Of the whole sequences, one after another."""
        self.paths = [list(range(*span)) for span in pairwise(accumulate(self._lengths, initial=0))]
        """Each sequence's places in `recorded`."""

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self.recorded[layer.index] = self._joined(layer, 0, key), self._joined(layer, 1, value)
        if not self.prefix and can_flash(layer, query, key, value):
            query, keys, values = (states.transpose(0, 1) for states in (query[0], keys, values))
            return flash_attention(layer, query, keys, values, *self._spans)[None]
        outputs = []
        sequences = query.split(self._counts, 2), keys.split(self._lengths, 1), values.split(self._lengths, 1)
        for queries, *own in zip(*sequences, strict=True):
            if self.prefix:
                own = [torch.cat(pair, 1) for pair in zip(self.prefix[layer.index], own, strict=True)]
            visible = (with_heads_for(layer, queries, states[None]) for states in own)
            outputs.append(attend_branch(layer, queries, *visible).transpose(1, 2))
        return torch.cat(outputs, 1)

    def _joined(self, layer: Layer, part: int, new: Tensor) -> Tensor:
        pieces = zip(self.pasts, new[0].split(self._counts, 1), strict=True)
        return torch.cat([states for past, piece in pieces for states in (past[layer.index][part], piece)], 1)
