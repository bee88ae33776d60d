"""Trains with tools, and tests on held-out questions. The word problems are the yardstick's, so write those first.

    OMP_NUM_THREADS=1 python benchmarks/agents/run.py OUT ARM SEED [--split dev]

A result is added to results.jsonl. Without arguments it prints the table of the results so far.
"""

import argparse
import json
import random
import re
import sys
import time
from collections import defaultdict
from itertools import permutations, product
from pathlib import Path
from statistics import fmean
from typing import Any

import look_ups

sys.path.append(str(Path(__file__).parents[1] / "yardstick"))
from jobs import GRANITE, SMOL, Rows, file_of

RESULTS = Path(__file__).parent / "results.jsonl"
ARMS = ("look-ups-untrained", "look-ups-auto", "look-ups-uniform", "words-calculator", "words-alone")
SCRIPTED = 400


def scripted(row: dict[str, Any], *, with_tool: bool) -> dict[str, Any] | None:
    """The row with its working, if one operation on two of its numbers gives the answer."""
    from stepwell.envs.calculator import calculator

    numbers = [number for number in re.findall(r"\d+", row["question"]) if not number.startswith("0")]
    for (left, right), sign in product(permutations(numbers, 2), "+-*/"):
        expression = f"{left} {sign} {right}"
        if float(result := calculator(expression)) != float(row["answer"]):
            continue
        if not with_tool:
            return row | {"solution": f"{expression} = {result}. The answer is {result}."}
        call = {"type": "function", "function": {"name": "calculator", "arguments": {"expression": expression}}}
        turns = [
            {"role": "user", "content": row["question"]},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": result},
            {"role": "assistant", "content": f"The answer is {result}."},
        ]
        return {"id": row["id"], "messages": turns, "answer": row["answer"]}
    return None


def word_problems(split: str) -> Rows:
    return list(map(json.loads, file_of("too-hard", split).read_text().splitlines()))


def with_scripted(rows: Rows, *, with_tool: bool) -> Rows:
    """Both arms get the working of the same problems."""
    rows = random.Random(0).sample(rows, len(rows))
    worked = {row["id"]: own for row in rows if (own := scripted(row, with_tool=with_tool))}
    chosen = set(list(worked)[:SCRIPTED])
    return [worked[row["id"]] if row["id"] in chosen else row for row in rows]


def run(arm: str, seed: int, out: Path, split: str, minutes: float | None, settings: dict[str, Any]) -> dict[str, Any]:
    import stepwell

    if arm.startswith("look-ups"):
        model, tools, minutes = GRANITE, [look_ups.look_up], minutes or 4
        data, test = look_ups.rows("train", 700, 0.4), look_ups.rows(split, 150, 1)
    else:
        model, tools, minutes = SMOL, ["builtin:calculator"] * (arm == "words-calculator"), minutes or 4
        data, test = with_scripted(word_problems("train"), with_tool=bool(tools)), word_problems(split)
    if arm == "look-ups-uniform":
        settings = {"method": "uniform", "temperature": 0.7, "validation": 0, "max_new_tokens": 96} | settings
    row: dict[str, Any] = {"arm": arm, "seed": seed, "split": split}
    if arm != "look-ups-untrained":
        started = time.monotonic()
        summary = stepwell.train(model, data, out=out, seed=seed, minutes=minutes, tools=tools, **settings)
        row |= {"seconds": round(time.monotonic() - started), "method": summary["method"]}
        model, row["steps"] = str(out), summary["cost"]["steps"]
    result = stepwell.evaluate(model, test, tools=tools, max_new_tokens=128)
    return row | {name: result[name] for name in ("accuracy", "interval", "questions", "cut_off")}


def table(rows: Rows) -> str:
    figures = defaultdict(list)
    for row in sorted(rows, key=lambda row: (ARMS.index(row["arm"]), row["seed"])):
        figures[row["arm"]].append(100 * row["accuracy"])
    lines = [f"| `{arm}` | {fmean(own):.1f} | {', '.join(f'{x:.1f}' for x in own)} |" for arm, own in figures.items()]
    return "\n".join(["| arm | accuracy | by seed |", "| --- | --- | --- |", *lines])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("arm", choices=ARMS, nargs="?")
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--settings", type=json.loads, default={}, help="more keywords of train, as JSON")
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    if args.arm:
        result = run(args.arm, args.seed, args.out, args.split, args.minutes, args.settings)
        with args.results.open("a") as file:
            file.write(json.dumps(result) + "\n")
    else:
        print(table(list(map(json.loads, args.results.read_text().splitlines()))))
