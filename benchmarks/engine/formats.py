"""How near the fast path's gradient and log-probabilities are to those of plain transformers in float32.

    python benchmarks/engine/formats.py [--model NAME] [--questions FILE] [--batches 3] [--new-tokens 32]

The adapter is disturbed as by some steps of training. Every variant differentiates the same completions, which are
sampled in float32. "With the ratio" lets the sampler's log-probabilities into the loss, as later mini-batches do.
"""

import argparse
from statistics import fmean

import torch

from stepwell.core import Sample, Sampling, unwatched
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.engine.backend import shared_sampler
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_policy, load_tokenizer
from stepwell.engine.objective import Objective
from stepwell.engine.passes import PlainPass, TreePass, token_logprobs
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Request
from stepwell.rollouts.renderer import PromptFormat, Renderer

PROMPTS, GROUP = 2, 8
PATHS = {"plain": PlainPass(), "fast": TreePass()}


def disturbed(model: str, dtype: str) -> Policy:
    policy, noise = load_policy(model, choose_hardware("cpu", dtype), lora_rank=16, lora_alpha=32), torch.Generator()
    for name, weight in policy.weights().items():
        if "lora_B" in name:
            weight.normal_(std=0.002, generator=noise)
    return policy


def sampled(policy: Policy, args: argparse.Namespace) -> list[list[Sample]]:
    renderer = Renderer(load_tokenizer(args.model), policy.model, PromptFormat(chat=True))
    prompts = list(map(renderer.encode, read_tasks(args.questions, DataSettings(limit=PROMPTS * args.batches))))
    requests = [Request(prompt, GROUP, seed) for seed, prompt in enumerate(prompts)]
    groups = shared_sampler(policy).sample(
        requests, Sampling(max_new_tokens=args.new_tokens), renderer.stops, unwatched
    )
    samples = [
        Sample.of(prompt, completion.token_ids, (-1.0) ** place, completion.logprobs)
        for prompt, group in zip(prompts, groups, strict=True)
        for place, completion in enumerate(group)
    ]
    return [samples[start : start + PROMPTS * GROUP] for start in range(0, len(samples), PROMPTS * GROUP)]


def measured(
    policy: Policy, path: str, batch: list[Sample], on_policy: bool = True
) -> tuple[torch.Tensor, torch.Tensor]:
    learner = Learner(policy, PATHS[path], Objective(), micro_batch_tokens=600)
    learner.backward(batch, on_policy=on_policy)
    gradient = torch.cat([weight.grad.flatten() for weight in policy.parameters.values()]).double()
    learner.optimizer.zero_grad()
    return gradient, torch.cat([token_logprobs(PATHS[path], policy, [sample], 1.0) for sample in batch[::4]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--questions", default="builtin:arithmetic")
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--new-tokens", type=int, default=32)
    args = parser.parse_args()
    policies = {dtype: disturbed(args.model, dtype) for dtype in ("float32", "bfloat16")}
    batches = sampled(policies["float32"], args)
    exact = [measured(policies["float32"], "plain", batch) for batch in batches]
    variants = [
        ("float32", "fast", True),
        ("bfloat16", "plain", True),
        ("bfloat16", "fast", True),
        ("bfloat16", "fast", False),
    ]
    for dtype, path, on_policy in variants:
        pairs = list(zip(exact, (measured(policies[dtype], path, batch, on_policy) for batch in batches), strict=True))
        cosine = fmean(float(torch.cosine_similarity(ours[0], true[0], dim=0)) for true, ours in pairs)
        error = fmean(float((ours[0] - true[0]).norm() / true[0].norm()) for true, ours in pairs)
        gap = fmean(float((ours[1] - true[1]).abs().mean()) for true, ours in pairs)
        name = f"{dtype}, {path}" + ("" if on_policy else ", with the ratio")
        print(f"{name}: cosine {cosine:.4f}, gradient's error {error:.2g}, log-probabilities' gap {gap:.2g}")
