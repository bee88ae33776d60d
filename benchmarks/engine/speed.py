"""Seconds a step and peak memory, for Stepwell and TRL's GRPOTrainer on the same workloads.

    python benchmarks/engine/speed.py [--questions FILE] [--gsm8k FILE] [--workloads NAME...]
        [--device cuda --model NAME]

Both see the same prompts in the same order, with the same reward and number of rollouts. Each has a process of its
own, and they take turns step by step, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

import stepwell
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.loop.step import Trainer
from stepwell.methods.uniform import InOrder

GROUP, RATE, RANK = 8, 3e-4, 16
READY = "ready for a step"


def last_number(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    finals = (re.findall(r"-?\d+", completion[-1]["content"])[-1:] for completion in completions)
    return [float(final == [wanted]) for final, wanted in zip(finals, answer, strict=True)]


def alternating(completions: list[Any], **_: Any) -> list[float]:
    """Gives every group signal, so that no update can be skipped."""
    return [float(index % 2) for index in range(len(completions))]


@dataclass(frozen=True)
class Workload:
    steps: int
    prompts: int = 8
    new_tokens: int = 24
    reward: Callable[..., list[float]] = alternating
    data: str = "questions"
    shared_examples: int = 0
    trl_micro_batch: int = 8
    """On a CPU, TRL does best with well under a thousand tokens in a micro-batch."""


WORKLOADS = {
    "reference": Workload(steps=20, reward=last_number),
    "all-signal": Workload(steps=3),
    "gsm8k": Workload(steps=2, prompts=4, new_tokens=256, data="gsm8k", trl_micro_batch=2),
    "long-prompt": Workload(steps=2, prompts=2, shared_examples=32, trl_micro_batch=1),
}


def rows_of(work: Workload, args: argparse.Namespace) -> list[dict[str, Any]]:
    tasks = read_tasks(getattr(args, work.data), DataSettings())
    examples = "\n\n".join(f"Question: {t.question}\nAnswer: {t.answer}" for t in tasks[: work.shared_examples])
    opening = [{"role": "system", "content": f"Answer as in these examples.\n\n{examples}"}] if examples else []
    return [
        {"prompt": [*opening, {"role": "user", "content": task.question}], "answer": task.answer}
        for task in tasks[work.shared_examples :]
    ]


def wait_for_turn() -> None:
    print(READY, flush=True)
    if not sys.stdin.readline():
        sys.exit("The benchmark has ended.")


def train_stepwell(work: Workload, args: argparse.Namespace, out: str, **settings: Any) -> None:
    stepwell.train(
        args.model,
        rows_of(work, args),
        out=out,
        method=InOrder,
        reward=work.reward,
        steps=work.steps,
        prompts_per_step=work.prompts,
        group_size=GROUP,
        max_new_tokens=work.new_tokens,
        max_prompt_tokens=2048,
        lr=RATE,
        lora_rank=RANK,
        device=args.device,
        **settings,
    )


def time_stepwell(work: Workload, args: argparse.Namespace, out: str) -> list[float]:
    step = Trainer.step
    Trainer.step = lambda *arguments: wait_for_turn() or step(*arguments)
    train_stepwell(work, args, out)
    return [json.loads(line)["seconds"] for line in Path(out, "metrics.jsonl").read_text().splitlines()]


def time_trl(work: Workload, args: argparse.Namespace, out: str) -> list[float]:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    seconds: list[float] = []
    on_gpu = args.device == "cuda"

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            wait_for_turn()
            seconds.append(-time.perf_counter())

        def on_step_end(self, *_: Any, **__: Any) -> None:
            if on_gpu:
                torch.cuda.synchronize()
            seconds[-1] += time.perf_counter()

    micro_batch = args.trl_micro_batch or (2 * GROUP if on_gpu else work.trl_micro_batch)
    config = GRPOConfig(
        output_dir=out,
        use_cpu=not on_gpu,
        bf16=on_gpu,
        model_init_kwargs={"dtype": "bfloat16" if on_gpu else "float32"},
        gradient_checkpointing=False,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=work.prompts * GROUP // micro_batch,
        num_generations=GROUP,
        max_completion_length=work.new_tokens,
        max_steps=work.steps,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        beta=0.0,
        shuffle_dataset=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    GRPOTrainer(
        args.model,
        reward_funcs=work.reward,
        args=config,
        train_dataset=Dataset.from_list(rows_of(work, args)),
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
        callbacks=[Stopwatch()],
    ).train()
    return seconds


TRAINERS = {"stepwell": time_stepwell, "trl": time_trl}


def peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run_one(args: argparse.Namespace) -> None:
    work = WORKLOADS[args.workloads[0]]
    with tempfile.TemporaryDirectory() as out:
        seconds = TRAINERS[args.trainer](replace(work, steps=args.steps or work.steps), args, out)
    steps = [round(step, 1) for step in seconds]
    print(
        json.dumps({"seconds": sum(seconds) / len(seconds), "gigabytes": peak_bytes(args.device) / 1e9, "steps": steps})
    )


def next_report(process: subprocess.Popen[str]) -> dict[str, Any] | None:
    """Waits until the process wants another turn (None) or has ended (its result)."""
    lines = []
    for line in process.stdout:
        if line.strip() == READY:
            return None
        lines.append(line)
    if process.wait():
        sys.exit(f"{process.args} failed.")
    return json.loads(lines[-1])


def compare(workload: str) -> None:
    command = [sys.executable, *sys.argv, "--workloads", workload, "--trainer"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = {name: subprocess.Popen([*command, name], **pipes) for name in TRAINERS}
    results = {name: next_report(process) for name, process in processes.items()}
    while unfinished := [name for name, result in results.items() if not result]:
        for name in unfinished:
            print(file=processes[name].stdin, flush=True)
            results[name] = next_report(processes[name])
    for name, result in results.items():
        print(f"{workload}, {name}: {result}")
    ours, theirs = results["stepwell"], results["trl"]
    speed, memory = theirs["seconds"] / ours["seconds"], ours["gigabytes"] / theirs["gigabytes"]
    print(f"{workload}: {speed:.2f}x TRL's speed in {memory:.2f}x its memory", flush=True)


def workload_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--questions", default="builtin:arithmetic")
    parser.add_argument("--gsm8k", default="openai/gsm8k?config=main")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, help="instead of each workload's own number")
    return parser


if __name__ == "__main__":
    parser = workload_parser(__doc__)
    parser.add_argument("--trl-micro-batch", type=int)
    parser.add_argument("--trainer", choices=TRAINERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.trainer:
        run_one(arguments)
    else:
        for name in arguments.workloads:
            compare(name)
