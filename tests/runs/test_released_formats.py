"""Run folders as earlier releases wrote them, less their result, which a resumed run writes again."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
import tiny
import torch
from safetensors.torch import load_file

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


# One project folder as facb3a0 left it, less the pages and most adapters. It has its own model, since a run knows its
# base by a digest. next-steps.json is what that release did in steps 4 and 5 when each run was resumed.
PROJECT = RELEASED / "facb3a0"
NEXT_STEPS = json.loads((PROJECT / "next-steps.json").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "project"))


def summary_of(run):
    return json.loads((PROJECT / run / "summary.json").read_text())


def held_out(run):
    return [line["question"] for line in tiny.lines(run / "evaluations" / "final.jsonl")[1:]]


@pytest.mark.parametrize("name", NEXT_STEPS)
def test_a_released_run_is_reported_and_compared(name, project):
    accuracy = summary_of(name)["after"]["accuracy"]
    assert f"{100 * accuracy:.1f}%" in Path(stepwell.report(name)).read_text(encoding="utf-8")
    [arm] = stepwell.compare([name])["arms"]
    assert arm["accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize("name", NEXT_STEPS)
def test_a_released_run_takes_the_steps_that_its_release_would(name, project):
    run, released, expected = Path(name), summary_of(name), NEXT_STEPS[name]
    summary = stepwell.train(out=run, resume=True, steps=5)
    assert summary["cost"]["steps"] == 5
    assert summary["before"].items() >= released["before"].items()
    # That release held out near copies of its training questions.
    assert summary["after"].get("held_out", True) == (name != "near-copies")
    assert summary["data"].items() >= released["data"].items()
    assert held_out(run) == held_out(PROJECT / name)
    groups = [[line["id"], sum(line["rewards"])] for line in tiny.lines(run / "rollouts.jsonl") if line["step"] > 3]
    assert groups == expected["groups"]
    metrics = tiny.lines(run / "metrics.jsonl")
    assert metrics[:3] == tiny.lines(PROJECT / name / "metrics.jsonl")
    # The gradient depends on the rehearsed replies, and the other figures on the teacher's and the hints' state.
    for line, figures in zip(metrics[3:], expected["metrics"], strict=True):
        assert {key: line[key] for key in figures} == pytest.approx(figures, rel=0.01)


def test_a_released_result_is_evaluated_asked_exported_and_trained_further(project):
    final = tiny.lines(Path("auto/evaluations/final.jsonl"))[1:]
    rows = [{"question": line["question"], "answer": line["answer"]} for line in final]
    accuracy = summary_of("auto")["after"]["accuracy"]
    assert stepwell.evaluate("auto", rows)["accuracy"] == pytest.approx(accuracy)
    answers = stepwell.answer("auto", rows, samples=1)
    assert [row["response"] for row in answers] == [line["responses"][0] for line in final]

    layer = "model.layers.0.mlp.up_proj"
    base, merged = (load_file(Path(f, "model.safetensors")) for f in ("model", stepwell.export("auto", "exported")))
    adapter = load_file("auto/adapter/adapter_model.safetensors")
    down, up = (adapter[f"base_model.model.{layer}.lora_{half}.weight"] for half in "AB")
    assert up.any()
    torch.testing.assert_close(merged[f"{layer}.weight"], base[f"{layer}.weight"].float() + 2 * up @ down)

    small = {"steps": 1, "prompts_per_step": 2, "group_size": 4, "max_new_tokens": 3, "instruction": ""}
    further = stepwell.train(model="auto", data="problems.csv", holdout=6, method="uniform", out="further", **small)
    assert held_out(Path("further")) == held_out(PROJECT / "auto")
    assert further["before"]["accuracy"] == pytest.approx(accuracy)


def test_a_released_study_opens_and_takes_another_arm(project):
    arms = ["sft", "then-uniform"]
    for source in ("study", "study/results.json"):
        assert [arm["name"] for arm in stepwell.compare([source])["arms"]] == arms
    assert Path(stepwell.report("study/then-uniform/seed-0")).exists()
    with Path("study.toml").open("a") as file:
        file.write('\n[arms.again]\nmethod = "uniform"\nafter = "sft"\n')
    assert [arm["name"] for arm in stepwell.study("study.toml", "study")["arms"]] == [*arms, "again"]
    for arm in arms:
        assert (
            Path("study", arm, "seed-0/metrics.jsonl").read_text()
            == (PROJECT / "study" / arm / "seed-0/metrics.jsonl").read_text()
        )
    old, new = (tiny.lines(Path("study", arm, "seed-0/rollouts.jsonl")) for arm in ("then-uniform", "again"))
    assert [line["id"] for line in new] == [line["id"] for line in old]
