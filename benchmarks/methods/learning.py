"""What training gains on held-out word problems, beside what a prompt alone gains.

    python benchmarks/methods/learning.py singleop.jsonl.gz --out runs/learning

The untrained model's prompt is chosen on training questions. Running it again resumes.
"""

import argparse
import time
from pathlib import Path

import stepwell
from stepwell.data.overlap import hold_out
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.reports.sentences import accuracy_line, training_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HELD_OUT, DEVELOPMENT, NEW_TOKENS = 200, 100, 48
PROMPTS = [
    {"reply_start": "The answer is"},
    {"reply_start": "Answer:", "instruction": "Reply with the number only."},
    {"instruction": "Answer in one short sentence."},
    {"reply_start": "The calculation is"},
    {"max_new_tokens": 160},
]


def main(data: str, out: Path, steps: int) -> None:
    training, held_out = hold_out(read_tasks(data, DataSettings()), HELD_OUT)
    started = time.perf_counter()
    summary = stepwell.train(
        MODEL,
        data,
        method="goldilocks",
        mini_batches=1,
        validation=0,
        out=out,
        holdout=HELD_OUT,
        steps=steps,
        max_new_tokens=NEW_TOKENS,
        resume=True,
    )
    print(training_text(summary))
    print(
        f"Wall time with loading and both evaluations: {(time.perf_counter() - started) / 60:.1f} minutes", flush=True
    )

    def untrained(tasks: list[stepwell.Task], prompt: dict) -> dict:
        result = stepwell.evaluate(MODEL, tasks, **{"max_new_tokens": NEW_TOKENS, **prompt})
        print(f"Untrained, {prompt}: {accuracy_line(result)}", flush=True)
        return result

    development = hold_out(training, DEVELOPMENT)[1]
    best = max(PROMPTS, key=lambda prompt: untrained(development, prompt)["accuracy"])
    print("The best of those, on the held-out questions:")
    untrained(held_out, best)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=36)
    main(**vars(parser.parse_args()))
