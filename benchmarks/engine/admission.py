"""How many decode steps Stepwell's own sampler needs for one step of the README's GPU command, without a GPU.

    python benchmarks/engine/admission.py [--gibibytes 80 24]

The cache is budgeted for Qwen3-4B's shape, and the real sampler then runs a toy model within that budget. Its decode
steps are counted and skipped. The ideal is one step for each token of the longest response.
"""

import argparse
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from random_models import TOY, qwen3
from scipy.stats import lognorm

from stepwell.core import Sampling, unwatched
from stepwell.engine.adapters import add_adapter
from stepwell.engine.backend import shared_sampler
from stepwell.engine.bursts import Step
from stepwell.engine.hardware import Hardware, choose_hardware
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Request
from stepwell.engine.shared_sampler import SharedSampler

QWEN3_4B = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_attention_heads": 32}
PROMPTS, GROUP, LIMIT = 8, 16, 4096
MEDIANS = {"median 1,000": 1000, "median 2,500": 2500, "all cut off": 10**6}
SPREAD = 0.7
"""Of the lengths' logarithms."""


def sampler_on(gibibytes: int) -> SharedSampler:
    class Gpu(Hardware):
        total_memory = gibibytes * 2**30

    with torch.device("meta"):
        model = add_adapter(qwen3(torch.bfloat16, **QWEN3_4B), "default", 16, 32, seed=0)
    return shared_sampler(Policy(model, Gpu(torch.device("cuda"), torch.bfloat16)))


@dataclass
class Count:
    steps: int = 0
    shapes: int = 0
    ideal: int = 0


def simulate(sampler: SharedSampler, median: int, seed: int = 0) -> Count:
    torch.manual_seed(seed)
    toy, count, steps = Policy(qwen3(torch.float32, **TOY), choose_hardware("cpu", "float32")), Count(), set()
    # The first token is really drawn, and says how long the response will be.
    lengths = lognorm.ppf((np.arange(TOY["vocab_size"]) + 0.5) / TOY["vocab_size"], SPREAD, scale=median).tolist()

    def counted(step: Step, times: int) -> None:
        count.steps += times
        steps.add(step)

    def stops(tokens: Any) -> bool:
        return len(tokens) >= lengths[tokens[0]]

    rng = np.random.default_rng(seed)
    prompts = [tuple(rng.integers(TOY["vocab_size"], size=rng.integers(80, 300)).tolist()) for _ in range(PROMPTS)]
    requests = [Request(prompt, GROUP, index) for index, prompt in enumerate(prompts)]
    groups = replace(sampler, policy=toy, repeat=counted).sample(
        requests, Sampling(max_new_tokens=LIMIT), stops, unwatched
    )
    return replace(count, shapes=len(steps), ideal=max(len(c.token_ids) for group in groups for c in group))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibibytes", type=int, nargs="+", default=[80, 24])
    for gibibytes in parser.parse_args().gibibytes:
        sampler = sampler_on(gibibytes)
        print(f"{gibibytes} GiB: a cache of {sampler.cache_tokens:,} tokens")
        for name, median in MEDIANS.items():
            count = simulate(sampler, median)
            print(f"  {name}: {count.steps:,} steps, {count.steps / count.ideal:.2f}x the ideal, {count.shapes} graphs")
