"""Writes the pool of mixed difficulty, and is its reward. Write the yardstick's files before.

    python benchmarks/study/mixed.py DATA_FOLDER

A quarter of the pool is within reach, and the rest too easy or too hard. The choices are for the mixed corpus.
"""

import argparse
import gzip
import json
import random
import re
import runpy
from functools import cache
from pathlib import Path
from typing import Any

YARDSTICK, SPLITS = Path(__file__).parents[1] / "yardstick/splits", Path(__file__).parent / "splits"
Rows = list[dict[str, Any]]


@cache
def _rules_reward() -> Any:
    return runpy.run_path(str(YARDSTICK / "rules.py"))["reward"]


def reward(completions: list[str], topic: list[str], rules: list[str], **_: Any) -> list[float]:
    """A row without rules holds in `topic` the number that a reply must end on, or nothing if any reply will do."""

    def score(text: str, wanted: str, own_rules: str) -> float:
        if own_rules:
            return _rules_reward()([text], [wanted], [own_rules])[0]
        return float(re.findall(r"\d+", text.replace(",", ""))[-1:] == [wanted] if wanted else bool(text.strip()))

    return list(map(score, completions, topic, rules))


def _read(name: str) -> Rows:
    return list(map(json.loads, (YARDSTICK / f"{name}-train.jsonl").read_text().splitlines()))


def pool() -> Rows:
    within_reach = [{name: row[name] for name in ("question", "topic", "rules")} for row in _read("rules")[:1000]]
    too_easy = [{"question": row["text"], "topic": "", "rules": ""} for row in _read("labels")]
    too_hard = [
        {"question": row["question"], "topic": row["answer"].rpartition("#### ")[2].replace(",", ""), "rules": ""}
        for row in _read("gsm8k")[:2000]
    ]
    rows = within_reach + too_easy + too_hard
    return random.Random(0).sample(rows, len(rows))


if __name__ == "__main__":
    from splits import write_splits

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    choices = gzip.decompress((parser.parse_args().data / "mmlu_stem.jsonl.gz").read_bytes()).splitlines()
    write_splits({"mixed-pool": pool(), "choices": list(map(json.loads, choices))}, SPLITS)
