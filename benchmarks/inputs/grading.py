"""Grading speed, as two ratios from one run.

    python benchmarks/inputs/grading.py [--responses 2000] [--programs 100]

Numeric answers are timed against math-verify alone. Confined tests are timed against one bare Python process for each
test, with one worker on each side. Starting the fork server counts; importing math-verify doesn't.
"""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing

from math_verify import parse, verify

import stepwell
from stepwell.core.code_tests import CodeSuite, CodeTest
from stepwell.grading.settings import RewardSettings
from stepwell.kinds.code import CodeGrader

TESTS_EACH = 3
WORKING = "She starts with {a} and then gets {b} more, so we add the two amounts: {a} + {b} = {n}.\n\n"
ENDINGS = ("The total is $\\boxed{{{n}}}$.", "The final answer is {n}.", "So she has $\\boxed{{{n}.00}}$ in all.")


def compare(name: str, expected: list[bool], ours: Callable[[], list], theirs: Callable[[], list]) -> None:
    seconds = []
    for grader in (ours, theirs):
        started = time.perf_counter()
        verdicts = grader()
        seconds.append((time.perf_counter() - started) / len(expected))
        if verdicts != expected:
            raise SystemExit(f"{name}: a grader gave wrong verdicts")
    print(f"{name}: {1000 * seconds[0]:.3f} ms against {1000 * seconds[1]:.3f} ms, {seconds[1] / seconds[0]:.1f}x")


def numeric(count: int) -> None:
    rng, rows, expected = random.Random(0), [], []
    for index in range(count):
        a, b = rng.randrange(10**5), rng.randrange(10**5)
        response = (WORKING + rng.choice(ENDINGS)).format(a=a, b=b, n=a + b + index % 2)
        rows.append({"question": "?", "answer": str(a + b), "response": response})
        expected.append(index % 2 == 0)
    verify(parse("1"), parse("$\\boxed{1}$"))
    compare(
        "a numeric answer",
        expected,
        lambda: [line["correct"] for line in stepwell.grade(rows)],
        lambda: [verify(parse(row["answer"]), parse(row["response"])) for row in rows],
    )


def code(style: str, count: int) -> None:
    pairs = []
    for n in range(count):
        source = f"def f(x):\n    return sum(range(x)) + {n}\n" + "print(f(int(input())))" * (style == "stdio")
        cases = [(x, sum(range(x)) + n) for x in range(TESTS_EACH)]
        tests = [
            CodeTest(style=style, input=str(x) if style == "stdio" else f"assert f({x}) == {y}", expected=(str(y),))
            for x, y in cases
        ]
        pairs.append(
            (stepwell.Task(id="", question="", suite=CodeSuite(tests=tuple(tests))), stepwell.Rollout(text=source))
        )

    def confined() -> list[bool]:
        with closing(CodeGrader(RewardSettings(), workers=1)) as grader:
            return [passed for verdict in grader.grade(pairs) for passed in verdict.tests]

    def passes(source: str, test: CodeTest) -> bool:
        program = source if style == "stdio" else source + test.input
        done = subprocess.run([sys.executable, "-c", program], input=test.input, capture_output=True, text=True)
        return done.returncode == 0 and (style != "stdio" or done.stdout.strip() == test.expected[0])

    compare(
        f"a confined {style} test",
        [True] * count * TESTS_EACH,
        confined,
        lambda: [passes(rollout.text, test) for task, rollout in pairs for test in task.suite.tests],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--responses", type=int, default=2000)
    parser.add_argument("--programs", type=int, default=100)
    args = parser.parse_args()
    numeric(args.responses)
    code("assert", args.programs)
    code("stdio", args.programs)
