"""Runs whose folder, files or base model have moved or changed."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file

import stepwell
from stepwell import InputError
from stepwell.runs.migrations import OLDEST_KEYS

REWARD = "from tiny import lowercase_share as reward\n"


@pytest.fixture
def project(quick, tmp_path, monkeypatch, request):
    """A folder with a model, data, a reward and two steps of a run; and beside it the same run, unbroken."""
    folder = tmp_path / "project"
    shutil.copytree(quick["model"], folder / "model")
    (folder / "mine.py").write_text(REWARD)
    tiny.write_lines(folder / "rows.jsonl", [{"question": f"{n}?"} for n in range(9)])
    monkeypatch.chdir(folder)
    quick |= {"model": "model", "teacher_model": "model", "data": "rows.jsonl", "reward": "mine.py:reward"}
    quick |= getattr(request, "param", {})
    stepwell.train(**quick | {"out": tmp_path / "whole"})
    stepwell.train(**quick | {"out": "runs/first", "steps": 2})
    monkeypatch.chdir(tmp_path)
    return folder


def as_released(run):
    config = run / "config.toml"
    config.write_text("".join(line.partition("#")[0].rstrip() + "\n" for line in config.read_text().splitlines()))
    (run / "adapter/stepwell_base.json").unlink()
    [path] = run.glob("checkpoints/*/record.json")
    path.write_text(
        json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key in OLDEST_KEYS})
    )


def swap_weights(folder):
    model = tiny.model()
    with torch.no_grad():
        model.model.layers[1].mlp.up_proj.weight[3, 5] += 0.1
    model.save_pretrained(folder)


def goes_on(run, **flags):
    stepwell.train(out=run, resume=True, steps=3, **flags)
    return tiny.outcome(run) == tiny.outcome(Path("whole"))


# A release checked nothing on so few questions.
@pytest.mark.parametrize(("project", "released"), [({}, False), ({"validation": 0}, True)], indirect=["project"])
def test_a_moved_project_exports_resumes_and_evaluates(project, released):
    if released:
        as_released(project / "runs/first")
    run = project.rename("moved elsewhere") / "runs/first"
    assert load_file(stepwell.export(run, "merged") / "model.safetensors")
    assert goes_on(run)
    assert stepwell.evaluate(run, "builtin:arithmetic?size=2")["questions"] == 2


def test_a_copy_uses_its_own_files(project):
    run = shutil.copytree(project, Path("copy")) / "runs/first"
    swap_weights(project / "model")
    (project / "mine.py").write_text("raise SystemExit")
    stepwell.export(run, "merged")
    assert goes_on(run)


def test_a_project_moves_with_runs_that_are_linked_in(project, monkeypatch):
    shutil.rmtree(project / "runs")
    Path("scratch").mkdir()
    (project / "runs").symlink_to(Path("scratch").absolute())
    monkeypatch.chdir(project)
    stepwell.train(config="../whole/config.toml", out="runs/first", steps=2)
    monkeypatch.chdir(project.parent)
    assert goes_on(project.rename("moved") / "runs/first")


def test_a_run_that_moves_alone_finds_its_files_where_they_were(project):
    assert goes_on((project / "runs/first").rename("alone"))


def test_flags_say_where_files_went(project):
    run = project / "runs/first"
    for name in ("model", "mine.py"):
        (project / name).rename(f"other {name}")
    with pytest.raises(InputError, match=r"is gone.*--model"):
        stepwell.export(run, "merged")
    with pytest.raises(InputError, match="can't resume with"):
        goes_on(run, reward="other mine.py:another")
    stepwell.export(run, "merged", model="other model")
    assert goes_on(run, model="other model", teacher_model="other model", reward="other mine.py:reward")


def test_swapped_base_weights_are_refused_and_the_right_ones_can_be_named(project, quick, tiny_model):
    run = project / "runs/first"
    swap_weights(project / "model")
    attempts = [
        lambda: goes_on(run),
        lambda: stepwell.export(run, "merged"),
        lambda: stepwell.evaluate(run, "builtin:arithmetic"),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match=r"are not those of.*--model"):
            attempt()
    assert stepwell.train(out=run, resume=True, steps=3, model=tiny_model, dtype="bfloat16")["cost"]["steps"] == 3
