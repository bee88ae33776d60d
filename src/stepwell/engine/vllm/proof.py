"""Shows, before any training, that vLLM follows a changed adapter as the trainer does."""

import torch
from torch import Tensor

from stepwell.core import Sample, Sampling, StepwellError, Tokens, unwatched
from stepwell.engine.passes import PlainPass, token_logprobs
from stepwell.engine.sampling import Request, StopRule
from stepwell.engine.vllm.sampler import VllmSampler

SAMPLES = 4
NEW_TOKENS = 12
NOISE_SIZES = (0.04, 0.08, 0.16, 0.32, 0.64)
CLEAR_EFFECT = 1.0
"""The mean change of a token's log-probability that stands well above rounding, even to 4 bits."""
NEARER = 2 / 3


def prove_adapter_is_applied(sampler: VllmSampler, prompt: Tokens, stops: StopRule, longest_sequence: int) -> None:
    """vLLM's log-probabilities with a disturbed adapter must be nearer the trainer's with it than without it."""
    policy, length = sampler.policy, min(NEW_TOKENS, longest_sequence // 2)
    request = Request(prompt[length - longest_sequence :], SAMPLES, seed=0)
    for size in NOISE_SIZES:
        with policy.using(_disturbed(policy.weights(), size)):
            [group] = sampler.sample([request], Sampling(max_new_tokens=length), stops, unwatched)
            samples = [Sample.of(request.prompt, completion.token_ids) for completion in group]
            changed = token_logprobs(PlainPass(), policy, samples, 1.0)
        sampler.sync.drop(policy.adapter or "")
        unchanged = token_logprobs(PlainPass(), policy, samples, 1.0)
        if _gap(changed, unchanged) >= CLEAR_EFFECT:
            break
    served = changed.new_tensor([logprob for completion in group for logprob in completion.logprobs])
    if not _gap(served, changed) < NEARER * _gap(served, unchanged):
        raise StepwellError(
            f"vLLM doesn't follow a changed adapter: its log-probabilities are {_gap(served, changed):.2f} from the "
            f"trainer's with the change, and {_gap(served, unchanged):.2f} without. It holds another model, or skips "
            "this one's adapters. Use --sampler own, without --vllm-url."
        )


def _disturbed(weights: dict[str, Tensor], size: float) -> dict[str, Tensor]:
    noise = torch.Generator().manual_seed(0)
    return {
        name: weight + size * torch.randn(weight.shape, generator=noise).to(weight) if ".lora_B." in name else weight
        for name, weight in weights.items()
    }


def _gap(one: Tensor, other: Tensor) -> float:
    return float((one - other).abs().mean())
