"""What TTC-RL retrieves from a mixed corpus, and whether it beats a random curriculum of the same size.

    python benchmarks/methods/ttc.py DATA_FOLDER --out runs/ttc [--steps 32]

The folder holds the files named below. Running it again resumes.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import stepwell
from stepwell.data.overlap import hold_out
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.reports.sentences import training_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPUS = ("singleop.jsonl.gz", "multiarith.jsonl.gz", "math500.json.gz", "mbpp.jsonl.gz", "mmlu_stem.jsonl.gz")
TARGETS, PICKS = 150, 128


def main(folder: Path, out: Path, steps: int, selectors: list[str]) -> None:
    corpus = read_tasks([folder / name for name in CORPUS], DataSettings())
    word_problems = hold_out(read_tasks(folder / CORPUS[0], DataSettings()), TARGETS)[1]
    for name, targets in [("HumanEval", folder / "HumanEval.jsonl.gz"), ("SingleOp", word_problems)]:
        origins = Counter(
            CORPUS[int(row["id"].partition(":")[0]) - 1] for row in stepwell.select(corpus, targets, PICKS)
        )
        print(f"{name} targets retrieve {json.dumps(dict(origins.most_common()))}", flush=True)
    for selector in selectors:
        settings = {
            "mini_batches": 1,
            "targets": word_problems,
            "eval": word_problems,
            "steps": steps,
            "curriculum_size": PICKS,
            "max_new_tokens": 48,
            "resume": True,
        }
        summary = stepwell.train(
            MODEL, corpus, method="ttc", validation=0, selector=selector, out=out / selector, **settings
        )
        print(f"{selector}: {summary['data']}\n{training_text(summary)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--selectors", nargs="+", default=["sift", "random"])
    main(**vars(parser.parse_args()))
