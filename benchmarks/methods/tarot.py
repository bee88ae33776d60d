"""Whether `tarot` improves held-out pass@1 on the MBPP problems that a very small model has a chance at.

    python benchmarks/methods/tarot.py runs/tiers/offline.jsonl --out runs/tarot

The input is what benchmarks/methods/tiers.py writes. Running it again resumes.
"""

import argparse
import json
from pathlib import Path

import stepwell
from stepwell.data.overlap import hold_out
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.reports.sentences import accuracy_line, training_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST_SOLUTION, HELD_OUT, ROOMY_TOKENS = 120, 150, 256


def main(tiered: Path, out: Path, steps: int, method: str, policy: str) -> None:
    rows = [json.loads(line) for line in tiered.read_text().splitlines()]
    short = [row for row in rows if len(" ".join(row["reference_solution"].split())) <= LONGEST_SOLUTION]
    # The fence is opened and closed for the model, so that it spends no tokens on prose.
    form = {"reply_start": "```python\n", "stop": "```", "max_new_tokens": 64, "code_seconds": 0.5}
    summary = stepwell.train(
        MODEL,
        short,
        out=out,
        method=method,
        mini_batches=1,
        validation=0,
        tier_policy=policy,
        holdout=HELD_OUT,
        steps=steps,
        resume=True,
        **form,
    )
    print(f"{summary['data']}\n{training_text(summary)}", flush=True)
    held_out = hold_out(read_tasks(short, DataSettings()), HELD_OUT)[1]
    roomy = stepwell.evaluate(MODEL, held_out, **form | {"max_new_tokens": ROOMY_TOKENS})
    print(f"Untrained, with {ROOMY_TOKENS} new tokens: {accuracy_line(roomy)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiered", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--method", default="tarot")
    parser.add_argument("--policy", default="adaptive")
    main(**vars(parser.parse_args()))
