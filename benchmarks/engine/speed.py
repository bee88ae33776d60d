"""Seconds a step and peak memory, for Stepwell beside TRL's GRPOTrainer or beside another checkout of Stepwell.

    python benchmarks/engine/speed.py [--questions FILE] [--gsm8k FILE] [--workloads NAME...] [--steps N]
        [--against CHECKOUT] [--dtype float32] [--device cuda --model NAME]

Both see the same prompts in the same order, with the same reward and number of rollouts. Each has a process of its
own, and they take turns step by step, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from subprocess import PIPE
from typing import Any

import torch

import stepwell
from stepwell.engine.hardware import choose_hardware

PACKAGE = Path(stepwell.__file__).parent
if (PACKAGE / "curricula").is_dir():  # The layout of d572e49, for --against.
    from stepwell.curricula.uniform import InOrder
    from stepwell.settings.data import DataSettings
    from stepwell.tasks.reading import read_tasks
    from stepwell.training.step import Trainer
else:
    from stepwell.data.reading import read_tasks
    from stepwell.data.settings import DataSettings
    from stepwell.loop.step import Trainer

    if (PACKAGE / "methods/uniform.py").exists():  # That of facb3a0.
        from stepwell.methods.uniform import InOrder
    else:
        from stepwell.methods.curricula.uniform import InOrder

SMOLLM, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"
GROUP, RATE, RANK = 8, 3e-4, 16
READY = "ready for a step"


def last_number(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    finals = (re.findall(r"-?\d+", completion[-1]["content"])[-1:] for completion in completions)
    return [float(final == [wanted]) for final, wanted in zip(finals, answer, strict=True)]


def alternating(completions: list[Any], **_: Any) -> list[float]:
    """Gives every group signal, so that no update can be skipped."""
    return [float(index % 2) for index in range(len(completions))]


def counting_turns(completions: list[Any], **_: Any) -> list[float]:
    """Shows that both trainers play episodes of the same length."""
    turns = fmean(sum(turn["role"] == "assistant" for turn in completion) for completion in completions)
    print(f"{turns:.2f} turns an episode", file=sys.stderr)
    return alternating(completions)


def look_up(item: str) -> str:
    """Says what an item costs.

    Args:
        item: The item's name.
    """
    return "$12" if "box" in item.lower() else "Not found. Call look_up again, with the item 'box 7'."


@dataclass(frozen=True)
class Workload:
    steps: int
    prompts: int = 8
    new_tokens: int = 24
    reward: Callable[..., list[float]] = alternating
    data: str = "questions"
    model: str = SMOLLM
    shared_examples: int = 0
    tools: tuple[Callable[..., str], ...] = ()
    """With these the questions are about items, and an episode takes about three turns."""
    trl_micro_batch: int = 8
    """On a CPU, TRL does best with well under a thousand tokens in a micro-batch."""


WORKLOADS = {
    "reference": Workload(steps=20, reward=last_number),
    "all-signal": Workload(steps=3),
    "gsm8k": Workload(steps=2, prompts=4, new_tokens=256, data="gsm8k", trl_micro_batch=2),
    "granite": Workload(
        2, prompts=4, new_tokens=192, reward=last_number, data="gsm8k", trl_micro_batch=2, model=GRANITE
    ),
    "long-prompt": Workload(steps=2, prompts=2, shared_examples=32, trl_micro_batch=1),
    "episodes": Workload(
        steps=2, prompts=2, new_tokens=160, reward=counting_turns, tools=(look_up,), trl_micro_batch=2, model=GRANITE
    ),
}


def rows_of(work: Workload, args: argparse.Namespace) -> list[dict[str, Any]]:
    if work.tools:
        things = ("lamp", "kite", "chair", "clock", "brush", "spoon", "scarf", "drum")
        asked = (f"What does the {thing} cost? Use the tool until you have a price." for thing in things)
        return [{"prompt": [{"role": "user", "content": question}], "answer": "12"} for question in asked]
    tasks = read_tasks(getattr(args, work.data), DataSettings())
    examples = "\n\n".join(f"Question: {t.question}\nAnswer: {t.answer}" for t in tasks[: work.shared_examples])
    opening = [{"role": "system", "content": f"Answer as in these examples.\n\n{examples}"}] if examples else []
    return [
        {"prompt": [*opening, {"role": "user", "content": task.question}], "answer": task.answer}
        for task in tasks[work.shared_examples :]
    ]


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def wait_for_turn() -> None:
    print(READY, flush=True)
    if not sys.stdin.readline():
        sys.exit("The benchmark has ended.")


class Turns:
    """Times each step, once `wait` has returned."""

    def __init__(self, wait: Callable[[], None] = wait_for_turn) -> None:
        self._wait = wait
        self.seconds: list[float] = []
        self.cpu_seconds: list[float] = []

    def begin(self) -> None:
        self._wait()
        self._began = clock(), time.process_time()

    def end(self) -> None:
        self.seconds.append(clock() - self._began[0])
        self.cpu_seconds.append(time.process_time() - self._began[1])


def train_stepwell(work: Workload, args: argparse.Namespace, out: str, **settings: Any) -> None:
    stepwell.train(
        args.model or work.model,
        rows_of(work, args),
        out=out,
        method=InOrder,
        validation=0,
        reward=work.reward,
        steps=work.steps,
        prompts_per_step=work.prompts,
        group_size=GROUP,
        max_new_tokens=work.new_tokens,
        max_prompt_tokens=2048,
        lr=RATE,
        mini_batches=1,  # As TRL has.
        lora_rank=RANK,
        device=args.device,
        dtype=choose_hardware(args.device, args.dtype).dtype_name,
        **({"tools": list(work.tools), "max_turns": 3} if work.tools else {}),
        **settings,
    )


def time_stepwell(work: Workload, args: argparse.Namespace, out: str, turns: Turns, **options: Any) -> None:
    step = Trainer.step

    def timed(*arguments: Any) -> Any:
        turns.begin()
        result = step(*arguments)
        turns.end()
        return result

    Trainer.step = timed
    train_stepwell(work, args, out, **options)


def reading_calls(model: str) -> Any:
    """TRL doesn't know Granite's template, whose calls are written as Qwen's are."""
    from transformers import AutoTokenizer
    from trl.chat_template_utils import qwen3_template

    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    fields = qwen3_template["fields"]
    content = fields["content"] | {"close_pattern": re.escape(tokenizer.eos_token) + r"\s*"}
    anchor = "<|start_of_role|>assistant<|end_of_role|>"
    tokenizer.response_template = qwen3_template | {"start_anchor": anchor, "fields": fields | {"content": content}}
    return tokenizer


