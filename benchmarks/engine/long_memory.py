"""How peak memory grows with the length of 16 responses, through sampling and an update.

    python benchmarks/engine/long_memory.py [--lengths 2048 4096 8192] [--device cuda --model NAME]

Without --model it builds a narrow Llama, in which a dense mask or whole logits would dwarf everything else.
Each length has a process of its own, and no response may stop early.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor

import torch
from speed import peak_bytes
from transformers import LlamaConfig, LlamaForCausalLM

from stepwell.core import Sample, Sampling, unwatched
from stepwell.engine.backend import choose_backend
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_policy
from stepwell.engine.objective import Objective
from stepwell.engine.sampling import Request

SAMPLES, PROMPT = 16, tuple(range(10, 110))
NARROW = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 2, "vocab_size": 8192}
NARROW |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2**14}


def growth(length: int, model: str | None, device: str) -> tuple[int, int]:
    """Bytes above the loaded model's, at the peak of sampling and at the peak of all."""
    torch.manual_seed(0)
    policy = load_policy(model or LlamaForCausalLM(LlamaConfig(**NARROW)), choose_hardware(device), lora_rank=16)
    backend = choose_backend(policy)
    loaded = peak_bytes(device)
    request, sampling = Request(PROMPT, SAMPLES, seed=0), Sampling(max_new_tokens=length)
    [completions] = backend.sampler.sample([request], sampling, lambda _: False, unwatched)
    sampled = peak_bytes(device)
    samples = [Sample.of(PROMPT, c.token_ids, (-1) ** index, c.logprobs) for index, c in enumerate(completions)]
    learner = Learner(
        policy, backend.update_pass, Objective(), micro_batch_tokens=512 + length, gradient_checkpointing=bool(model)
    )
    gap = learner.update(samples, 1e-5)["logprob_gap"]
    print(f"{length} tokens: the sampler's and the update's log-probabilities differ by {gap:.1g}")
    return sampled - loaded, peak_bytes(device) - loaded


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--lengths", type=int, nargs="+", default=[2048, 4096, 8192])
    args, peaks = parser.parse_args(), []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for tokens in args.lengths:
            sampling_peak, peak = pool.submit(growth, tokens, args.model, args.device).result()
            peaks.append(peak)
            print(f"{tokens} tokens: {sampling_peak / 1e6:.0f} MB in sampling, {peak / 1e6:.0f} MB in all", flush=True)
    print(f"{args.lengths[-1] / args.lengths[0]:.0f}x the length takes {peaks[-1] / peaks[0]:.1f}x the memory")
