"""Run folders as earlier releases wrote them, less their result, which a resumed run writes again."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
import tiny

import stepwell
from stepwell.runs.checkpoints import load_checkpoint

RELEASED = Path(__file__).parents[1] / "released"


def test_a_released_run_goes_on(tiny_model, tmp_path, monkeypatch):
    folder = RELEASED / "format-1"
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "model")
    run = Path(shutil.copytree(folder, "run"))
    before = stepwell.train(out=run, resume=True, reward=tiny.lowercase_share)
    after = stepwell.train(out=run, resume=True, reward=tiny.lowercase_share, steps=3)
    assert (before["cost"]["rollouts"], after["cost"]["rollouts"], after["before"]) == (16, 24, before["before"])
    assert tiny.lines(run / "metrics.jsonl")[:2] == tiny.lines(folder / "metrics.jsonl")
    state = load_checkpoint(run / "checkpoints").state
    assert (state["learner"]["optimizer"]["state"][0]["step"], state["curriculum"]["step"]) == (3, 3)


@pytest.mark.parametrize(("method", "log"), [("ttcs", "variants.jsonl"), ("tarot", "rollouts.jsonl")])
def test_released_methods_and_evaluations_go_on(method, log, tutored_model, tmp_path, monkeypatch):
    folder = RELEASED / f"format-1-{method}"
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tutored_model, "model")
    shutil.copy(folder / "problems.jsonl", tmp_path)
    run = Path(shutil.copytree(folder, "run"))
    released = json.loads((folder / "summary.json").read_text())
    assert f"{100 * released['after']['accuracy']:.1f}%" in Path(stepwell.report(run)).read_text(encoding="utf-8")
    summary = stepwell.train(out=run, resume=True, steps=3)
    assert (summary["cost"]["steps"], summary["before"]) == (3, released["before"])
    assert summary.get("probe") == released.get("probe")
    old, new = ([line["question"] for line in tiny.lines(path / log)] for path in (folder, run))
    assert new[: len(old)] == old
    assert len(new) > len(old)
    if method == "ttcs":
        began, now = (tomllib.loads((path / "config.toml").read_text()) for path in (folder, run))
        assert now["check_working"] is False
        assert all(now[name] == began[name] for name in ("frontier", "solver_steps", "pool_size", "synthesizer_steps"))
