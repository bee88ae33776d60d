"""Writes generated coding problems: a function of one number, with exceptions that few inputs reach.

    python benchmarks/study/branches.py

As in MBPP, each has three original tests. `stepwell tiers` adds the others, and knows nothing of the exceptions.
"""

import random
from pathlib import Path
from typing import Any

from stepwell import tiers

SIZES = {"train": 400, "development": 100, "held-out": 150}
RESULTS = (
    ("n plus {k}", "n + {k}"),
    ("n minus {k}", "n - {k}"),
    ("{k} times n", "{k} * n"),
    ("the square of n, plus {k}", "n * n + {k}"),
    ("the remainder of n divided by {k}", "n % {k}"),
    ("n divided by {k}, rounded down", "n // {k}"),
    ("n to the power of {k}", "n ** {k}"),
)
CONDITIONS = (
    ("n is 1", "n == 1"),
    ("n is a multiple of {k}", "n % {k} == 0"),
    ("n ends in the digit {k}", "n % 10 == {k}"),
    ("n is over {k}0", "n > {k}0"),
    ("n is under {k}", "n < {k}"),
    ("n has three digits or more", "n >= 100"),
)
ORIGINAL_INPUTS = range(1, 61)


def _filled(phrases: tuple[str, str], rng: random.Random) -> tuple[str, str]:
    """The words and the code, with one number in both."""
    words, code = phrases
    k = rng.randint(3, 9)
    return words.format(k=k), code.format(k=k)


def problem(rng: random.Random) -> dict[str, Any]:
    usual_words, usual_code = _filled(rng.choice(RESULTS), rng)
    text, code = f"Write a function f(n) that returns {usual_words}.", "def f(n):\n"
    for place, condition in enumerate(rng.sample(CONDITIONS, rng.randint(1, 3))):
        words, test = _filled(condition, rng)
        result = rng.randint(-9, 99)
        text += f" {'Failing that, if' if place else 'But if'} {words}, return {result}."
        code += f"    if {test}:\n        return {result}\n"
    code += f"    return {usual_code}\n"
    names: dict[str, Any] = {}
    exec(code, names)
    tests = [f"assert f({n}) == {names['f'](n)}" for n in rng.sample(ORIGINAL_INPUTS, 3)]
    return {"text": text, "code": code, "test_list": tests}


def splits(sizes: dict[str, int]) -> dict[str, list[dict[str, Any]]]:
    rng = random.Random(0)
    return {name: [problem(rng) for _ in range(size)] for name, size in sizes.items()}


if __name__ == "__main__":
    from splits import write_splits

    out, made = Path(__file__).parent / "splits", splits(SIZES)
    write_splits({"branches-untiered": made["train"]}, out)
    for name, rows in made.items():
        tiers(rows, out=out / f"branches-{name}.jsonl")
