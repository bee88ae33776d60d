"""Each subject's training, development and held-out questions."""

import gzip
import json
from dataclasses import dataclass, replace
from pathlib import Path

from stepwell import Task, tiers
from stepwell.data.near_copies import copies_of
from stepwell.data.overlap import hold_out, without_questions
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

WORD_PROBLEMS = ("singleop.jsonl.gz", "svamp.json.gz", "multiarith.jsonl.gz")
CODE_PROBLEMS = "mbpp.jsonl.gz"
LONGEST_SOLUTION = 180


@dataclass(frozen=True)
class Split:
    training: list[Task]
    development: list[Task]
    held_out: list[Task]


def _split(tasks: list[Task], development: int, held_out: int) -> Split:
    rest, held = hold_out(tasks, held_out)
    return Split(*hold_out(without_questions(rest, held), development), held)


def _from_singleop(tasks: list[Task]) -> list[Task]:
    return [task for task in tasks if task.id.startswith("1:")]


def word_problems(folder: Path, development: int, held_out: int) -> Split:
    """Asks SingleOp's questions, which the model has a chance at, and trains on a mix with two harder sets."""
    tasks = read_tasks([folder / name for name in WORD_PROBLEMS], DataSettings())
    asked = _split(_from_singleop(tasks), development, held_out)
    unseen = asked.development + asked.held_out
    # `ttc` would drop these by itself, so no arm may have them.
    copies = copies_of(tasks, unseen)
    corpus = without_questions([task for index, task in enumerate(tasks) if index not in copies], unseen)
    return Split(corpus, asked.development, asked.held_out)


def singleop_problems(folder: Path, development: int, held_out: int) -> Split:
    """The same questions, without the harder sets to train on."""
    split = word_problems(folder, development, held_out)
    return replace(split, training=_from_singleop(split.training))


def tier_short_problems(folder: Path, tiered: Path) -> None:
    rows = map(json.loads, gzip.decompress((folder / CODE_PROBLEMS).read_bytes()).splitlines())
    tiers([row for row in rows if len(" ".join(row["code"].split())) <= LONGEST_SOLUTION], out=tiered)


def code_problems(tiered: Path, development: int, held_out: int) -> Split:
    return _split(read_tasks(tiered, DataSettings()), development, held_out)
