"""How much of MBPP the offline builder fills, and how many faulty solutions its tests reject.

    python benchmarks/methods/tiers.py mbpp.jsonl.gz --out runs/tiers [--writer MODEL]

A faulty solution is a reference with one small change. Some changes are harmless, so no suite can reach 100%.
With --writer, that model writes tiers for a sample of the problems instead.
"""

import argparse
import ast
import json
import random
from pathlib import Path

import stepwell
from stepwell.commands.tiers import tiers_text
from stepwell.core.python_source import parse_python
from stepwell.data.overlap import hold_out
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

MUTATED_PROBLEMS, MUTANTS_EACH, WRITTEN_PROBLEMS = 300, 2, 16
PAIRS = [("Add", "Sub"), ("Mult", "FloorDiv"), ("Lt", "LtE"), ("Gt", "GtE"), ("Eq", "NotEq"), ("And", "Or")]
SWAPS = {getattr(ast, old): getattr(ast, new) for pair in PAIRS for old, new in (pair, pair[::-1])}


def mutate(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant) and type(node.value) in (int, bool):
        node.value = (not node.value) if isinstance(node.value, bool) else node.value + 1
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        node.ops[0] = SWAPS[type(node.ops[0])]()
    elif type(getattr(node, "op", None)) in SWAPS:
        node.op = SWAPS[type(node.op)]()
    else:
        return False
    return True


def mutants(source: str) -> list[str]:
    found = []
    for place in range(len(list(ast.walk(parse_python(source))))):
        tree = parse_python(source)
        if mutate(list(ast.walk(tree))[place]):
            found.append(ast.unparse(tree))
    return found


def rejection_rates(path: Path) -> None:
    rng, rows = random.Random(0), [json.loads(line) for line in path.read_text().splitlines()]
    faulty = []
    for row in rng.sample(rows, min(MUTATED_PROBLEMS, len(rows))):
        options = mutants(row["reference_solution"])
        faulty += [row | {"response": code} for code in rng.sample(options, min(MUTANTS_EACH, len(options)))]
    own, tiered = [], []
    for row, line in zip(faulty, stepwell.grade(faulty, code_seconds=0.25), strict=True):
        originals = sum(case["label"] is None for case in json.loads(row["tests"])["test_cases"])
        own.append(not all(line["tests"][:originals]))
        tiered.append(not all(line["tests"][originals:]))
    print(f"Of {len(faulty)} mutants, the original tests reject {sum(own)} and the tiers alone {sum(tiered)}.")
    only = [sum(a > b for a, b in zip(*pair, strict=True)) for pair in ((own, tiered), (tiered, own))]
    print(f"{only[0]} are rejected only by the originals, and {only[1]} only by the tiers.")


def main(data: str, out: Path, writer: str | None) -> None:
    if writer:
        sample = hold_out(read_tasks(data, DataSettings(), keep_columns=True), WRITTEN_PROBLEMS)[1]
        for expected in ("reference", "model"):
            path = out / "written.jsonl"
            path.unlink(missing_ok=True)
            settings = {"model": writer, "expected": expected, "attempts": 1, "max_new_tokens": 128}
            print(f"Outputs from the {expected}:\n{tiers_text(stepwell.tiers(sample, path, **settings))}", flush=True)
        return
    if not (out / "offline.jsonl").exists():
        print(tiers_text(stepwell.tiers(data, out / "offline.jsonl")), flush=True)
    rejection_rates(out / "offline.jsonl")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--writer")
    main(**vars(parser.parse_args()))
