"""Writes the study's training, development and held-out questions, where its TOML files look for them.

    python benchmarks/study/splits.py DATA_FOLDER [--code]

The folder holds the files named below.
"""

import argparse
import gzip
import json
import random
import shutil
from pathlib import Path
from typing import Any

from stepwell import Task, tiers
from stepwell.data.near_copies import copies_of
from stepwell.data.overlap import hold_out, without_questions
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

WORD_PROBLEMS = ("singleop.jsonl.gz", "svamp.json.gz", "multiarith.jsonl.gz")
CODE_PROBLEMS, OTHER_CODE_PROBLEMS = "mbpp.jsonl.gz", "HumanEval.jsonl.gz"
LONGEST_SOLUTION = 180
HELD_OUT, FEW_TARGETS = 300, 60

Splits = dict[str, list[dict[str, Any]]]


def _split(tasks: list[Task], development: int, held_out: int) -> tuple[list[Task], list[Task], list[Task]]:
    rest, held = hold_out(tasks, held_out)
    return *hold_out(without_questions(rest, held), development), held


def _from_singleop(tasks: list[Task]) -> list[Task]:
    return [task for task in tasks if task.id.startswith("1:")]


def _row(task: Task) -> dict[str, Any]:
    return {"id": task.id, "question": task.question, "answer": task.answer}


def word_problems(folder: Path, development: int = 100, held_out: int = HELD_OUT) -> Splits:
    """Asks SingleOp's questions, which the model has a chance at. Training may add two harder sets."""
    tasks = read_tasks([folder / name for name in WORD_PROBLEMS], DataSettings())
    _, chooses, held = _split(_from_singleop(tasks), development, held_out)
    # `ttc` would drop these by itself, so no arm may have them.
    copies = copies_of(tasks, chooses + held)
    corpus = without_questions([task for index, task in enumerate(tasks) if index not in copies], chooses + held)
    splits = {"within-reach": _from_singleop(corpus), "too-hard": corpus, "development": chooses, "held-out": held}
    splits["few-targets"] = random.Random(0).sample(held, min(FEW_TARGETS, len(held)))
    return {name: [_row(task) for task in own] for name, own in splits.items()}


def code_problems(folder: Path, tiered: Path, development: int = 60, held_out: int = HELD_OUT) -> Splits:
    """The tiers depend on the machine's speed, so a file that has them already is kept."""
    rows = map(json.loads, gzip.decompress((folder / CODE_PROBLEMS).read_bytes()).splitlines())
    short = {str(row["task_id"]): row for row in rows if len(" ".join(row["code"].split())) <= LONGEST_SOLUTION}
    if not tiered.exists():
        tiers(list(short.values()), out=tiered)
    training, chooses, held = _split(read_tasks(tiered, DataSettings(), keep_columns=True), development, held_out)
    splits = {"code-tiered": training, "code-development": chooses, "code-held-out": held}
    rows = {name: [dict(task.columns) for task in own] for name, own in splits.items()}
    return rows | {"code-untiered": [short[task.id] for task in training]}


def write_splits(splits: Splits, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in splits.items():
        (out / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        print(f"{out / name}.jsonl: {len(rows):,} questions")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "splits")
    parser.add_argument("--code", action="store_true", help="also tier and split the coding problems")
    args = parser.parse_args()
    write_splits(word_problems(args.data), args.out)
    if args.code:
        write_splits(code_problems(args.data, args.out / "code-all.jsonl"), args.out)
        shutil.copyfile(args.data / OTHER_CODE_PROBLEMS, args.out / OTHER_CODE_PROBLEMS)
