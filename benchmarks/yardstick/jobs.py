"""The yardstick's eight jobs. As a program it writes their training, development and test files.

    python benchmarks/yardstick/jobs.py DATA_FOLDER RULES.py

docs/study.md says what the folder holds, and what the rules' generator must offer.
"""

import argparse
import gzip
import json
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "study"))

SPLITS = Path(__file__).parent / "splits"
SMOL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"
SUITE = ("labels", "json", "calls", "sql")
GRANITE_QUESTIONS = 150
"""Its replies are slow on a processor, so its test sets are samples."""

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Job:
    model: str
    minutes: float
    grading: dict[str, Any] = field(default_factory=dict)
    """What any user would have to give."""
    prompt: dict[str, Any] = field(default_factory=dict)
    """Where the baselines start from. The default method is not told it."""
    has_replies: bool = True


JOBS = {
    "labels": Job(SMOL, 5, prompt={"max_new_tokens": 16}),
    "json": Job(SMOL, 5, prompt={"reply_start": "```json\n", "max_new_tokens": 64}),
    "rules": Job(SMOL, 5, {"reward": f"{SPLITS / 'rules.py'}:reward"}, {"max_new_tokens": 28}, has_replies=False),
    "too-hard": Job(
        SMOL,
        5,
        prompt={"instruction": "Answer in one short sentence.", "reply_start": "Calculation:", "max_new_tokens": 32},
    ),
    "calls": Job(GRANITE, 10, prompt={"max_new_tokens": 96}),
    "sql": Job(
        GRANITE,
        10,
        {"database": str(SPLITS / "geography.sqlite")},
        {"instruction": "Reply with one SQLite query alone.\n\n{question}", "max_new_tokens": 160},
    ),
    "gsm8k": Job(GRANITE, 10, prompt={"max_new_tokens": 384}),
    "mbpp": Job(GRANITE, 10, prompt={"max_new_tokens": 256}),
}


def file_of(job: str, split: str) -> Path:
    return SPLITS / f"{job}-{split}.jsonl"


def _read(file: Path) -> Rows:
    return list(map(json.loads, gzip.decompress(file.read_bytes()).splitlines()))


def _generated(rules: Path, count: int, seed: int) -> Rows:
    printed = subprocess.run([sys.executable, rules, str(count), str(seed)], capture_output=True, check=True).stdout
    return list(map(json.loads, printed.splitlines()))


def _sample(rows: Rows, count: int) -> Rows:
    return random.Random(0).sample(rows, min(count, len(rows)))


def all_splits(data: Path, rules: Path) -> dict[str, tuple[Rows, Rows, Rows]]:
    from splits import word_problems

    found = {}
    for job in SUITE:
        train, dev, test = (_read(data / "suite" / f"{job}-{split}.jsonl.gz") for split in ("train", "dev", "test"))
        found[job] = train, dev, test
    train, dev, test = _generated(rules, 1500, 0), _generated(rules, 200, 1), _generated(rules, 300, 2)
    asked = {row["question"] for row in dev + test}
    found["rules"] = [row for row in train if row["question"] not in asked], dev, test
    words = word_problems(data)
    found["too-hard"] = words["too-hard"], words["development"], words["held-out"]
    gsm8k = _read(data / "gsm8k_train.jsonl.gz")
    found["gsm8k"] = gsm8k[100:], gsm8k[:100], _read(data / "gsm8k_test.jsonl.gz")
    mbpp = sorted(_read(data / "mbpp.jsonl.gz"), key=lambda row: row["task_id"])
    found["mbpp"] = mbpp[600:], mbpp[510:600], mbpp[10:510]  # Its authors' split.
    return {
        job: (train, dev, _sample(test, GRANITE_QUESTIONS) if JOBS[job].model == GRANITE else test)
        for job, (train, dev, test) in found.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("rules", type=Path)
    args = parser.parse_args()
    SPLITS.mkdir(exist_ok=True)
    shutil.copyfile(args.rules, SPLITS / "rules.py")
    shutil.copyfile(args.data / "suite" / "geography.sqlite", SPLITS / "geography.sqlite")
    for name, parts in all_splits(args.data, args.rules).items():
        for split, rows in zip(("train", "dev", "test"), parts, strict=True):
            file_of(name, split).write_text("".join(json.dumps(row) + "\n" for row in rows))
        print(name, *map(len, parts))
