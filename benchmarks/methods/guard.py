"""Does the guard catch a real collapse? Trains by the papers' vote and filter, guarded, and then on without the guard.

python benchmarks/methods/guard.py --out runs/guard
"""

import argparse
from pathlib import Path

import stepwell
from stepwell.methods.voting.report import SECTION
from stepwell.reports.sentences import training_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = "builtin:arithmetic?split=test&size=100"
RECKLESS = {"temperature": 1.0, "min_votes": 1, "min_share": 0, "copied_votes": True, "check_working": False}
# With this start the model already answers in the right form, so there is something to lose.
PROMPT = {"reply_start": "The answer is", "max_new_tokens": 24}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    run = {"out": parser.parse_args().out, "targets": TARGETS, "eval": TARGETS, "steps": 15, "final_votes": 0}
    for guard in ("stop", "warn"):
        summary = stepwell.train(
            MODEL, method="ttrl", frontier=0.25, guard=guard, resume=True, **run | RECKLESS | PROMPT
        )
        print(f"--guard {guard}: {summary['guard']}\n{training_text(summary, [SECTION])}", flush=True)
