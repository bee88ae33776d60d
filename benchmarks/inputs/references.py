"""Checks the graders against the references of real data sets.

    python benchmarks/inputs/references.py --math math500.json.gz gsm8k_test.jsonl.gz
        --code mbpp.jsonl.gz HumanEval.jsonl.gz

Each math reference must match itself when boxed, and must not once a number in it is altered. Each reference
solution must pass in the sandbox. One that fails is run under plain Python, unconfined, so use data you trust.
"""

import argparse
import re
import subprocess
import sys

import stepwell
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

SOLUTION_COLUMNS = ("code", "canonical_solution", "gold_standard_solution")


def alterations(answer: str) -> list[str]:
    """The answer with each of its numbers raised by one, in turn."""
    return [
        answer[: n.start()] + str(int(n[0]) + 1).zfill(len(n[0])) + answer[n.end() :]
        for n in re.finditer(r"\d+", answer)
    ]


def check_math(file: str) -> int:
    answers = [task.answer for task in read_tasks(file, DataSettings())]
    faults = 0
    for name, pairs, expected in [
        ("boxed", [(answer, answer) for answer in answers], True),
        ("altered", [(answer, other) for answer in answers for other in alterations(answer)], False),
    ]:
        rows = [{"question": "?", "answer": answer, "response": f"So $\\boxed{{{given}}}$."} for answer, given in pairs]
        wrong = [
            pair for pair, line in zip(pairs, stepwell.grade(rows), strict=True) if line["correct"] is not expected
        ]
        print(f"{file}, {name}: {len(pairs) - len(wrong)} of {len(pairs)} as expected", *wrong, sep="\n  ", flush=True)
        faults += len(wrong)
    return faults


def passes_plainly(task: stepwell.Task, solution: str) -> bool:
    code = re.sub(r"^```\w*\s*$", "", solution, flags=re.MULTILINE)
    for test in task.suite.tests:
        stdio = test.style == "stdio"
        program = code if stdio else "\n".join([task.suite.stub, code, task.suite.setup, test.input])
        try:
            done = subprocess.run(
                [sys.executable, "-c", program], input=test.input, capture_output=True, text=True, timeout=60
            )
        except subprocess.TimeoutExpired:
            return False
        if done.returncode or (stdio and done.stdout.split() != test.expected[0].split()):
            return False
    return True


def check_code(file: str) -> int:
    tasks = read_tasks(file, DataSettings(), keep_columns=True)
    column = next(name for name in SOLUTION_COLUMNS if name in tasks[0].columns)
    lines = stepwell.grade(file, response_column=column)
    failed = [(task, line) for task, line in zip(tasks, lines, strict=True) if not line["correct"]]
    faults = [line for task, line in failed if passes_plainly(task, task.columns[column])]
    print(f"{file}: {len(tasks) - len(failed)} of {len(tasks)} pass; {len(faults)} others pass under plain Python")
    print(*(line for _, line in failed), sep="\n", flush=True)
    return len(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--math", nargs="*", default=[])
    parser.add_argument("--code", nargs="*", default=[])
    args = parser.parse_args()
    sys.exit(bool(sum(map(check_math, args.math)) + sum(map(check_code, args.code))))
