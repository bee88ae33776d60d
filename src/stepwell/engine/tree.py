"""Token sequences packed as a prefix tree, so that each shared token is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.core import Tokens

# Smaller blocks waste less attention on unrelated branches, but cost more kernel calls.
BLOCK_TOKENS = 96
SHORTEST_PREFIX = 48
"""A shorter one costs less to repeat than to attend to apart."""


def common_length(first: Tokens, second: Tokens) -> int:
    for index, (left, right) in enumerate(zip(first, second, strict=False)):
        if left != right:
            return index
    return min(len(first), len(second))


@dataclass(frozen=True)
class Block:
    """A run of nodes. In depth-first order they can see only each other and the first one's ancestors."""

    ancestors: list[int]
    start: int
    stop: int


class TokenTree:
    """Nodes in depth-first order. Node j is an ancestor of node i when j <= i < subtree_ends[j]."""

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self.subtree_ends: list[int] = []
        self.branches: list[Block] = []
        """What each sequence adds to those before it."""
        self.paths: list[list[int]] = [[] for _ in sequences]
        """The nodes of each sequence, in the order given."""

        path: list[int] = []
        previous: Tokens = ()
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = common_length(previous, sequence)
            self._close(path[shared:])
            path = path[:shared] + self._add_branch(sequence, path[:shared])
            self.paths[index], previous = path, sequence
        self._close(path)

    @property
    def blocks(self) -> list[Block]:
        """The branches, with short ones joined."""
        blocks: list[Block] = []
        for branch in self.branches:
            if blocks and branch.stop - blocks[-1].start <= BLOCK_TOKENS:
                blocks[-1] = Block(blocks[-1].ancestors, blocks[-1].start, branch.stop)
            else:
                blocks.append(branch)
        return blocks

    def _close(self, nodes: list[int]) -> None:
        for node in nodes:
            self.subtree_ends[node] = len(self.tokens)

    def _add_branch(self, sequence: Tokens, ancestors: list[int]) -> list[int]:
        start = len(self.tokens)
        self.tokens += sequence[len(ancestors) :]
        self.depths += range(len(ancestors), len(sequence))
        stop = len(self.tokens)
        self.subtree_ends += [stop] * (stop - start)
        if stop > start:
            self.branches.append(Block(ancestors, start, stop))
        return list(range(start, stop))
