"""Sampling alone: Stepwell's ways of decoding beside transformers' `generate`, with an adapter on the same model.

    python benchmarks/engine/decoding.py [--device cuda --model NAME --new-tokens 1024]

No response may stop early, so all make the same number of tokens. On a GPU, speed.py puts whole steps beside TRL's.
"""

import argparse
from functools import partial

import torch
from speed import clock

from stepwell.core import Sampling, unwatched
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.engine.backend import CUDA_BURST_TOKENS, choose_backend
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.loading import load_policy, load_tokenizer
from stepwell.engine.sampling import Request, Sampler


def main(model: str, device: str | None, prompts: int, group_size: int, new_tokens: int) -> None:
    policy, tokenizer = load_policy(model, choose_hardware(device), lora_rank=16), load_tokenizer(model)
    tasks = read_tasks(f"builtin:arithmetic?size={prompts}", DataSettings())
    chats = [[{"role": "user", "content": task.question}] for task in tasks]
    encoded = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)

    def generate(length: int) -> None:
        batch = tokenizer.pad({"input_ids": encoded}, padding_side="left", return_tensors="pt").to(policy.device)
        shape = {"min_new_tokens": length, "max_new_tokens": length, "num_return_sequences": group_size}
        with torch.no_grad():
            policy.owner.generate(**batch, **shape, do_sample=True, temperature=1.0, top_k=0, top_p=1.0)

    def sample(sampler: Sampler, length: int) -> None:
        requests = [Request(tuple(prompt), group_size, seed) for seed, prompt in enumerate(encoded)]
        sampler.sample(requests, Sampling(max_new_tokens=length), lambda _: False, unwatched)

    ways = {"token by token": (1, False), "bursts": (CUDA_BURST_TOKENS, False)}
    ways |= {"bursts as CUDA graphs": (CUDA_BURST_TOKENS, True)} if policy.device.type == "cuda" else {}
    samplers = {"generate": generate} | {
        name: partial(sample, choose_backend(policy, decode_burst=burst, cuda_graphs=graphs).sampler)
        for name, (burst, graphs) in ways.items()
    }
    seconds = {}
    for name, run in samplers.items():
        run(2)
        started = clock()
        run(new_tokens)
        seconds[name] = clock() - started
        rate = prompts * group_size * new_tokens / seconds[name]
        print(f"{name}: {rate:.0f} tokens a second, {seconds['generate'] / seconds[name]:.2f}x generate", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device")
    parser.add_argument("--prompts", type=int, default=8)
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--new-tokens", type=int, default=48)
    main(**vars(parser.parse_args()))
