"""The CPU time of a vote among distinct answers, against comparing every pair, and whether the blocs are the same.

    python benchmarks/inputs/voting.py DATA [--answers 64]

The data's reference answers that are not plain numbers stand in for the votes. Starting the helpers doesn't count.
"""

import argparse

import psutil

from stepwell import equivalent
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings
from stepwell.grading import equivalence
from stepwell.grading.blocs import leaders_of
from stepwell.grading.numbers import parse_number


def cpu_seconds() -> float:
    """With that of the helpers, which do the algebra."""
    return sum(sum(own.cpu_times()[:4]) for own in (psutil.Process(), *psutil.Process().children()))


def pair_by_pair(answers: list[str]) -> dict[str, str]:
    leaders: dict[str, str] = {}
    for answer in answers:
        known = dict.fromkeys(leaders.values())
        leaders[answer] = next((leader for leader in known if equivalent(leader, answer)), answer)
    return leaders


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--answers", type=int, default=64)
    args = parser.parse_args()
    references = dict.fromkeys(task.answer for task in read_tasks(args.data, DataSettings()))
    answers = [answer for answer in references if answer and not parse_number(answer)][: args.answers]
    leaders_of(["q+q", *(f"{number}q" for number in range(20))])
    found, seconds = [], []
    for sort in (leaders_of, pair_by_pair):
        equivalence._equivalence()._symbolic.cache_clear()
        started = cpu_seconds()
        found.append(sort(answers))
        seconds.append(cpu_seconds() - started)
        pairs = equivalence._equivalence()._symbolic.cache_info().misses
        print(f"{sort.__name__}: {seconds[-1]:.1f} s, {pairs:,} algebraic comparisons of {len(answers)} answers")
    print(f"{seconds[1] / seconds[0]:.1f} times as fast.")
    if found[0] != found[1]:
        raise SystemExit(f"The blocs differ: {set(found[0].items()) ^ set(found[1].items())}")
    print("The blocs are the same.")
