"""Chooses between the shared-work paths and the plain ones, by trying the model."""

from dataclasses import dataclass, replace

import torch

from stepwell.core import Sample, Sampling, describe, log, unwatched
from stepwell.engine.bursts import Graphs
from stepwell.engine.hardware import release_memory
from stepwell.engine.learner import MOMENT_BYTES
from stepwell.engine.mixers import can_be_replayed
from stepwell.engine.passes import Pass, PlainPass, TreePass, token_logprobs
from stepwell.engine.plain_sampler import PlainSampler
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Request
from stepwell.engine.shared_sampler import SharedSampler

CACHE_SHARE_OF_MEMORY = 0.25
CACHE_SHARE_OF_SPARE_GPU_MEMORY = 0.75
CUDA_BURST_TOKENS = 64
MEAN_GAP_ALLOWED = {torch.float32: 1e-4, torch.bfloat16: 0.25}


@dataclass(frozen=True)
class Backend:
    sampler: SharedSampler | PlainSampler
    update_pass: Pass


def choose_backend(
    policy: Policy,
    *,
    fast_paths: bool = True,
    decode_rows: int | None = None,
    decode_burst: int | None = None,
    cuda_graphs: bool = True,
) -> Backend:
    sampler = shared_sampler(policy, decode_rows, decode_burst)
    if fast_paths:
        obstacle = fast_path_obstacle(sampler)
        if obstacle is None:
            graphs = cuda_graphs and policy.device.type == "cuda" and all(map(can_be_replayed, policy.mixers))
            return Backend(_with_graphs(sampler) if graphs else sampler, TreePass())
        log.warning(
            "%s can't take the shared-work paths (%s). Using the plain ones, which are slower.",
            type(policy.model).__name__,
            obstacle,
        )
    return Backend(PlainSampler(policy, sampler.max_rows, sampler.cache_tokens), PlainPass())


def shared_sampler(policy: Policy, rows: int | None = None, burst: int | None = None) -> SharedSampler:
    """Sized for the policy's device."""
    rows = rows or (128 if policy.device.type == "cpu" else 256)
    burst = burst or (CUDA_BURST_TOKENS if policy.device.type == "cuda" else 1)
    trained = sum(weight.numel() for weight in policy.parameters.values() if weight.dtype == torch.float32)
    tokens = cache_tokens(policy, trained)
    if policy.state_bytes:
        rows = max(1, min(rows, tokens * policy.cache_bytes_per_token // policy.state_bytes))
    return SharedSampler(policy, rows, tokens, burst)


def _with_graphs(sampler: SharedSampler) -> SharedSampler:
    graphed = replace(sampler, repeat=Graphs(sampler.policy.device))
    if obstacle := fast_path_obstacle(graphed):
        log.warning("Decoding can't use CUDA graphs (%s). --no-cuda-graphs skips this trial.", obstacle)
        release_memory()
        return sampler
    return graphed


def fast_path_obstacle(sampler: SharedSampler) -> str | None:
    """Why the fast paths would be wrong for this model, or None if they match its own forward method."""
    policy = sampler.policy
    if not policy.mixers:  # The families that have those are known.
        # These mix tokens outside attention, or only far into a sequence, which a short trial might not show.
        if other := set(getattr(policy.config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
            return f"it has layers of type {min(other)}"
        if not policy.model.is_backend_compatible():
            return "its attention can't be replaced"
    prompts = [tuple(token % policy.config.vocab_size for token in row) for row in ((9, 20, 31, 42, 15), (9, 20, 53))]
    try:
        requests = [Request(prompt, 2, seed=0) for prompt in prompts]
        sampling = Sampling(max_new_tokens=6 if sampler.burst_tokens > 1 else 3)
        groups = replace(sampler, max_rows=4).sample(requests, sampling, lambda _: False, unwatched)
        samples = [
            Sample.of(prompt, completion.token_ids, logprobs=completion.logprobs)
            for prompt, group in zip(prompts, groups, strict=True)
            for completion in group
        ]
        packed = token_logprobs(TreePass(), policy, samples, 1.0)
    except Exception as error:  # Other people's model code can fail in any way.
        return describe(error)
    plain = token_logprobs(PlainPass(), policy, samples, 1.0)
    sampled = plain.new_tensor([logprob for sample in samples for logprob in sample.old_logprobs])
    gap = float(torch.maximum((packed - plain).abs().mean(), (sampled - plain).abs().mean()))
    return None if gap <= MEAN_GAP_ALLOWED[policy.hardware.dtype] else f"log-probabilities differ by {gap:.2g}"


def cache_tokens(policy: Policy, trained_weights: int) -> int:
    """Recurrent states get half of the cache's memory."""
    return _cache_bytes(policy, trained_weights) // (2 if policy.state_bytes else 1) // policy.cache_bytes_per_token


def _cache_bytes(policy: Policy, trained_weights: int) -> int:
    """A GPU is ours alone, and the update needs none of the cache's memory until sampling has ended."""
    if policy.device.type != "cuda":
        return int(CACHE_SHARE_OF_MEMORY * policy.hardware.total_memory)
    spare = policy.spare_memory - MOMENT_BYTES * trained_weights
    return int(CACHE_SHARE_OF_SPARE_GPU_MEMORY * max(0, spare))
