"""A step on the fast paths beside one on the plain paths, for hybrid models of real shape with random weights.

    python benchmarks/engine/hybrids.py [--models NAME...] [--prompt-tokens 128] [--new-tokens 32] [--dtype float32]

A step samples one group of eight and takes its gradient. Both paths run in this process, and are timed by CPU time.
"""

import argparse
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from stepwell.core import Sample, Sampling, unwatched
from stepwell.engine.backend import Backend, choose_backend
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_policy
from stepwell.engine.objective import Objective
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Request

GROUP, MICRO_BATCH_TOKENS = 8, 400
QWEN = {"model_type": "qwen3_5_text", "vocab_size": 248320, "hidden_size": 1024, "intermediate_size": 3584}
QWEN |= {"num_hidden_layers": 24, "num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16}
LFM = {"model_type": "lfm2", "vocab_size": 65536, "hidden_size": 1024, "intermediate_size": 6656}
LFM |= {"num_hidden_layers": 16, "num_attention_heads": 16, "full_attn_idxs": [2, 5, 8, 10, 12, 14]}
GRANITE = {"model_type": "granitemoehybrid", "vocab_size": 100352, "hidden_size": 768, "num_local_experts": 0}
GRANITE |= {"shared_intermediate_size": 2048, "num_attention_heads": 12, "num_key_value_heads": 4}
GRANITE |= {"mamba_n_heads": 48, "mamba_d_state": 128}
GRANITE |= {"layer_types": ["attention" if layer in (10, 13, 17, 27) else "mamba" for layer in range(32)]}
SHAPES = {"Qwen3.5-0.8B": QWEN, "LFM2-350M": LFM, "granite-4.0-h-350m": GRANITE}


def sample(backend: Backend, prompt: tuple[int, ...], new_tokens: int) -> tuple[list[Sample], float]:
    began = time.process_time()
    [group] = backend.sampler.sample(
        [Request(prompt, GROUP, 0)], Sampling(max_new_tokens=new_tokens), lambda _: False, unwatched
    )
    samples = [Sample.of(prompt, own.token_ids, (-1.0) ** place, own.logprobs) for place, own in enumerate(group)]
    return samples, time.process_time() - began


def differentiate(policy: Policy, backend: Backend, samples: list[Sample]) -> tuple[torch.Tensor, float, float]:
    """The gradient, the mean gap to the samples' log-probabilities, and the seconds."""
    policy.model.zero_grad()
    learner = Learner(policy, backend.update_pass, Objective(), micro_batch_tokens=MICRO_BATCH_TOKENS)
    began = time.process_time()
    totals = learner.backward(samples, on_policy=True)
    seconds = time.process_time() - began
    gradient = torch.cat([weight.grad.flatten() for weight in policy.parameters.values()])
    return gradient, totals["gap"] / totals["sampled_tokens"], seconds


def compare(name: str, args: argparse.Namespace) -> None:
    hardware = choose_hardware("cpu", args.dtype)
    torch.manual_seed(0)
    config = AutoConfig.for_model(**SHAPES[name], tie_word_embeddings=True)
    policy = load_policy(AutoModelForCausalLM.from_config(config, dtype=hardware.dtype), hardware, lora_rank=16)
    fast, plain = choose_backend(policy), choose_backend(policy, fast_paths=False)
    prompt = tuple(range(100, 100 + args.prompt_tokens))
    (samples, fast_sampling), (_, plain_sampling) = (sample(path, prompt, args.new_tokens) for path in (fast, plain))
    ours, _, fast_update = differentiate(policy, fast, samples)
    theirs, gap, plain_update = differentiate(policy, plain, samples)
    print(
        f"{name}, {policy.size / 1e6:.0f}M in {hardware.dtype_name}: "
        f"{(plain_sampling + plain_update) / (fast_sampling + fast_update):.2f}x the speed. "
        f"Sampling takes {fast_sampling:.1f} s against {plain_sampling:.1f}, "
        f"and the update {fast_update:.1f} against {plain_update:.1f}. "
        f"Log-probabilities differ by {gap:.1g}, and gradients by {(ours - theirs).norm() / theirs.norm():.1g}.",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--prompt-tokens", type=int, default=128)
    parser.add_argument("--new-tokens", type=int, default=32)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="by default, Stepwell's choice")
    arguments = parser.parse_args()
    for model in arguments.models:
        compare(model, arguments)