def time_trl(work: Workload, args: argparse.Namespace, out: str, turns: Turns, **options: Any) -> None:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    on_gpu, dtype = args.device == "cuda", choose_hardware(args.device, args.dtype).dtype_name

    class Stopwatch(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            turns.begin()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            turns.end()

    micro_batch = args.trl_micro_batch or (2 * GROUP if on_gpu else work.trl_micro_batch)
    config = GRPOConfig(
        output_dir=out,
        use_cpu=not on_gpu,
        bf16=dtype == "bfloat16",
        model_init_kwargs={"dtype": dtype, "use_kernels": False},  # They would be downloaded.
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
        max_tool_calling_iterations=2,
        **{"gradient_checkpointing": False} | options,
    )
    GRPOTrainer(
        args.model or work.model,
        reward_funcs=work.reward,
        args=config,
        train_dataset=Dataset.from_list(rows_of(work, args)),
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
        tools=list(work.tools) or None,
        processing_class=reading_calls(work.model) if work.tools else None,
        callbacks=[Stopwatch()],
    ).train()


TRAINERS = {"stepwell": time_stepwell, "trl": time_trl}


def peak_bytes(device: str) -> int:
    if device == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run_one(args: argparse.Namespace) -> None:
    work, turns = WORKLOADS[args.workloads[0]], Turns()
    with tempfile.TemporaryDirectory() as out:
        TRAINERS[args.trainer](replace(work, steps=args.steps or work.steps), args, out, turns)
    result = {"seconds": fmean(turns.seconds), "cpu_seconds": fmean(turns.cpu_seconds)}
    print(json.dumps(result | {"gigabytes": peak_bytes(args.device) / 1e9, "steps": turns.seconds}))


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


def compare(workload: str, checkout: Path | None) -> None:
    def start(trainer: str, **variables: str) -> subprocess.Popen[str]:
        command = [sys.executable, *sys.argv, "--workloads", workload, "--trainer", trainer]
        return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=os.environ | variables)

    rival = start("stepwell", PYTHONPATH=str(checkout / "src")) if checkout else start("trl")
    processes = {"Stepwell": start("stepwell"), str(checkout or "TRL"): rival}
    results = {name: next_report(process) for name, process in processes.items()}
    while unfinished := [name for name, result in results.items() if not result]:
        for name in unfinished:
            print(file=processes[name].stdin, flush=True)
            results[name] = next_report(processes[name])
    for name, result in results.items():
        print(f"{workload}, {name}: {json.dumps(result)}")
    ours, theirs = results.values()
    speed, by_cpu, memory = (theirs[name] / ours[name] for name in ("seconds", "cpu_seconds", "gigabytes"))
    print(f"{workload}: {speed:.2f}x the speed ({by_cpu:.2f}x by CPU time) in {1 / memory:.2f}x the memory", flush=True)


def checkout_folder(text: str) -> Path:
    if not Path(text, "src", "stepwell").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no src/stepwell")
    return Path(text).absolute()


def workload_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", help="instead of each workload's own")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], help="for both; by default, Stepwell's choice")
    parser.add_argument("--questions", default="builtin:arithmetic")
    parser.add_argument("--gsm8k", default="openai/gsm8k?config=main")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--steps", type=int, help="instead of each workload's own number")
    parser.add_argument("--trl-micro-batch", type=int)
    return parser


if __name__ == "__main__":
    parser = workload_parser(__doc__)
    parser.add_argument("--against", type=checkout_folder, help="a checkout of Stepwell to take TRL's place")
    parser.add_argument("--trainer", choices=TRAINERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.trainer:
        run_one(arguments)
    else:
        for name in arguments.workloads:
            compare(name, arguments.against)
