"""How much of a GPU vLLM gets while it is awake."""

from dataclasses import dataclass

import torch

from stepwell.core import InputError
from stepwell.engine.hardware import release_memory
from stepwell.engine.learner import MOMENT_BYTES
from stepwell.engine.policy import Policy

GIB = 2**30
WORKING_BYTES = 2 * GIB
"""vLLM's activations, logits and graphs."""
SPARE_BYTES = GIB
FEWEST_SEQUENCES = 2
MOST_SEQUENCES = 256
LEAST_SHARE_OF_OWN = 0.5
"""Decoding is bound by reading the weights, so its speed follows the number of sequences that it holds."""


@dataclass(frozen=True)
class Budget:
    """In bytes."""

    total: int
    room: int
    """What the resting trainer leaves."""
    fixed: int
    sequence: int
    """The cache of one of the longest."""

    @property
    def sequences(self) -> int:
        return max(0, min(MOST_SEQUENCES, (self.room - self.fixed) // self.sequence))

    def share(self) -> float:
        """Its own copy of the weights, and as much cache as it can use or as there is room for."""
        if self.sequences < FEWEST_SEQUENCES:
            raise InputError(
                f"vLLM needs {(self.fixed + FEWEST_SEQUENCES * self.sequence) / GIB:.1f} GiB beside the trainer, which "
                f"leaves {max(self.room, 0) / GIB:.1f}. Give it another GPU with --vllm-url, or use --sampler own."
            )
        return min(self.room, self.fixed + MOST_SEQUENCES * self.sequence) / self.total


def budget(policy: Policy, longest_sequence: int, trained_weights: int) -> Budget:
    release_memory()
    free, total = torch.cuda.mem_get_info(0)
    return Budget(
        total=total,
        room=free - MOMENT_BYTES * trained_weights - SPARE_BYTES,
        fixed=policy.size * policy.hardware.dtype.itemsize + WORKING_BYTES,
        sequence=longest_sequence * policy.cache_bytes_per_token + policy.state_bytes,
    )


def crowding(policy: Policy, longest_sequence: int, trained_weights: int, own_rows: int, own_tokens: int) -> str | None:
    """Why Stepwell's own sampler is the better one, if vLLM's copy of the weights leaves it too little cache."""
    theirs = budget(policy, longest_sequence, trained_weights).sequences
    ours = min(own_rows, own_tokens // longest_sequence)
    if theirs >= max(FEWEST_SEQUENCES, LEAST_SHARE_OF_OWN * ours):
        return None
    return f"it would have room for {theirs} responses of full length, and Stepwell's own sampler has for {ours}"
