"""A run's accuracy and verdict under the user's own rewards."""

import re
from statistics import fmean

import pytest
import tiny

import stepwell
from stepwell.reports.sentences import training_text
from stepwell.reports.tables import tables, verdicts
from stepwell.runs.checkpoints import load_checkpoint

HOPELESS = [{"question": f"{n + 10}+20?", "answer": 77} for n in range(20)]


def formatted(completions, **_):
    return [0.5] * len(completions)


def four(completions, **_):
    return [0.5 * (text == "4") for text in completions]


def tips(run):
    """What the report's charts say of each point."""
    return re.findall("<title>(.*?)</title>", (run / "report.html").read_text(encoding="utf-8"))


@pytest.fixture
def recipe(quick, tutored_model):
    own = {"model": tutored_model, "data": HOPELESS, "holdout": 12, "max_new_tokens": 3, "lr": 0.003, "steps": 8}
    return quick | own | {"reward": [formatted, four], "group_size": 8}


def test_a_learnt_format_is_not_called_accuracy(recipe):
    summary = stepwell.train(**recipe, teacher_model=recipe["model"])
    assert (summary["after"]["reward"], summary["after"]["accuracy"], summary["change"]["accuracy"]) == (1, 0, 0)
    assert summary["reward_change"]["interval"][0] > 0
    assert "The model improved" not in training_text(summary)
    for line in tiny.lines(recipe["out"] / "metrics.jsonl"):
        assert line["reward"] == pytest.approx(line["reward/formatted"] + line["reward/four"])
    assert {entry[1] for entry in load_checkpoint(recipe["out"] / "checkpoints").state["curriculum"]["replay"]} == {0}
    assert [tip.split(": ")[1] for tip in tips(recipe["out"]) if tip.startswith("formatted,")] == ["0.5"] * 8


def test_without_answers_the_mean_reward_goes_by_its_own_name(recipe, tmp_path):
    recipe |= {"data": [row | {"answer": None} for row in HOPELESS]}
    summary = stepwell.train(**recipe)
    assert (summary["before"]["accuracy"], summary["after"]["accuracy"], summary["change"]) == (None, None, None)
    assert "Mean reward after:  1.000" in training_text(summary)
    assert "<h1>The mean reward rose. Accuracy was not measured." in (recipe["out"] / "report.html").read_text("utf-8")
    stepwell.train(**recipe | {"out": tmp_path / "still", "lr": 0, "steps": 1})
    comparison = stepwell.compare([tmp_path / "still", recipe["out"]])
    assert (comparison["measure"], comparison["arms"][1]["difference"]["verdict"]) == ("reward", "better")
    assert "in mean reward" in verdicts(comparison)[0]
    assert "1.000 (1.000 to 1.000)" in tables(comparison)[0].text()


def test_a_named_measure_says_what_is_right(recipe):
    summary = stepwell.train(**recipe, measure=four)
    assert summary["after"]["accuracy"] == 1 > summary["before"]["accuracy"]
    assert "The model improved" in training_text(summary)


def test_a_reward_that_only_looked_binary_is_no_measure_of_either_evaluation(recipe):
    def late_halves(completions, trainer_state):
        return [0.5 if trainer_state.max_steps else 1] * len(completions)

    summary = stepwell.train(**recipe | {"reward": late_halves, "steps": 1})
    assert (summary["before"]["reward"], summary["before"]["accuracy"], summary["change"]["accuracy"]) == (1, 0, 0)


def test_an_evaluation_marked_by_its_total_is_marked_again_on_resuming(recipe):
    recipe |= {"reward": [formatted, formatted], "steps": 1}
    stepwell.train(**recipe)
    assert {tip.split(",")[0] for tip in tips(recipe["out"]) if tip.startswith("too ")} == {"too hard"}
    head, *rows = tiny.lines(first := recipe["out"] / "evaluations/00000000.jsonl")
    tiny.write_lines(
        first, [head, *({k: v for k, v in row.items() if k != "presumed"} | {"correct": [True]} for row in rows)]
    )
    summary = stepwell.train(**recipe | {"steps": 2}, resume=True)
    assert summary["before"]["accuracy"] == fmean(row["correct"][0] for row in tiny.lines(first)[1:]) == 0
