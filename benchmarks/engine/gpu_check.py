"""Checks and measures a GPU within nine minutes, with no downloads, and writes one result file.

    make gpu-check

An untrained model of 1.5B weights is checked for correctness, learning, resuming and peak memory. Stepwell and TRL
each train it for two steps, with and without vLLM if that is installed, and the second step is timed. Responses almost
never end early, so all do the same work. The CUDA tests come last. Without a GPU the model is a toy and the tests take
a pretend device, which shows only that the check itself works.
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

PARTS = Path(__file__).with_name("gpu_parts.py")
CUDA_TESTS = sorted(Path(__file__).parents[2].glob("tests/engine/test_cuda*.py"))
CHECKS = ["correctness", "learning", "resuming", "memory"]
LIBRARIES = ("stepwell", "torch", "transformers", "peft", "trl", "vllm")
SECONDS_ALLOWED = 510
SECONDS_KEPT = 30
"""For each part still to come, so that one which hangs leaves them a turn."""
TARGET = 2


def run(arguments: list[Any], seconds: float) -> dict[str, Any]:
    """A part that fails is recorded, and the others still run."""
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=max(0, seconds),
        )
        passed, output = not done.returncode, done.stdout
    except subprocess.TimeoutExpired as late:
        passed, output = False, (late.stdout or b"") + b"\nOut of time."
    return {"passed": passed, "output": output.decode(errors="replace").splitlines()[-40:]}


def speed_over_trl(parts: dict[str, dict[str, Any]]) -> float | None:
    """Best against best, among those that passed."""
    ours, theirs = (
        [part["figures"]["seconds"] for name, part in parts.items() if name.startswith(who) and part["passed"]]
        for who in ("Stepwell", "TRL")
    )
    return min(theirs) / min(ours) if ours and theirs else None


def check(out: Path, folder: Path) -> bool:
    deadline, waiting = time.monotonic() + SECONDS_ALLOWED, ["model", *CHECKS, "tests"]
    versions, parts = {name: version(name) for name in LIBRARIES if find_spec(name)}, {}
    while waiting:
        name = waiting.pop(0)
        command = ["-m", "pytest", "-q", "--tb=short", *CUDA_TESTS] if name == "tests" else [PARTS, name, folder]
        part = parts[name] = run(command, deadline - time.monotonic() - SECONDS_KEPT * len(waiting))
        written = folder / f"{name}.json"
        part["figures"] = json.loads(written.read_text()) if written.exists() else {}
        waiting[-1:-1] = part["figures"].pop("contestants", [])
        shown = json.dumps(part["figures"]) if part["figures"] else "".join(part["output"][-1:])
        print(f"{name}: {'passed' if part['passed'] else 'FAILED'}. {shown}", flush=True)
        speed = speed_over_trl(parts)
        out.write_text(json.dumps({"versions": versions, "parts": parts, "speed_over_trl": speed}, indent=2))
    if speed:
        print(f"{speed:.2f}x the speed of the best TRL that ran. On a GPU, the target is {TARGET}x.")
    print(f"The result is in {out}.")
    return all(part["passed"] for part in parts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.json"))
    result = parser.parse_args().out
    result.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if check(result, Path(scratch)) else 1)
