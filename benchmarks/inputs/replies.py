"""The time to grade one reply of each kind, alone and as a multiple of a math reply's. The target is 5 ms.

    python benchmarks/inputs/replies.py [--replies 1000]

Half of the replies are wrong. A query's time includes running it, on a table of ten rows.
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from contextlib import closing

from stepwell import Group, Rollout, Task
from stepwell.grading.settings import RewardSettings
from stepwell.rewards.reference import ReferenceReward

WORKING = "Let me read the text with care, and weigh what it says before I reply. " * 8
WORDS = ("card", "refund", "order", "travel", "alarm", "music", "payment", "recipe", "weather", "balance")
LABELS = tuple(f"{a}_{b}_{c}" for a in WORDS for b in WORDS for c in WORDS)
TABLE = "CREATE TABLE t(n INT);"
ROWS = "INSERT INTO t VALUES " + ", ".join(f"({n})" for n in range(10))


def cases(rng: random.Random) -> Iterator[tuple[str, dict, str, str]]:
    """A name, the task's fields, a right reply and a wrong one."""
    n, (first, second, third) = rng.randrange(2, 9), rng.sample(LABELS, 3)
    yield "math", {"answer": str(n)}, f"The answer is {n}.", f"The answer is {n + 1}."
    yield "text", {"kind": "text", "answer": f"Lake {first}"}, f"Answer: lake {first}", f"Answer: Lake {second}"
    label = {"kind": "label", "labels": LABELS, "answer": first}
    yield "one of 1,000 labels", label, f"This is about {first}.", f"This is about {second}."
    several = {"kind": "multilabel", "labels": LABELS, "answer": json.dumps([first, second])}
    yield "several of 1,000 labels", several, f"They are {second} and {first}.", f"They are {first} and {third}."
    entities = [{"name": name, "type": rng.choice(WORDS), "count": n} for name in rng.sample(LABELS, 20)]
    changed = [entity | {"count": 0} for entity in entities]
    records = {"kind": "json", "answer": json.dumps(entities)}
    yield "JSON of 20 entities", records, json.dumps(entities[::-1]), json.dumps(changed[::-1])
    for name, schema in (("SQL by its result", TABLE + ROWS), ("SQL on empty tables", TABLE)):
        query = {"kind": "sql", "schema": schema, "answer": f"SELECT n FROM t WHERE n > {n}"}
        yield name, query, f"select n from t where {n} < n", f"SELECT n FROM t WHERE n < {n}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=int, default=1000)
    replies, rng = parser.parse_args().replies, random.Random(0)
    groups: dict[str, list[Group]] = {}
    for _ in range(replies // 2):
        for name, fields, *texts in cases(rng):
            rollouts = tuple(Rollout(text=f"{WORKING}\n{text}") for text in texts)
            groups.setdefault(name, []).append(Group(task=Task(id="", question="Which?", **fields), rollouts=rollouts))
    times = {}
    with closing(ReferenceReward(RewardSettings())) as reward:
        for name, batch in groups.items():
            reward.verdicts(batch[:1])
            started = time.perf_counter()
            verdicts = reward.verdicts(batch)
            times[name] = (time.perf_counter() - started) / (2 * len(batch))
            if any([verdict.correct for verdict in pair] != [True, False] for pair in verdicts):
                raise SystemExit(f"{name}: the grader gave wrong verdicts")
            print(f"{name}: {1000 * times[name]:.2f} ms, {times[name] / times['math']:.1f}x math")
