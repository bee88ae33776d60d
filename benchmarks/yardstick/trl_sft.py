"""The baseline that most people would try: TRL's supervised trainer on the data's replies, for a fixed time."""

import json
import time
from pathlib import Path
from typing import Any

from stepwell import Task
from stepwell.engine.hardware import choose_hardware
from stepwell.kinds import conversation, worked_reply

BATCH = 8


def _example(task: Task, instruction: str) -> dict[str, Any]:
    reply: dict[str, Any] = {"role": "assistant", "content": worked_reply(task)}
    if task.kind == "call":
        calls = [{"type": "function", "function": call} for call in json.loads(task.answer or "[]")]
        reply |= {"content": "", "tool_calls": calls}
    return {"prompt": conversation(task, {task.kind: instruction}), "completion": [reply]}


def _tokens(task: Task, instruction: str, tokenizer: Any) -> dict[str, list[int]]:
    example, tools = _example(task, instruction), list(task.tools) or None
    prompt = tokenizer.apply_chat_template(example["prompt"], tools=tools, add_generation_prompt=True).input_ids
    whole = tokenizer.apply_chat_template(example["prompt"] + example["completion"], tools=tools).input_ids
    return {"input_ids": whole, "completion_mask": [0] * len(prompt) + [1] * (len(whole) - len(prompt))}


def train(model: str, tasks: list[Task], instruction: str, deadline: float, lr: float, seed: int, out: Path) -> int:
    """Saves an adapter in `out`, and returns the examples seen. The rate falls to zero by the deadline."""
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoTokenizer, TrainerCallback
    from trl import SFTConfig, SFTTrainer

    class Deadline(TrainerCallback):
        began = 0.0

        def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
            self.began = self.began or time.monotonic()
            left = (deadline - time.monotonic()) / (deadline - self.began)
            for group in optimizer.param_groups:
                group["lr"] = lr * max(left, 0)

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop = time.monotonic() >= deadline

    tokenizer, dtype = AutoTokenizer.from_pretrained(model), choose_hardware("cpu").dtype
    settings = SFTConfig(
        str(out),
        per_device_train_batch_size=BATCH,
        num_train_epochs=100,
        learning_rate=lr,
        lr_scheduler_type="constant",
        completion_only_loss=True,
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=dtype == torch.bfloat16,
        model_init_kwargs={"dtype": dtype},
        save_strategy="no",
        logging_strategy="no",
        report_to=[],
        disable_tqdm=True,
        seed=seed,
    )
    trainer = SFTTrainer(
        model,
        args=settings,
        train_dataset=Dataset.from_list([_tokens(task, instruction, tokenizer) for task in tasks]),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
        callbacks=[Deadline()],
    )
    trainer.train()
    trainer.save_model(str(out))
    return trainer.state.global_step * BATCH
