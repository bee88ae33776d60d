"""The CPU time of splitting data at two sizes, and what counts as a near copy in real files.

    python benchmarks/inputs/near_copies.py [--rows 10000 100000] [--data FILE ...] [--show]

Each generated set has a twentieth of its rows again, with an edit. `--show` prints the pairs found in the files.
"""

import argparse
import random
import time
from collections.abc import Callable
from string import ascii_lowercase

from stepwell import Task
from stepwell.data.overlap import count_distinct, hold_out, shares_questions, without_questions
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

HELD_OUT = 300
INSTRUCTION = "You sort the messages that customers send to a shop. Read each with care, and name its department. " * 3
EDITS: tuple[Callable[[str], str], ...] = (
    lambda text: f"7. {text}",
    lambda text: f"Question: {text}\nLet's think step by step.",
    lambda text: f"<p>{text[:5]}\u200b{text[5:]}</p>",
    lambda text: text.replace("What", "Waht").replace("many", "mnay").replace("ordered", "orderd"),
)


def arithmetic(rows: int) -> list[Task]:
    return read_tasks(f"builtin:arithmetic?size={rows}", DataSettings())


def one_instruction(rows: int) -> list[Task]:
    """The hardest case for the index: one length, no numbers and no answers to tell the rows apart."""
    rng = random.Random(0)
    things = ("".join(rng.choices(ascii_lowercase, k=10)) for _ in range(rows))
    return [Task(id=thing, question=f"{INSTRUCTION}I ordered a {thing} last week.") for thing in things]


def timed(rows: int, make: Callable[[int], list[Task]]) -> tuple[float, float]:
    tasks = make(rows)
    copies = [Task(id=t.id, question=EDITS[n % 4](t.question), answer=t.answer) for n, t in enumerate(tasks[::20])]
    started = time.process_time()
    rest, held = hold_out(tasks + copies, HELD_OUT)
    clean = without_questions(rest, held)
    split = time.process_time()
    missed = without_questions(copies, tasks)
    ended = time.process_time()
    leaked = {task.id for task in clean} & {task.id for task in held}
    print(
        f"{make.__name__}, {rows:,} rows: holdout {split - started:.1f} s, with {len(leaked)} copies left in training; "
        f"the copies against all rows {ended - split:.1f} s, with {len(missed)} of {len(copies):,} missed"
    )
    return split - started, ended - split


def merged(source: str, show: bool) -> None:
    tasks = read_tasks(source, DataSettings())
    exact, near = (count_distinct(tasks, len(tasks), exact=exact) for exact in (True, False))
    print(f"{source}: {len(tasks):,} rows, {exact:,} different questions, of which {exact - near} are near copies")
    if show:
        rest, held = hold_out(tasks, near - 1)
        for task in without_questions(rest, held, exact=True):
            if shares_questions([task], held):
                print(f"  {task.question!r}\n  {original(task, held).question!r}\n")


def original(copy: Task, tasks: list[Task]) -> Task:
    while len(tasks) > 1:
        half = len(tasks) // 2
        tasks = tasks[:half] if shares_questions([copy], tasks[:half]) else tasks[half:]
    return tasks[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--data", nargs="+", default=[])
    parser.add_argument("--show", action="store_true")
    args = parser.parse_args()
    for source in args.data:
        merged(source, args.show)
    for make in () if args.data else (arithmetic, one_instruction):
        small, large = (timed(rows, make) for rows in args.rows)
        ratios = " and ".join(f"{b / a:.1f}" for a, b in zip(small, large, strict=True))
        print(f"{args.rows[1] / args.rows[0]:.0f} times the rows take {ratios} times as long.")
