"""Trains a tiny model from scratch, on three generators. It seldom sees high levels, and never a test's question.

python benchmarks/study/scratch.py
"""

import random
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from stepwell import Task
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

NUMBERS = "max_decimals=0&min_value=10&max_value=39"
GENERATORS = (
    ("gym:number_sorting?min_numbers={0}&max_numbers={0}&" + NUMBERS, 2),
    ("gym:number_filtering?min_numbers={0}&max_numbers={0}&" + NUMBERS, 2),
    ("gym:spell_backward?min_word_len={0}&max_word_len={0}", 3),
)
"""Each with its lowest level."""
LEVELS, DECAY = 7, 4
"""Each level has DECAY times fewer problems than the one below."""
PROBLEMS, STEPS, BATCH, RATE = 16_384, 4000, 32, 2e-3
COMMON = 50
END, ANSWER = "<end>", "<answer:>"
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{{ '" + ANSWER + "' if m.role == 'user' else '" + END + "' }}{% endfor %}"
)


def lessons(size: int) -> list[Task]:
    def tasks(source: str, split: str) -> list[Task]:
        return read_tasks(source, DataSettings(), split=split)

    taught = []
    for source, lowest in GENERATORS:
        every_level = source.format(f"{lowest}..{lowest + LEVELS - 1}")
        # Seed 1 makes the development questions.
        asked = {task.question for seed in (0, 1) for task in tasks(f"{every_level}&seed={seed}&size=700", "test")}
        for place in range(LEVELS):
            made = tasks(f"{source.format(lowest + place)}&seed=2&size={max(1, size // DECAY**place)}", "train")
            taught += [task for task in made if task.question not in asked]
    return taught


def tokenizer_for(tasks: list[Task]) -> PreTrainedTokenizerFast:
    """A common line, number or phrase is one token, and all else is spelt out."""
    lines = [line for task in tasks for line in task.question.splitlines()]
    texts = [*lines, *(str(task.answer) for task in tasks)]
    counts = Counter(lines) + Counter(piece for text in texts for piece in re.split(r"(\d\d|: )", text))
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens([END, ANSWER])
    core.add_tokens(sorted(piece for piece, count in counts.items() if count >= COMMON and len(piece) > 1))
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, pad_token=END, chat_template=TEMPLATE)


def batches(tasks: list[Task], tokenizer: PreTrainedTokenizerFast) -> Iterator[dict[str, torch.Tensor]]:
    rng = random.Random(0)
    while True:
        drawn = rng.choices(tasks, k=BATCH)
        questions, answers = [task.question + ANSWER for task in drawn], [f"{task.answer}{END}" for task in drawn]
        batch = tokenizer(questions, answers, padding=True, return_token_type_ids=True, return_tensors="pt")
        yield {"input_ids": batch.input_ids, "labels": batch.input_ids.masked_fill(batch.token_type_ids == 0, -100)}


def pretrain(out: Path, problems: int = PROBLEMS, steps: int = STEPS) -> None:
    tasks = lessons(problems)
    tokenizer = tokenizer_for(tasks)
    torch.manual_seed(0)
    shape = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
    config = LlamaConfig(**shape, vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=tokenizer.eos_token_id)
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps)
    for step, batch in zip(range(1, steps + 1), batches(tasks, tokenizer), strict=False):
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


if __name__ == "__main__":
    pretrain(Path(__file__).parent / "splits/scratch")
