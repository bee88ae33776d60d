"""Examples a second in supervised training, for Stepwell beside TRL's SFTTrainer.

    python benchmarks/engine/imitation.py FILE [--model NAME] [--shared-tokens 400] [--steps 10] [--dtype bfloat16]

FILE has questions with answers, which both imitate in batches of 8, with a rank-16 adapter.
The first step is not timed.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from typing import Any

from datasets import Dataset
from peft import LoraConfig
from transformers import AutoTokenizer, TrainerCallback
from trl import SFTConfig, SFTTrainer

import stepwell
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.engine.hardware import choose_hardware
from stepwell.runs.folder import RunFolder

BATCH, RANK = 8, 16


def stepwell_seconds(conversations: list[Any], tasks: list[stepwell.Task], args: argparse.Namespace, out: str) -> float:
    pairs = zip(tasks, conversations, strict=True)
    data = [replace(task, messages=tuple(turns), solution=task.answer) for task, turns in pairs]
    stepwell.train(args.model, data, method="sft", steps=args.steps + 1, validation=0, dtype=args.dtype, out=out)
    return sum(line["seconds"] for line in list(RunFolder(out).table("metrics"))[1:])


def trl_seconds(conversations: list[Any], tasks: list[stepwell.Task], args: argparse.Namespace, out: str) -> float:
    ends: list[float] = []

    class Stopwatch(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    replies = [[{"role": "assistant", "content": task.answer}] for task in tasks]
    config = SFTConfig(
        out,
        per_device_train_batch_size=BATCH,
        max_steps=args.steps + 1,
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=args.dtype == "bfloat16",
        model_init_kwargs={"dtype": args.dtype},
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    SFTTrainer(
        args.model,
        args=config,
        train_dataset=Dataset.from_dict({"prompt": conversations, "completion": replies}),
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
        callbacks=[Stopwatch()],
    ).train()
    return ends[-1] - ends[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--shared-tokens", type=int, default=0, help="of a system prompt that every row has")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--dtype", default=choose_hardware("cpu").dtype_name)
    args = parser.parse_args()
    everything, tokenizer = read_tasks(args.file, DataSettings()), AutoTokenizer.from_pretrained(args.model)
    tasks = [replace(task, shared_schema="") for task in everything[: BATCH * (args.steps + 1)]]
    shared = tokenizer(" ".join(task.question for task in everything[-200:])).input_ids[: args.shared_tokens]
    system = [{"role": "system", "content": tokenizer.decode(shared)}] if shared else []
    conversations = [[*system, {"role": "user", "content": task.question}] for task in tasks]
    rates = {}
    for name, seconds in (("Stepwell", stepwell_seconds), ("TRL", trl_seconds)):
        with tempfile.TemporaryDirectory() as out:
            rates[name] = BATCH * args.steps / seconds(conversations, tasks, args, out)
    print(f"Examples a second: {rates}. Stepwell is {rates['Stepwell'] / rates['TRL']:.1f}x as fast.")
