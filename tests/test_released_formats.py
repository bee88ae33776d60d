"""Run folders as earlier releases wrote them, less their result, which a resumed run writes again."""

import shutil
from pathlib import Path

import pytest
import tiny

import stepwell
from stepwell.runs.checkpoints import load_checkpoint

FOLDERS = sorted((Path(__file__).parent / "released").iterdir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_run_goes_on(folder, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "model")
    run = Path(shutil.copytree(folder, "run"))
    before = stepwell.train(out=run, resume=True, reward=tiny.lowercase_share)
    after = stepwell.train(out=run, resume=True, reward=tiny.lowercase_share, steps=3)
    assert (before["cost"]["rollouts"], after["cost"]["rollouts"], after["before"]) == (16, 24, before["before"])
    assert tiny.lines(run / "metrics.jsonl")[:2] == tiny.lines(folder / "metrics.jsonl")
    state = load_checkpoint(run / "checkpoints").state
    assert (state["learner"]["optimizer"]["state"][0]["step"], state["curriculum"]["step"]) == (3, 3)
