"""Seconds a step and peak memory, for Stepwell and TRL's GRPOTrainer on the same workload.

    python benchmarks/speed.py [--questions FILE] [--steps 5]

Both see the same prompts in the same order, with the same reward and number of rollouts.
Each trainer runs in a process of its own, one after the other.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import stepwell
from stepwell.curricula.uniform import InOrder
from stepwell.settings.data import DataSettings
from stepwell.tasks.reading import read_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP, NEW_TOKENS, RATE, RANK = 8, 8, 24, 3e-4, 16


def last_number(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    finals = (re.findall(r"-?\d+", completion[-1]["content"])[-1:] for completion in completions)
    return [float(final == [wanted]) for final, wanted in zip(finals, answer, strict=True)]


def alternating(completions: list[Any], **_: Any) -> list[float]:
    """Gives every group signal, so that no update can be skipped."""
    return [float(index % 2) for index in range(len(completions))]


REWARDS = {"reference": last_number, "every group has signal": alternating}


def time_stepwell(rows: list[dict[str, Any]], args: argparse.Namespace, out: str) -> list[float]:
    stepwell.train(
        MODEL,
        rows,
        out=out,
        method=InOrder,
        reward=REWARDS[args.workload],
        steps=args.steps,
        prompts_per_step=PROMPTS,
        group_size=GROUP,
        max_new_tokens=NEW_TOKENS,
        lr=RATE,
        lora_rank=RANK,
        device="cpu",
    )
    return [json.loads(line)["seconds"] for line in Path(out, "metrics.jsonl").read_text().splitlines()]


def time_trl(rows: list[dict[str, Any]], args: argparse.Namespace, out: str) -> list[float]:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    seconds: list[float] = []

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            seconds.append(-time.perf_counter())

        def on_step_end(self, *_: Any, **__: Any) -> None:
            seconds[-1] += time.perf_counter()

    config = GRPOConfig(
        output_dir=out,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        per_device_train_batch_size=args.trl_micro_batch,
        gradient_accumulation_steps=PROMPTS * GROUP // args.trl_micro_batch,
        num_generations=GROUP,
        max_completion_length=NEW_TOKENS,
        max_steps=args.steps,
        learning_rate=RATE,
        lr_scheduler_type="constant",
        beta=0.0,
        shuffle_dataset=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    GRPOTrainer(
        MODEL,
        reward_funcs=REWARDS[args.workload],
        args=config,
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
        callbacks=[Stopwatch()],
    ).train()
    return seconds


TRAINERS = {"stepwell": time_stepwell, "trl": time_trl}


def run_one(args: argparse.Namespace) -> None:
    tasks = read_tasks(args.questions, DataSettings())
    rows = [{"prompt": [{"role": "user", "content": task.question}], "answer": task.answer} for task in tasks]
    with tempfile.TemporaryDirectory() as out:
        seconds = TRAINERS[args.trainer](rows, args, out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"seconds": sum(seconds) / len(seconds), "gigabytes": peak / 1e9, "steps": seconds}))


def compare(args: argparse.Namespace) -> None:
    for workload in [args.workload] if args.workload else REWARDS:
        results = {}
        for trainer in TRAINERS:
            command = [sys.executable, *sys.argv, "--trainer", trainer, "--workload", workload]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            results[trainer] = json.loads(output.splitlines()[-1])
            print(f"{workload}, {trainer}: {results[trainer]}", flush=True)
        ours, theirs = results["stepwell"], results["trl"]
        speed, memory = theirs["seconds"] / ours["seconds"], ours["gigabytes"] / theirs["gigabytes"]
        print(f"{workload}: {speed:.2f}x TRL's speed in {memory:.2f}x its memory", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", default="builtin:arithmetic")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--trl-micro-batch", type=int, default=8)
    parser.add_argument("--workload", choices=REWARDS)
    parser.add_argument("--trainer", choices=TRAINERS, help="time only this one")
    arguments = parser.parse_args()
    (run_one if arguments.trainer else compare)(arguments)
