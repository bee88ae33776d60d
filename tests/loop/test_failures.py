"""Runs that fail, within this process. test_faults.py ends real ones."""

import signal
import sys
import time

import pytest
import tiny

import stepwell
from stepwell import StepwellError
from stepwell.engine.learner import Learner
from stepwell.methods.curricula.uniform import Uniform

JUDGED = [{"question": f"Why {n}?", "answer": "clouds grow heavy with rain"} for n in range(4)]


def saved_step(run):
    return max((int(path.name[5:]) for path in run.glob("checkpoints/step-*")), default=None)


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: sys.exit(0)], ids=["raises", "exits"])
@pytest.mark.parametrize("teacher", ["embedding", "lm"])
def test_a_failing_reward_is_named_and_costs_no_finished_step(quick, tmp_path, fail, teacher):
    def brittle(completions, trainer_state):
        return fail() if trainer_state.global_step == 2 else tiny.lowercase_share(completions)

    def mended(completions):
        return tiny.lowercase_share(completions)

    mended.__name__ = "brittle"
    quick |= {"teacher": teacher, "teacher_model": quick["model"]}
    stepwell.train(**quick | {"reward": mended, "out": tmp_path / "whole"})
    with pytest.raises(StepwellError, match="brittle failed"):
        stepwell.train(**quick | {"reward": brittle})
    assert (saved_step(quick["out"]), (quick["out"] / "adapter").is_dir()) == (2, True)
    stepwell.train(**quick | {"reward": mended}, resume=True)
    assert tiny.outcome(quick["out"]) == tiny.outcome(tmp_path / "whole")


def test_a_picker_that_exits_is_no_success(quick):
    class Leaves(stepwell.Curriculum):
        def propose(self, count):
            sys.exit(0)

    with pytest.raises(StepwellError, match=r"sys.exit at .*test_failures.py"):
        stepwell.train(**quick | {"method": Leaves()})


def test_a_signal_ends_a_picker_that_hangs(quick, monkeypatch):
    class Hangs(Uniform):
        def observe(self, groups):
            if self.state_dict()["drawn"] > 8:
                signal.raise_signal(signal.SIGTERM)
                time.sleep(600)

    monkeypatch.setattr("stepwell.loop.signals.GRACE_SECONDS", 0.1)
    with pytest.raises(stepwell.RunInterrupted, match=r"picker Hangs. Stopped after step 2"):
        stepwell.train(**quick | {"method": Hangs})
    assert saved_step(quick["out"]) == 2


def test_weights_from_within_an_update_are_never_saved(quick, monkeypatch):
    take = Learner._step

    def interrupted(self):
        norm = take(self)
        if self.version == 5:
            raise KeyboardInterrupt
        return norm

    monkeypatch.setattr(Learner, "_step", interrupted)
    with pytest.raises(stepwell.RunInterrupted):
        stepwell.train(**quick | {"mini_batches": 1, "steps": 9, "save_every": 3})
    assert saved_step(quick["out"]) == 3


def test_an_extended_run_keeps_its_result_but_not_its_report(quick, monkeypatch):
    stepwell.train(**quick)
    weights = (quick["out"] / "adapter/adapter_model.safetensors").read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Learner, "save", full)
    with pytest.raises(StepwellError, match="No space left"):
        stepwell.train(**quick | {"steps": 5}, resume=True)
    assert (quick["out"] / "adapter/adapter_model.safetensors").read_bytes() == weights
    assert not {"report.html", "summary.json"} & {path.name for path in quick["out"].iterdir()}


@pytest.mark.parametrize("steps", [2, 50])
def test_a_run_that_scores_nothing_fails_early_and_keeps_no_step(quick, steps):
    with pytest.raises(StepwellError, match=f"No response could be scored in {min(steps, 3)} steps"):
        stepwell.train(
            **quick | {"steps": steps, "save_every": 1, "reward": lambda completions: [None] * len(completions)}
        )
    assert not saved_step(quick["out"])
    assert not (quick["out"] / "summary.json").exists()


def test_a_judge_that_refuses_ends_a_run_or_an_evaluation_at_once(quick, endpoint, tutored_model):
    judged = {"judge": "judge", "judge_url": endpoint.url, "model": tutored_model, "data": JUDGED, "max_new_tokens": 3}
    endpoint.script = [401]
    with pytest.raises(StepwellError, match=r"Every request.*HTTP 401.*STEPWELL_JUDGE_KEY"):
        stepwell.evaluate(**judged)
    with pytest.raises(StepwellError, match="HTTP 401"):
        stepwell.train(**quick | judged | {"reward": None}, method="uniform")
    assert not tiny.lines(quick["out"] / "metrics.jsonl")
    endpoint.script = ["Yes"]
    assert stepwell.train(out=quick["out"], data=JUDGED, resume=True)["cost"]["steps"] == 3
