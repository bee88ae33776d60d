"""Runs the yardstick: each arm trains for its job's minutes, and is then evaluated on the test questions.

    OMP_NUM_THREADS=1 python benchmarks/yardstick/run.py OUT [--jobs json sql] [--arms auto trl-sft] [--seeds 0 1 2]

Start it once for each core. A result is added to results.jsonl as it arrives, and is not run again.
The arm old-grpo runs only if $OLD_STEPWELL names the src folder of an earlier release.
Without OUT it prints the table of the results so far.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock, Timeout
from jobs import GRANITE, JOBS, SMOL, file_of

RESULTS = Path(__file__).parent / "results.jsonl"
ARMS = ("auto", "prompt", "trl-sft", "grpo", "sft-grpo", "old-grpo")
ABLATIONS = ("no-mending", "no-rehearsal", "no-coverage", "no-short_first")
"""The default method without that aid."""
ROOMY = 384
"""The limit on every arm's replies in the test, so that none is cut off sooner than another's."""
TRL_RATES = {SMOL: 2e-3, GRANITE: 5e-4}
"""The best for a few hundred examples, on development questions."""
RATES_AFTER_SFT = {SMOL: 1e-4, GRANITE: 1e-5}


def train(job: str, arm: str, seed: int, out: Path) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The model, how to ask it, and what is known of its training. Loading counts as time, for every arm."""
    started = time.monotonic()
    import stepwell
    from stepwell.data.reading import read_tasks
    from stepwell.data.settings import DataSettings

    spec, data = JOBS[job], file_of(job, "train")
    common = {"data": data, "seed": seed, **spec.grading}
    prompt = {name: value for name, value in spec.prompt.items() if name != "max_new_tokens"}
    if arm == "prompt":
        return spec.model, prompt, {}
    if arm == "trl-sft":
        from trl_sft import train as supervised

        # Without a database the reader adds no tables. The bare question is the fastest to learn from.
        tasks = read_tasks(data, DataSettings())
        seen = supervised(spec.model, tasks, "", started + 60 * spec.minutes, TRL_RATES[spec.model], seed, out)
        return str(out), {"instruction": ""}, {"examples": seen}
    if arm == "old-grpo":
        settings = {
            "model": spec.model,
            "out": out,
            "minutes": spec.minutes,
            "method": "uniform",
            **common,
            **spec.prompt,
        }
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        environment = os.environ | {"PYTHONPATH": os.environ["OLD_STEPWELL"]}
        subprocess.run([sys.executable, "-m", "stepwell", "train", *flags], env=environment, check=True)
        return str(out), {}, {"steps": json.loads((out / "summary.json").read_text())["cost"]["steps"]}
    if arm == "auto" or arm in ABLATIONS:
        left_out = {arm.removeprefix("no-"): False} if arm in ABLATIONS else {}
        summary = stepwell.train(spec.model, out=out, minutes=spec.minutes, **common, **left_out)
    elif arm == "grpo":
        settings = {"method": "uniform", "temperature": 0.7, "validation": 0, **spec.prompt}
        summary = stepwell.train(spec.model, out=out, minutes=spec.minutes, **common, **settings)
    else:
        first, half = out.with_name(f"{out.name}-sft"), spec.minutes / 2
        settings = {"validation": 0, "minutes": half, **common}
        stepwell.train(spec.model, out=first, method="sft", instruction="{question}", **settings)
        length, lr = spec.prompt["max_new_tokens"], RATES_AFTER_SFT[spec.model]
        summary = stepwell.train(first, out=out, method="uniform", lr=lr, max_new_tokens=length, **settings)
    return str(out), {}, {"method": summary["method"], "steps": summary["cost"]["steps"]}


def run_one(job: str, arm: str, seed: int, out: Path, split: str) -> dict[str, Any]:
    started = time.monotonic()
    model, asking, known = train(job, arm, seed, out)
    seconds = round(time.monotonic() - started)
    import stepwell

    data = file_of(job, split)
    if arm == "trl-sft" and job == "sql":
        data = _without_tables(data, out)
    result = stepwell.evaluate(model, data, max_new_tokens=ROOMY, **asking, **JOBS[job].grading)
    figures = {name: result[name] for name in ("accuracy", "interval", "questions", "cut_off")}
    return {"job": job, "arm": arm, "seed": seed, "split": split, "seconds": seconds, **known, **figures}


def _without_tables(data: Path, adapter: Path) -> list[dict[str, Any]]:
    """TRL's model never saw the tables, so its prompts are written out whole, which keeps them from being added."""
    from transformers import AutoTokenizer

    tokenizer, rows = AutoTokenizer.from_pretrained(adapter), list(map(json.loads, data.read_text().splitlines()))
    turns = ([{"role": "user", "content": row["question"]}] for row in rows)
    prompts = (tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False) for turn in turns)
    return [row | {"question": prompt} for row, prompt in zip(rows, prompts, strict=True)]


def results(file: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def work(args: argparse.Namespace) -> None:
    """Each run has a process of its own, so that each pays for its imports."""
    args.out.mkdir(parents=True, exist_ok=True)
    for seed, job, arm in product(args.seeds, args.jobs, args.arms):
        name = f"{job}-{arm}-{seed}"
        is_possible = JOBS[job].has_replies if "sft" in arm else arm != "old-grpo" or "OLD_STEPWELL" in os.environ
        if not is_possible or (arm == "prompt" and seed):
            continue
        with suppress(Timeout), FileLock(args.out / f"{name}.lock", blocking=False):
            done = {(row["job"], row["arm"], row["seed"], row["split"]) for row in results(args.results)}
            if (job, arm, seed, args.split) in done:
                continue
            for unfinished in (name, f"{name}-sft"):
                shutil.rmtree(args.out / unfinished, ignore_errors=True)
            options = ["--jobs", job, "--arms", arm, "--seeds", str(seed), "--split", args.split, "--one"]
            subprocess.run([sys.executable, __file__, args.out, "--results", args.results, *options], check=False)


def table(rows: list[dict[str, Any]]) -> str:
    cells = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["seed"]):
        cells[row["job"], row["arm"]].append(100 * row["accuracy"])

    def cell(figures: list[float]) -> str:
        by_seed = f" ({', '.join(f'{figure:.0f}' for figure in figures)})" if len(figures) > 1 else ""
        return f"{fmean(figures):.1f}{by_seed}" if figures else ""

    arms = [arm for arm in ARMS + ABLATIONS if any(cells[job, arm] for job in JOBS)]
    lines = [["job", *arms], ["---"] * (1 + len(arms))]
    lines += [[job, *(cell(cells[job, arm]) for arm in arms)] for job in JOBS]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--arms", nargs="+", choices=ARMS + ABLATIONS, default=ARMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        job, arm, seed = args.jobs[0], args.arms[0], args.seeds[0]
        row = run_one(job, arm, seed, args.out / f"{job}-{arm}-{seed}", args.split)
        with args.results.open("a") as file:
            file.write(json.dumps(row) + "\n")
    elif args.out:
        work(args)
    else:
        print(table([row for row in results(args.results) if row["split"] == args.split]))
