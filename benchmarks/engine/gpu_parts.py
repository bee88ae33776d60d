"""One part of gpu_check.py, in a process that has the device to itself. It writes its figures, and fails if they do."""

import json
import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from phases import Ledger
from random_models import TOY, byte_tokenizer, qwen3
from speed import RANK, RATE, TRAINERS, Turns, Workload, peak_bytes, workload_parser

import stepwell
from stepwell.core import Sample, Sampling, unwatched
from stepwell.engine.backend import Backend, choose_backend
from stepwell.engine.hardware import Hardware, choose_hardware, release_memory
from stepwell.engine.learner import Learner
from stepwell.engine.loading import load_policy
from stepwell.engine.objective import Objective
from stepwell.engine.passes import Pass, PlainPass, token_logprobs
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Request

SHAPE = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
SHAPE |= {"num_attention_heads": 12, "num_key_value_heads": 2}
"""Qwen2.5-1.5B's."""
NEW_TOKENS = {"cuda": 512, "cpu": 8}
LONG_TOKENS = {"cuda": 2048, "cpu": 32}
GAP_ALLOWED = {torch.float32: 1e-3, torch.bfloat16: 0.1}
ROOMY_BYTES = 60 * 2**30
"""With this much, TRL can do without gradient checkpointing."""

Figures = dict[str, Any]
"""Where `sound` is false, the part has failed."""


def model(hardware: Hardware, folder: Path) -> Figures:
    on_gpu = hardware.device.type == "cuda"
    torch.manual_seed(0)
    with hardware.device:
        built = qwen3(torch.bfloat16, **SHAPE if on_gpu else TOY)
    built.save_pretrained(folder / "model")
    byte_tokenizer(built.config.vocab_size).save_pretrained(folder / "model")
    device = torch.cuda.get_device_name() if on_gpu else "no GPU, so a toy model on the CPU"
    return {"device": device, "weights": built.num_parameters(), "contestants": list(contestants(hardware))}


def sampled(hardware: Hardware, folder: Path) -> tuple[Policy, Backend, list[Sample]]:
    """Two groups, in which every other response counts as the better one."""
    policy = load_policy(str(folder / "model"), hardware, lora_rank=RANK)
    backend = choose_backend(policy)
    requests = [Request((*range(1, 60), last), 4, seed=last) for last in (70, 71)]
    groups = backend.sampler.sample(requests, Sampling(max_new_tokens=80), lambda _: False, unwatched)
    samples = [
        Sample.of(request.prompt, completion.token_ids, (-1.0) ** place, completion.logprobs)
        for request, group in zip(requests, groups, strict=True)
        for place, completion in enumerate(group)
    ]
    return policy, backend, samples


def correctness(hardware: Hardware, folder: Path) -> Figures:
    """The fast paths against the model's own forward method, in float32."""
    policy, backend, samples = sampled(replace(hardware, dtype=torch.float32), folder)

    def gradient(path: Pass) -> torch.Tensor:
        policy.model.zero_grad()
        Learner(policy, path, Objective(), micro_batch_tokens=400).backward(samples)
        return torch.cat([weight.grad.flatten() for weight in policy.parameters.values()])

    drawn = torch.tensor([value for sample in samples for value in sample.old_logprobs])
    gap = float((token_logprobs(PlainPass(), policy, samples, 1.0).cpu() - drawn).abs().mean())
    fast, plain = gradient(backend.update_pass), gradient(PlainPass())
    error = float((fast - plain).norm() / plain.norm())
    return {"logprob_gap": gap, "gradient_error": error, "sound": gap < GAP_ALLOWED[torch.float32] and error < 0.01}


def learning(hardware: Hardware, folder: Path) -> Figures:
    """Updates must make the better responses likelier, and the worse ones less likely."""
    policy, backend, samples = sampled(hardware, folder)
    learner = Learner(policy, backend.update_pass, Objective(), micro_batch_tokens=2048)
    before = token_logprobs(PlainPass(), policy, samples, 1.0)
    for _ in range(8):
        learner.update(samples, RATE)
    change = (token_logprobs(PlainPass(), policy, samples, 1.0) - before).view(len(samples), -1).mean(1)
    better, worse = float(change[::2].mean()), float(change[1::2].mean())
    return {"change_of_better": better, "change_of_worse": worse, "sound": better > 0 > worse}


