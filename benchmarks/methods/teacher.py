"""How well Goldilocks' teacher predicts unseen problems, with each model's states as its features.

    python benchmarks/methods/teacher.py RUN... [--models NAME...]

The runs must have picked uniformly. Each step's groups are forecast from the steps before it.
"""

import argparse
import time
from itertools import groupby
from pathlib import Path
from statistics import correlation, fmean

from stepwell.engine.settings import EMBEDDING_MODEL
from stepwell.methods.curricula.goldilocks.encoder import Encoder
from stepwell.methods.curricula.goldilocks.gp_teacher import GaussianProcessTeacher
from stepwell.methods.curricula.goldilocks.teacher import Outcome
from stepwell.runs.jsonl import read_lines

WARM_UP_STEPS = 5


def forecasts(run: Path, encoder: Encoder) -> list[tuple[Outcome, float, float]]:
    """Each outcome, with the success rate and the spread that were expected."""
    teacher, known, found = GaussianProcessTeacher(encoder.embed), [], []
    for step, rows in groupby(read_lines(run / "rollouts.jsonl"), lambda row: row["step"]):
        new = [Outcome(row["question"], fmean(row["rewards"]), len(row["rewards"]), step) for row in rows]
        forecast = teacher.forecast([outcome.question for outcome in new])
        if step > WARM_UP_STEPS:
            found += zip(new, forecast.success.tolist(), forecast.spread.tolist(), strict=True)
        known += new
        teacher.learn(known, len(new))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=[EMBEDDING_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"])
    args = parser.parse_args()
    for name in args.models:
        encoder, began = Encoder.load(name, "cpu"), time.process_time()
        outcomes, successes, spreads = zip(*(one for run in args.runs for one in forecasts(run, encoder)), strict=True)
        print(
            f"{name}: on {len(outcomes)} problems, a correlation of "
            f"{correlation([outcome.success for outcome in outcomes], successes):.2f} in success and "
            f"{correlation([outcome.spread for outcome in outcomes], spreads):.2f} in spread, "
            f"in {time.process_time() - began:.0f} s"
        )
