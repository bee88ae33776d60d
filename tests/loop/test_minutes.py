"""A time budget, on a clock that moves only while responses are sampled."""

import time
from types import SimpleNamespace

import pytest
import tiny

import stepwell
from stepwell.engine.learner import Learner
from stepwell.loop.starts import sharing_starts
from stepwell.rollouts.local import LocalModel


@pytest.fixture
def clock(monkeypatch):
    clock, rollouts = SimpleNamespace(now=0.0), LocalModel.rollouts

    def timed(self, tasks, count, *more, **named):
        clock.now += len(tasks) * count
        return rollouts(self, tasks, count, *more, **named)

    monkeypatch.setattr(LocalModel, "rollouts", timed)
    fake = SimpleNamespace(monotonic=lambda: clock.now, perf_counter=lambda: clock.now, time=time.time)
    for module in ("commands.train", "loop.plan", "loop.run", "loop.step", "loop.evaluations"):
        monkeypatch.setattr(f"stepwell.{module}.time", fake)
    return clock


def test_a_whole_run_fills_its_minutes_and_goes_on_with_more(quick, clock):
    del quick["steps"]
    quick |= {"data": "builtin:arithmetic?size=200", "holdout": 30, "lr_schedule": "linear"}
    first = stepwell.train(**quick, minutes=5)
    assert 250 < clock.now <= 300
    assert first["validation"]["questions"]
    assert tiny.lines(quick["out"] / "metrics.jsonl")[-1]["lr"] < quick["lr"] / 2
    assert stepwell.train(out=quick["out"], resume=True) == first
    second = stepwell.train(out=quick["out"], resume=True, minutes=7)
    assert 5 <= second["cost"]["steps"] - first["cost"]["steps"] <= 8


def test_a_run_that_only_imitates_fills_its_minutes_too(quick, clock, monkeypatch):
    update = Learner.update

    def timed(self, samples, *more):
        clock.now += len(samples)
        return update(self, samples, *more)

    monkeypatch.setattr(Learner, "update", timed)
    del quick["steps"], quick["reward"]
    stepwell.train(**quick | {"data": "builtin:arithmetic?size=200", "max_new_tokens": 24}, method="sft", minutes=5)
    assert 250 < clock.now <= 300


def test_in_a_study_the_first_run_has_as_much_time_as_the_others(quick, clock, tmp_path):
    del quick["steps"]
    quick |= {"data": "builtin:arithmetic?size=200", "holdout": 60, "minutes": 4, "validation": 0}
    with sharing_starts(tmp_path):
        first, second = (stepwell.train(**quick | {"out": tmp_path / name})["cost"]["steps"] for name in "ab")
    assert first == second > 1


def test_steps_still_limit_it_and_one_is_always_taken(quick, clock, tmp_path):
    assert stepwell.train(**quick, minutes=100)["cost"]["steps"] == 3
    assert stepwell.train(**quick | {"out": tmp_path / "short"}, minutes=0.01)["cost"]["steps"] == 1


def test_methods_that_must_know_their_steps_refuse_it(quick):
    del quick["steps"]
    quick |= {"targets": "builtin:arithmetic?size=2", "minutes": 1}
    with pytest.raises(stepwell.InputError, match="--switch-step"):
        stepwell.train(**quick, method="ttc+ttrl")
    with pytest.raises(stepwell.InputError, match="--per-target"):
        stepwell.train(**quick, method="ttc", per_target=True)