def resuming(hardware: Hardware, folder: Path) -> Figures:
    """Imitation samples nothing, so a resumed run can differ from an unbroken one only by rounding."""
    rows = [{"question": f"{n} + 2?", "answer": n + 2, "solution": f"It is \\boxed{{{n + 2}}}."} for n in range(8)]
    settings = {"method": "sft", "lr": RATE, "lr_schedule": "constant", "validation": 0, "max_new_tokens": 32}
    settings |= {"device": hardware.device.type, "sampler": "own", "prompts_per_step": 8, "resume": True}
    for name, steps in (("unbroken", 4), ("resumed", 2), ("resumed", 4)):
        stepwell.train(str(folder / "model"), rows, out=folder / name, steps=steps, **settings)
        release_memory()
    unbroken, resumed = ([line["cross_entropy"] for line in metrics(folder / name)] for name in ("unbroken", "resumed"))
    sound = abs(resumed[-1] - unbroken[-1]) < 0.1 * (unbroken[0] - unbroken[-1])
    return {"unbroken": unbroken, "resumed": resumed, "sound": sound}


def memory(hardware: Hardware, folder: Path) -> Figures:
    """A step of long responses. Running out of memory would bring a warning."""
    work = Workload(steps=1, prompts=4, new_tokens=LONG_TOKENS[hardware.device.type])
    return timed("stepwell", {"sampler": "own"}, hardware, folder, work) | {"tokens": work.new_tokens}


def timed(trainer: str, options: dict[str, Any], hardware: Hardware, folder: Path, work: Workload) -> Figures:
    device, ledger, out = hardware.device.type, Ledger(), folder / f"run-{len(list(folder.iterdir()))}"
    args = workload_parser("").parse_args(["--model", str(folder / "model"), "--device", device])
    turns = Turns(wait=ledger.seconds.clear)
    TRAINERS[trainer](work, args, str(out), turns, **options)
    figures = {"seconds": turns.seconds[-1], "first_step": turns.seconds[0], "gigabytes": peak_bytes(device) / 1e9}
    if trainer != "stepwell":
        return figures
    gap = metrics(out)[-1]["logprob_gap"]
    return figures | {"phases": ledger.seconds, "logprob_gap": gap, "sound": gap < GAP_ALLOWED[hardware.dtype]}


def metrics(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def contestants(hardware: Hardware) -> dict[str, tuple[str, dict[str, Any]]]:
    """The most telling come first, in case time runs out."""
    on_gpu = hardware.device.type == "cuda"
    trl = {"gradient_checkpointing": on_gpu and hardware.total_memory < ROOMY_BYTES}
    plain = {"Stepwell": ("stepwell", {"sampler": "own"}), "TRL": ("trl", trl)}
    if not on_gpu:
        return plain
    if not find_spec("vllm"):
        return plain | {"TRL, continuous batching": ("trl", trl | {"use_transformers_continuous_batching": True})}
    colocated = {"use_vllm": True, "vllm_mode": "colocate", "vllm_max_model_length": 2048 + NEW_TOKENS["cuda"]}
    return {"Stepwell, vLLM": ("stepwell", {"sampler": "vllm"}), "TRL, vLLM": ("trl", trl | colocated)} | plain


class Fallbacks(logging.Handler):
    """The engine answers a fault on its fast paths with a warning and a slower path."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if "/engine" in record.pathname:
            self.messages.append(record.getMessage())


if __name__ == "__main__":
    name, given = sys.argv[1], Path(sys.argv[2])
    chosen = choose_hardware("cpu" if torch.backends.mps.is_available() else None)
    two_steps = Workload(steps=2, new_tokens=NEW_TOKENS[chosen.device.type])
    parts: dict[str, Callable[..., Figures]] = {f.__name__: f for f in (model, correctness, learning, resuming, memory)}
    parts |= {who: partial(timed, *how, work=two_steps) for who, how in contestants(chosen).items()}
    logging.getLogger("stepwell").addHandler(fallbacks := Fallbacks())
    found = parts[name](chosen, given) | ({"fallbacks": fallbacks.messages} if fallbacks.messages else {})
    passed = found.pop("sound", True) and not fallbacks.messages
    (given / f"{name}.json").write_text(json.dumps(found))
    sys.exit(0 if passed else 1)
