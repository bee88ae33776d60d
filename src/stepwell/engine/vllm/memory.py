"""How much of a GPU vLLM gets while it is awake."""

import torch

from stepwell.core import InputError
from stepwell.engine.hardware import release_memory
from stepwell.engine.policy import Policy

GIB = 2**30
WORKING_BYTES = 2 * GIB
"""vLLM's activations, logits and graphs."""
SPARE_BYTES = GIB
FEWEST_SEQUENCES = 2
MOST_SEQUENCES = 256


def memory_share(policy: Policy, longest_sequence: int, trained_weights: int) -> float:
    """Its own copy of the weights, and as much cache as it can use or as the resting trainer leaves."""
    release_memory()
    free, total = torch.cuda.mem_get_info(0)
    # The optimizer's two float32 moments come with the first update, and stay.
    room = free - 8 * trained_weights - SPARE_BYTES
    fixed = policy.size * policy.hardware.dtype.itemsize + WORKING_BYTES
    sequence = longest_sequence * policy.cache_bytes_per_token
    if room < (least := fixed + FEWEST_SEQUENCES * sequence):
        raise InputError(
            f"vLLM needs {least / GIB:.1f} GiB beside the trainer, which leaves {max(room, 0) / GIB:.1f}. "
            "Give it another GPU with --vllm-url, or use --sampler own."
        )
    return min(room, fixed + MOST_SEQUENCES * sequence) / total
