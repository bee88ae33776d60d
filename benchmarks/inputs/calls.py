"""Grades BFCL's reference answers, and variants of them, beside BFCL's own checker.

    pip download --no-deps bfcl-eval==2026.3.23 && unzip bfcl_eval-*.whl -d DIR
    python benchmarks/inputs/calls.py DIR

Each reply is written in three syntaxes, which must get the same verdict.
"""

import argparse
import json
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from stepwell.core import Rollout, Task
from stepwell.grading.call_syntax import Call, read_calls, written
from stepwell.grading.settings import RewardSettings
from stepwell.kinds import KINDS, worked_reply

SETS = ("simple_python", "multiple", "parallel", "parallel_multiple")


def pythonic(calls: list[Call]) -> str:
    texts = (f"{c['name']}({', '.join(f'{key}={value!r}' for key, value in c['arguments'].items())})" for c in calls)
    return f"[{', '.join(texts)}]"


def bfcl_checker(folder: Path) -> Callable[..., bool]:
    """Its table of models imports every vendor's client, and is asked only whether dots in names are kept."""
    sys.path.insert(0, str(folder))
    models: Any = SimpleNamespace(MODEL_CONFIG_MAPPING={"any": SimpleNamespace(underscore_to_dot=False)})
    sys.modules["bfcl_eval.constants.model_config"] = models
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    def accepts(functions: Any, calls: list[Call], truth: Any, name: str) -> bool:
        output = [{call["name"]: call["arguments"]} for call in calls]
        return bool(ast_checker(functions, output, truth, Language.PYTHON, name, "any")["valid"])

    return accepts


def variants(calls: list[Call], accepted: dict[str, list[Any]]) -> Iterator[tuple[str, list[Call]]]:
    """`accepted` belongs to the first call."""
    first, *rest = calls
    arguments = first["arguments"]

    def changed(values: dict[str, Any]) -> list[Call]:
        return [first | {"arguments": values}, *rest]

    yield "right: the reference", calls
    if rest:
        yield "right: in reverse order", calls[::-1]
    needed = {key: value for key, value in arguments.items() if "" not in accepted[key]}
    if needed != arguments:
        yield "right: without optional arguments", changed(needed)
    yield "wrong: another name", [first | {"name": first["name"] + "_all"}, *rest]
    yield "wrong: an extra call", [{"name": "delete_all", "arguments": {}}, *calls]
    yield "wrong: a call twice", [first, *calls]
    yield "wrong: a call left out", rest
    yield "wrong: an unknown argument", changed(arguments | {"force": True})
    for key, value in list(needed.items())[:1]:
        yield "wrong: an argument left out", changed({k: v for k, v in arguments.items() if k != key})
        other = not value if isinstance(value, bool) else value + 17 if isinstance(value, int | float) else "other"
        yield "wrong: another value", changed(arguments | {key: other})
    for key in [key for key, value in needed.items() if type(value) is int][:1]:
        yield "by the schema: an integer in quotes", changed(arguments | {key: str(arguments[key])})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    accepts, grader = bfcl_checker(folder), KINDS["call"].grader(RewardSettings())
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    seconds = []
    for name in SETS:
        files = (folder / "bfcl_eval/data" / part / f"BFCL_v4_{name}.json" for part in ("", "possible_answer"))
        for row, answer in zip(*(map(json.loads, file.read_bytes().splitlines()) for file in files), strict=True):
            truth = answer["ground_truth"]
            wanted = [{"name": key, "accepted": values} for call in truth for key, values in call.items()]
            tools = tuple({"type": "function", "function": function} for function in row["function"])
            task = Task(id=row["id"], question="", kind="call", answer=json.dumps(wanted), tools=tools)
            for variant, calls in variants(read_calls(worked_reply(task)).calls, wanted[0]["accepted"]):
                verdicts = set()
                for text in (written(calls) or "No.", json.dumps(calls), pythonic(calls)):
                    start = time.process_time()
                    verdicts.add(grader.verdict(task, Rollout(text=text)).correct)
                    seconds.append(time.process_time() - start)
                assert len(verdicts) == 1, f"The syntaxes disagree on {task.id}, {variant}."
                ours, theirs = verdicts.pop(), accepts(row["function"], calls, truth, name)
                counts[variant].update(replies=1, stepwell=int(ours), bfcl=int(theirs), agree=int(ours == theirs))
                if ours != theirs and not variant.startswith("by"):
                    print(f"{task.id}, {variant}: Stepwell {ours}, BFCL {theirs}")
    for variant, count in sorted(counts.items()):
        print(f"{variant:40} {dict(count)}")
    seconds.sort()
    median, slow = (1000 * seconds[int(share * len(seconds))] for share in (0.5, 0.999))
    print(f"A reply takes {median:.2f} ms at the median, and {slow:.2f} ms at the 99.9th percentile.")


if __name__ == "__main__":
    main()
