from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import stepwell
from stepwell import InputError
from stepwell.evaluation import measure
from stepwell.evaluation.intervals import paired_change
from stepwell.evaluation.scores import pass_at
from stepwell.methods.fair_start.race import PROBED
from stepwell.reports.sentences import evaluation_text
from stepwell.rollouts.local import LocalModel

SUMS = [{"question": f"{n + 10}+20?", "answer": n % 4 + 1} for n in range(10)]


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.data())
def test_pass_at_k_is_the_mean_over_all_subsets(results, data):
    k = data.draw(st.integers(1, len(results)))
    assert pass_at(k, results) == pytest.approx(fmean(map(any, combinations(results, k))))


def test_several_data_sets_and_every_figure(tutored_model, tmp_path):
    data = [
        tiny.write_lines(tmp_path / "chance.jsonl", SUMS),
        tiny.write_lines(tmp_path / "hopeless.jsonl", [{"question": f"{n}+1?", "answer": 777} for n in range(5)]),
    ]
    result = stepwell.evaluate(tutored_model, data, samples=6, max_new_tokens=3, out=tmp_path / "results.jsonl")
    chance, hopeless = result["datasets"].values()
    assert list(result["datasets"]) == ["chance.jsonl", "hopeless.jsonl"]
    assert (hopeless["accuracy"], result["accuracy"]) == (0, pytest.approx(chance["accuracy"] * 10 / 15))
    passes = [figure["accuracy"] for figure in chance["pass_at"].values()]
    assert (list(chance["pass_at"]), passes) == (["1", "2", "4", "6"], sorted(set(passes)))
    assert passes[0] == pytest.approx(chance["accuracy"])
    assert chance["greedy"]["accuracy"] == stepwell.evaluate(tutored_model, data[0], max_new_tokens=3)["accuracy"]
    for row in tiny.lines(tmp_path / "results.jsonl")[1:]:
        assert row["correct"] == [text == row["answer"] for text in row["responses"]]
    assert "  pass@4: 0.0%" in evaluation_text(result)


def test_the_protocol_of_a_math_evaluation_is_the_released_one(tutored_model, tmp_path):
    stepwell.evaluate(tutored_model, SUMS[:1], max_new_tokens=3, out=tmp_path / "new.jsonl")
    released = Path(__file__).parents[1] / "released/format-1-ttcs/evaluations/final.jsonl"
    protocol = tiny.lines(tmp_path / "new.jsonl")[0]["protocol"]
    assert protocol == tiny.lines(released)[0]["protocol"] | {"digests": protocol["digests"]}


def test_an_evaluation_resumes_and_keeps_to_its_own_file(tutored_model, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "BATCH_RESPONSES", 8)
    settings = {"samples": 2, "max_new_tokens": 3, "out": tmp_path / "results.jsonl"}
    whole, text = stepwell.evaluate(tutored_model, SUMS, **settings), settings["out"].read_text()
    settings["out"].write_text("".join(text.splitlines(keepends=True)[:7])[:-20])
    asked, rollouts = set(), LocalModel.rollouts
    monkeypatch.setattr(
        LocalModel,
        "rollouts",
        lambda self, tasks, *rest, **named: asked.update(t.id for t in tasks) or rollouts(self, tasks, *rest, **named),
    )
    assert stepwell.evaluate(tutored_model, SUMS, **settings) == whole
    assert len(asked) == 6
    for data, change in [(SUMS, {"samples": 3}), (SUMS, {"seed": 1}), (SUMS[::-1], {})]:
        with pytest.raises(InputError, match="another model, data or settings"):
            stepwell.evaluate(tutored_model, data, **settings | change)
    assert settings["out"].read_text() == text


@pytest.mark.parametrize("content", ["", "notes", '{"question": "mine"}\n', "[1]\n", "\x00\n"])
def test_another_file_is_never_overwritten(tutored_model, tmp_path, content):
    (tmp_path / "mine").write_text(content)
    with pytest.raises(InputError, match="mine"):
        stepwell.evaluate(tutored_model, SUMS, out=tmp_path / "mine")
    assert (tmp_path / "mine").read_text() == content


def test_evaluating_and_tracking_during_training_change_nothing(quick, tmp_path):
    quick |= {"steps": 5, "holdout": 6, "eval_samples": 2}
    stepwell.train(**quick | {"out": tmp_path / "plain"})
    for steps in (2, 5):
        stepwell.train(**quick | {"steps": steps}, eval_every=2, track="tensorboard", resume=True)
    assert tiny.outcome(quick["out"]) == tiny.outcome(tmp_path / "plain")
    heads = [tiny.lines(path)[0] for path in sorted((quick["out"] / "evaluations").iterdir())]
    checked = sum(len(check["scores"]) for check in tiny.lines(quick["out"] / "validation.jsonl"))
    costs = [(head["cost"]["steps"], head["cost"]["rollouts"]) for head in heads]
    assert costs == [(0, 0), (2, PROBED + 32), (4, PROBED + 64), (5, PROBED + 80 + checked)]
    tracked = EventAccumulator(str(quick["out"] / "tensorboard")).Reload()
    rewards = [line["reward"] for line in tiny.lines(quick["out"] / "metrics.jsonl")]
    assert [event.value for event in tracked.Scalars("reward")] == pytest.approx(rewards)
    assert {event.step for event in tracked.Scalars("eval/accuracy")} == {0, 2, 4, 5}


@pytest.mark.parametrize("spread", [0, 0.3])
def test_more_samples_narrow_the_paired_interval_and_it_still_covers(spread):
    rng, widths = np.random.default_rng(0), []
    for samples in (1, 16, 256):
        intervals = []
        for _ in range(300):
            before = rng.uniform(0.35, 0.6, 30)
            after = before + 0.05 + rng.uniform(-spread, spread, 30)
            shares = ((rng.binomial(samples, side) / samples).tolist() for side in (before, after))
            intervals.append(paired_change(*shares, samples)["interval"])
        assert fmean(low <= 0.05 <= high for low, high in intervals) > 0.92
        widths.append(fmean(high - low for low, high in intervals))
    assert widths == sorted(widths, reverse=True)
    assert spread or widths[-1] < 0.04
