"""How many tokens an update can hold on a GPU without gradient checkpointing."""

import torch
from torch import Tensor

from stepwell.core import Sample
from stepwell.engine.learner import MOMENT_BYTES
from stepwell.engine.passes import DEFAULT_CHUNK_LOGITS, TreePass
from stepwell.engine.policy import Policy

TRIAL_TOKENS = 512
SHARE_OF_SPARE_MEMORY = 0.7
"""The rest is for the layer at work, for keys that branches share, and for gaps between allocations."""
TRAINED_WEIGHT_BYTES = MOMENT_BYTES + 12
"""With its gradient, a reference and a running average."""
LOGIT_BYTES = 16


def update_tokens(policy: Policy, context: int) -> int:
    """Measured by what two short passes keep for their gradient. Zero if the model can't take the fast path."""
    length = min(TRIAL_TOKENS, context) // 2
    try:
        by_token = (_kept_bytes(policy, 2 * length) - _kept_bytes(policy, length)) / length
    except Exception:  # Other people's model code can fail in any way. The trial of the fast paths will say how.
        return 0
    trained = sum(weight.numel() for weight in policy.parameters.values())
    spare = policy.spare_memory - TRAINED_WEIGHT_BYTES * trained - LOGIT_BYTES * DEFAULT_CHUNK_LOGITS
    return max(0, int(SHARE_OF_SPARE_MEMORY * spare / max(1, by_token)))


def _kept_bytes(policy: Policy, tokens: int) -> int:
    kept: dict[int, torch.UntypedStorage] = {}

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    prompt = tuple(place % policy.config.vocab_size for place in range(tokens))
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        TreePass().run(policy, [Sample.of(prompt, prompt[:1])], 1.0, lambda *_: None)
    return sum(storage.nbytes() for storage in kept.values())
