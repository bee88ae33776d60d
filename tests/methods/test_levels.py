import itertools
import re
from collections import Counter

import pytest
import tiny

import stepwell
from stepwell.data.reading import read_tasks
from stepwell.data.settings import DataSettings

SUMS = "gym:chain_sum?min_terms=2..4&max_terms=2..4&max_digits=1"
ROWS = [{"question": f"Level {n % 4}, number {n}?", "answer": 1, "level": f"Level {n % 4}"} for n in range(40)]


def test_a_range_makes_levels():
    tasks = read_tasks(f"{SUMS}&size=9", DataSettings())
    assert [(task.level, len(re.findall(r"\d+", task.question))) for task in tasks] == [(2, 2), (3, 3), (4, 4)] * 3


@pytest.mark.parametrize("options", ["max_terms=8..2", "min_terms=2..3&max_terms=2..8", "max_terms=2..9999999"])
def test_a_range_that_gives_no_levels_is_refused(options):
    with pytest.raises(stepwell.InputError, match="ranges must rise"):
        read_tasks(f"gym:chain_sum?{options}", DataSettings())


def test_the_level_rises_with_success_and_falls_without_it(scripted_run):
    def reply(prompt):
        return "1" if re.search("Level [01]", prompt) else "2"

    run = scripted_run(ROWS, reply, method="levels", steps=10, prompts_per_step=16, group_size=2, holdout=8)
    levels = [line["level"] for line in run.lines("metrics")]
    assert max(levels) == 2 and 1 in levels[levels.index(2) :]
    assert all(f"Level {line['level']}," in line["question"] for line in run.lines("rollouts"))
    by_level = {level: own["accuracy"] for level, own in run.summary["after"]["levels"].items()}
    assert len(by_level) > 1 and all(accuracy == (level in "01") for level, accuracy in by_level.items())


def test_a_lower_level_is_practised_while_its_replies_are_mixed(scripted_run):
    turns = itertools.count()

    def reply(prompt):
        return "2" if "Level 1" in prompt and next(turns) % 2 else "1"

    run = scripted_run(ROWS, reply, method="levels", steps=16, prompts_per_step=32, group_size=2)
    late = Counter(line["level"] for line in run.lines("rollouts") if line["step"] > 12)
    assert run.lines("metrics")[11]["level"] == 3
    assert late[1] > 2 * max(late[0], late[2])


def test_levels_need_levels(scripted_run):
    with pytest.raises(stepwell.InputError, match="several levels"):
        scripted_run("builtin:arithmetic?size=9", method="levels")


@pytest.mark.parametrize("method", ["uniform", "levels"])
def test_a_generator_gives_fresh_problems_and_none_that_is_held_out(scripted_run, method):
    data = "gym:chain_sum?max_terms=2..3&max_digits=1"
    settings = {"method": method, "steps": 6, "prompts_per_step": 16, "group_size": 2}
    run = scripted_run(f"{data}&size=12", lambda _: "1", eval=f"{data}&size=80", **settings)
    held_out = {row["question"] for row in tiny.lines(min((run.folder / "evaluations").iterdir()))[1:]}
    assert len(set(run.picks)) > 30 and not held_out & set(run.picks)
