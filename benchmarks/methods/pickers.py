"""The share of groups without signal under `goldilocks` and `uniform`, and the teacher's share of the time.

    python benchmarks/methods/pickers.py --out runs/pickers [--questions FILE] [--steps 40] [--seed 0]

Running it again resumes.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

import stepwell

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def silent_share(method: str, args: argparse.Namespace) -> float:
    out = args.out / f"{method}-{args.seed}"
    cost = stepwell.train(
        MODEL,
        args.questions,
        out=out,
        method=method,
        mini_batches=1,
        validation=0,
        steps=args.steps,
        max_new_tokens=24,
        seed=args.seed,
        resume=True,
    )["cost"]
    share = fmean(line["zero_variance_fraction"] for line in lines(out / "metrics.jsonl"))
    questions = [line["question"] for line in lines(out / "rollouts.jsonl")]
    print(
        f"{method}: {share:.1%} of groups without signal, {len(set(questions))} distinct of {len(questions)} picks, "
        f"{cost['seconds']:.0f} s, teacher {cost['teacher_seconds'] / cost['seconds']:.1%} of that",
        flush=True,
    )
    return share


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--questions", default="builtin:arithmetic")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"ratio: {silent_share('goldilocks', arguments) / silent_share('uniform', arguments):.2f}")
