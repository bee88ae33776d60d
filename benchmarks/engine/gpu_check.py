"""Checks and measures a GPU in under ten minutes, with no downloads, and writes one result file.

    make gpu-check

It runs the CUDA tests. Then Stepwell and TRL each train an untrained model of Qwen3-1.7B's shape for two steps, with
and without vLLM if that is installed. The second step is timed, and Stepwell's by phase. Responses almost never end
early, so all do the same work. Without a GPU it runs a toy model, which shows only that the check itself works.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from phases import Ledger
from random_models import TOY, byte_tokenizer, qwen3
from speed import TRAINERS, Turns, Workload, peak_bytes, workload_parser

from stepwell import InputError
from stepwell.core.atomic import write_text
from stepwell.engine.hardware import Hardware, choose_hardware, release_memory

QWEN3_1_7B = {"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 28, "num_attention_heads": 16}
CUDA_TESTS = Path(__file__).parents[2] / "tests/engine/test_cuda.py"
NEW_TOKENS = {"cuda": 512, "cpu": 8}
SECONDS_ALLOWED = 570
TARGET = 1.5
ROOMY_BYTES = 60 * 2**30
"""With this much, TRL can do without gradient checkpointing."""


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


def save_model(hardware: Hardware, folder: str) -> None:
    torch.manual_seed(0)
    with hardware.device:
        model = qwen3(torch.bfloat16, **QWEN3_1_7B if hardware.device.type == "cuda" else TOY)
    model.save_pretrained(folder)
    byte_tokenizer(model.config.vocab_size).save_pretrained(folder)


def measure(name: str, hardware: Hardware, folder: Path) -> None:
    """Runs in a process of its own, which has the device to itself."""
    (trainer, options), device, ledger = contestants(hardware)[name], hardware.device.type, Ledger()
    args = workload_parser("").parse_args(["--model", str(folder / "model"), "--device", device])
    turns = Turns(wait=ledger.seconds.clear)
    TRAINERS[trainer](Workload(steps=2, new_tokens=NEW_TOKENS[device]), args, str(folder / name), turns, **options)
    result = {"seconds": turns.seconds[-1], "first_step": turns.seconds[0], "gigabytes": peak_bytes(device) / 1e9}
    if trainer == "stepwell":
        metrics = json.loads((folder / name / "metrics.jsonl").read_text().splitlines()[-1])
        result |= {"phases": ledger.seconds, "logprob_gap": metrics["logprob_gap"]}
    (folder / "measured.json").write_text(json.dumps(result))


def run(arguments: list[Any], deadline: float, **variables: str) -> dict[str, Any]:
    """A part that fails is recorded, and the others still run."""
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | {"HF_HUB_OFFLINE": "1"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=max(0, deadline - time.monotonic()),
        )
        passed, output = not done.returncode, done.stdout
    except subprocess.TimeoutExpired as late:
        passed, output = False, (late.stdout or b"") + b"\nOut of time."
    return {"passed": passed, "output": output.decode(errors="replace").splitlines()[-40:]}


def speed_over_trl(parts: dict[str, dict[str, Any]]) -> float | None:
    """Best against best. None unless all ran, since a missing one might have been the best."""
    if not all(part["passed"] for part in parts.values()):
        return None
    ours, theirs = ([part["seconds"] for n, part in parts.items() if n.startswith(who)] for who in ("Stepwell", "TRL"))
    return min(theirs) / min(ours)


def check(hardware: Hardware, out: Path) -> bool:
    deadline, device = time.monotonic() + SECONDS_ALLOWED, hardware.device.type
    libraries = [name for name in ("stepwell", "torch", "transformers", "peft", "trl", "vllm") if find_spec(name)]
    result: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if device == "cuda" else "no GPU: a toy model on the CPU",
        "versions": {name: version(name) for name in libraries},
        "steps": {},
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    print(result["device"], flush=True)
    result["tests"] = run(["-m", "pytest", "-q", "--tb=short", CUDA_TESTS], deadline, STEPWELL_TEST_DEVICE=device)
    print(f"tests: {result['tests']['output'][-1]}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        save_model(hardware, f"{folder}/model")
        release_memory()
        for name in contestants(hardware):
            write_text(out, json.dumps(result, indent=2))
            part = run([__file__, "--measure", name, "--folder", folder], deadline)
            if part["passed"]:
                part |= json.loads(Path(folder, "measured.json").read_text())
            result["steps"][name] = part
            verdict = "{seconds:.2f} s a step, {gigabytes:.1f} GB".format(**part) if part["passed"] else "failed"
            print(f"{name}: {verdict}", flush=True)
    result["speed_over_trl"] = speed = speed_over_trl(result["steps"])
    write_text(out, json.dumps(result, indent=2))
    if speed and device == "cuda":
        print(f"{speed:.2f}x the speed of TRL's best. The target is {TARGET}x.")
    print(f"The result is in {out}.")
    return bool(speed) and result["tests"]["passed"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.json"))
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    try:
        chosen = choose_hardware("cpu" if torch.backends.mps.is_available() else None)
    except InputError as error:
        sys.exit(str(error))
    if given.measure:
        measure(given.measure, chosen, given.folder)
    else:
        sys.exit(0 if check(chosen, given.out) else 1)
