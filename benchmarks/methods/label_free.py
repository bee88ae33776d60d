"""Training without answers: TTCS beside TTRL and self-consistency at the same rollouts, and the guard.

    python benchmarks/methods/label_free.py --out runs/label-free [--arms ttcs ttrl voting prompt collapse signals]

The targets are the test split of builtin:arithmetic. Every setting was chosen on its train split.
Running it again resumes. `ttrl` and `voting` take their budget from the finished `ttcs` run.
"""

import argparse
import json
from dataclasses import fields
from pathlib import Path
from statistics import correlation, fmean

import stepwell
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.methods.voting.collapse import Signals
from stepwell.methods.voting.guard import ANCHOR_VOTES, panel
from stepwell.methods.voting.report import SECTION
from stepwell.reports.sentences import accuracy_line, evaluation_text, training_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS, NEW_TOKENS, TEMPERATURE = 100, 24, 0.7
TARGETS = f"builtin:arithmetic?split=test&size={QUESTIONS}&seed=1"
COLLAPSE_TARGETS = f"builtin:arithmetic?split=test&size={QUESTIONS}"
DEVELOPMENT = "builtin:arithmetic?split=train&size=64"
PROMPTS = [
    {"reply_start": "The answer is"},
    {"reply_start": "Answer:", "instruction": "Reply with the number only."},
    {"instruction": "Answer in one short sentence."},
    {"instruction": "Reply with the equation only."},
]
# The paper's voting rule and filter, from a start at which the model already answers in the right form.
RECKLESS = {
    "method": "ttrl",
    "min_share": 0,
    "reply_start": "The answer is",
    "temperature": 1.0,
    "min_votes": 1,
    "copied_votes": True,
    "check_working": False,
    "frontier": 0.25,
}


def lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def train(out: Path, targets: str = TARGETS, **settings: object) -> dict:
    shared = {"targets": targets, "eval": targets, "max_new_tokens": NEW_TOKENS, "final_votes": 0, "resume": True}
    summary = stepwell.train(MODEL, out=out, **shared | settings)
    print(f"{out.name}: {summary.get('guard')}\n{training_text(summary, [SECTION])}", flush=True)
    return summary


def sample(model: str | Path, samples: int) -> None:
    result = stepwell.evaluate(model, TARGETS, samples=samples, temperature=TEMPERATURE, max_new_tokens=NEW_TOKENS)
    print(f"{Path(model).name}, sampled:\n{evaluation_text(result)}", flush=True)


def budget(out: Path) -> int:
    return json.loads((out / "ttcs/summary.json").read_text())["cost"]["rollouts"]


def ttcs(out: Path) -> None:
    train(out / "ttcs", method="ttcs", steps=20)
    steps = lines(out / "ttcs/synthesizer.jsonl")
    for iteration in sorted({step["iteration"] for step in steps}):
        own = [step for step in steps if step["iteration"] == iteration]
        means = {
            name: round(fmean(step[name] for step in own), 2) for name in ("reward", "valid_share", "frontier_share")
        }
        print(f"Synthesizer, iteration {iteration}: {means}")
    sample(out / "ttcs", 4)


def ttrl(out: Path) -> None:
    watched, a_step = 64, 64
    steps = round((budget(out) - watched * (ANCHOR_VOTES + 1)) / (a_step + watched / 3))
    train(out / "ttrl", method="ttrl", steps=steps)
    sample(out / "ttrl", 4)


def voting(out: Path) -> None:
    sample(MODEL, round(budget(out) / QUESTIONS))


def prompt(out: Path) -> None:
    def untrained(data: str, form: dict) -> float:
        result = stepwell.evaluate(MODEL, data, max_new_tokens=NEW_TOKENS, **form)
        print(f"Untrained on {data}, {form}: {accuracy_line(result)}", flush=True)
        return result["accuracy"]

    untrained(TARGETS, max(PROMPTS, key=lambda form: untrained(DEVELOPMENT, form)))


def collapse(out: Path) -> None:
    """Each guarded run, and then the same run after 15 steps with the guard only warning."""
    for name, settings in [("collapse", RECKLESS), ("plurality", {"method": "ttcs", "min_share": 0})]:
        for guard in ("stop", "warn"):
            train(out / name, COLLAPSE_TARGETS, steps=15, guard=guard, **settings)


def signals(out: Path) -> None:
    """How each of the guard's signals went with the accuracy that it could not see."""
    for run, targets in [
        ("collapse", COLLAPSE_TARGETS),
        ("plurality", COLLAPSE_TARGETS),
        ("ttcs", TARGETS),
        ("ttrl", TARGETS),
    ]:
        checks = lines(out / run / "guard.jsonl")
        watched = panel(read_tasks(targets, DataSettings()), len(checks[0]["answers"]))
        right = [
            sum(
                bool(answer) and stepwell.equivalent(answer, task.answer)
                for answer, task in zip(check["answers"], watched, strict=True)
            )
            for check in checks
        ]
        found = {
            signal.name: round(correlation(right, values), 2)
            for signal in fields(Signals)
            if len(set(values := [check[signal.name] for check in checks])) > 1
        }
        print(f"{run}: right, of {len(watched)}: {right}; correlations: {found}")


ARMS = {arm.__name__: arm for arm in (ttcs, ttrl, voting, prompt, collapse, signals)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    arguments = parser.parse_args()
    for name in arguments.arms:
        ARMS[name](arguments.out)
