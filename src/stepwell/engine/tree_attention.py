"""Block-sparse attention over a token tree."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from stepwell.engine.attention import KeysValues, Layer, Pattern, fused_attention, length_of, mask_bias
from stepwell.engine.flash import Spans, can_flash, flash_attention
from stepwell.engine.mixers import TreeMixing
from stepwell.engine.tree import Block, TokenTree

MASKED_TOKENS = 256
"""The most queries under one mask. It must be no less than the tree's BLOCK_TOKENS."""
COPIES_KEPT = 8192
"""Where branches copy more of their ancestors' keys than this, the backward pass copies them again."""


class TreeAttention:
    """Each node attends to its ancestors, and to the cached prefix that the tree hangs from, if any."""

    def __init__(
        self, tree: TokenTree, device: torch.device, *, prefix: KeysValues | None = None, record: bool = False
    ) -> None:
        self.prefix, self._tree = prefix, tree
        self.recorded: KeysValues | None = {} if record else None
        self._offset = length_of(prefix or {})
        self.input_ids = torch.tensor([tree.tokens], device=device)
        self.position_ids = self._offset + torch.tensor([tree.depths], device=device)

    @cached_property
    def mixing(self) -> TreeMixing:
        """For recurrent layers, which can't hang from a prefix."""
        assert not self.prefix
        return TreeMixing(self._tree.paths, self.input_ids.device, record=self.recorded is not None)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.recorded is not None:
            self.recorded[layer.index] = key[0], value[0]
        if self.prefix:
            past_key, past_value = self.prefix[layer.index]
            key, value = torch.cat([past_key[None], key], 2), torch.cat([past_value[None], value], 2)
        pattern = self._by_branches if can_flash(layer, query, key, value) else self._by_blocks
        return pattern.attend(layer, query, key, value)

    @cached_property
    def _by_branches(self) -> Pattern:
        return _Branches(self._tree, self._offset, self.input_ids.device)

    @cached_property
    def _by_blocks(self) -> Pattern:
        return _MaskedBlocks(self._tree, self._offset, self.input_ids.device)


def _visible(blocks: list[Block], offset: int, device: torch.device) -> tuple[Tensor, list[int], list[int]]:
    """The nodes that each block may see, how many those are, and how many it has itself.

    The prefix counts as a chain of `offset` nodes above the roots.
    """
    seen = [offset + np.r_[-offset:0, np.array(b.ancestors, dtype=np.int64), b.start : b.stop] for b in blocks]
    nodes = torch.from_numpy(np.concatenate(seen)).to(device)
    return nodes, list(map(len, seen)), [block.stop - block.start for block in blocks]


class _Branches:
    """One kernel for the whole tree, in which each branch has a copy of its ancestors' keys and values."""

    def __init__(self, tree: TokenTree, offset: int, device: torch.device) -> None:
        self._key_nodes, key_counts, query_counts = _visible(tree.branches, offset, device)
        self._spans = Spans.of(query_counts, device), Spans.of(key_counts, device)
        self._keeps_copies = sum(key_counts) - sum(query_counts) <= COPIES_KEPT

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self._keeps_copies or not torch.is_grad_enabled():
            return self._attend(layer, query, key, value)
        return checkpoint(self._attend, layer, query, key, value, use_reentrant=False, preserve_rng_state=False)

    def _attend(self, layer: Layer, *states: Tensor) -> Tensor:
        query, key, value = (part.squeeze(0).transpose(0, 1) for part in states)
        key, value = key.index_select(0, self._key_nodes), value.index_select(0, self._key_nodes)
        return flash_attention(layer, query, key, value, *self._spans)[None]


class _MaskedBlocks:
    """One kernel for each block."""

    def __init__(self, tree: TokenTree, offset: int, device: torch.device) -> None:
        size = offset + len(tree.tokens)
        self._depths = torch.tensor([*range(offset), *(offset + depth for depth in tree.depths)], device=device)
        self._ends = torch.tensor([size] * offset + [offset + end for end in tree.subtree_ends], device=device)
        self._key_nodes, self._key_counts, self._query_counts = _visible(tree.blocks, offset, device)
        self._biases: dict[int | None, list[Tensor | None]] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if layer.window not in self._biases:
            self._biases[layer.window] = self._block_biases(layer.window, query.dtype)
        visible = [states[0].index_select(1, self._key_nodes)[None] for states in (key, value)]
        keys, values = (with_heads_for(layer, query, states).split(self._key_counts, 2) for states in visible)
        blocks = zip(query.split(self._query_counts, 2), keys, values, self._biases[layer.window], strict=True)
        return torch.cat([_attend_block(layer, *block).transpose(1, 2) for block in blocks], 1)

    def _block_biases(self, window: int | None, dtype: torch.dtype) -> list[Tensor | None]:
        """None for a long branch, whose mask would grow with the square of its length."""
        biases: list[Tensor | None] = []
        for keys, count in zip(self._key_nodes.split(self._key_counts), self._query_counts, strict=True):
            if count > MASKED_TOKENS:
                biases.append(None)
                continue
            queries = keys[-count:, None]
            visible = (keys <= queries) & (queries < self._ends[keys])
            biases.append(mask_bias(visible, self._depths[queries] - self._depths[keys], window, dtype))
        return biases


def with_heads_for(layer: Layer, query: Tensor, states: Tensor) -> Tensor:
    """Only the processor takes grouped heads with a mask."""
    if layer.softcap is None and query.is_cpu:
        return states
    return states.repeat_interleave(query.shape[1] // states.shape[1], 1)


def _attend_block(layer: Layer, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return attend_branch(layer, query, key, value)
    if layer.softcap is None:
        return fused_attention(layer, query, key, value, bias)
    return layer.weights(query @ key.mT, bias) @ value


def attend_branch(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Along one branch attention is plainly causal, with the queries at the end."""
    length = query.shape[2]
    before = key.shape[2] - length
    if layer.softcap is None and (layer.window or key.shape[2]) >= key.shape[2] and before <= length:
        # The kernels' causal mode wants a query for every key. Idle ones cost less than a mask would.
        padded = pad(query, (0, 0, before, 0))
        return fused_attention(layer, padded, key, value, None)[:, :, before:]
    outputs = []
    for start in range(0, length, MASKED_TOKENS):
        first = max(0, before + start - layer.window + 1) if layer.window else 0
        seen = slice(first, before + min(length, start + MASKED_TOKENS))
        parts = query[:, :, start : start + MASKED_TOKENS], key[:, :, seen], value[:, :, seen]
        # Each piece's mask is made again in the backward pass, instead of being kept.
        outputs.append(checkpoint(_attend_piece, layer, *parts, use_reentrant=False, preserve_rng_state=False))
    return torch.cat(outputs, 2)


def _attend_piece(layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    positions = torch.arange(key.shape[2], device=key.device)
    distance = positions[-query.shape[2] :, None] - positions
    return _attend_block(layer, query, key, value, mask_bias(distance >= 0, distance, layer.window, query.dtype))
