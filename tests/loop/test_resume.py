"""Stopping a run, in every way, and going on."""

import errno
import json
import os
import random
import signal
import time
from pathlib import Path

import faults
import pytest
import tiny
import tomli_w
import torch
from tiny import outcome

import stepwell
from stepwell.core import atomic
from stepwell.runs.checkpoints import load_checkpoint
from stepwell.runs.folder import RunFolder
from stepwell.runs.migrations import OLDEST_KEYS


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "goldilocks", "replay_size": 6, "rest_steps": 2},
        {"method": "goldilocks", "teacher": "lm", "teacher_every": 6, "teacher_lr": 0.01, "candidates": 3},
        {
            "method": "uniform",
            "data": "builtin:arithmetic?size=8",
            "kl": 0.1,
            "mini_batches": 2,
        },  # Stops at an epoch's end.
        {"method": "dapo", "lora_rank": 0, "kl": 0.1, "max_new_tokens": 1},
    ],
    ids=["goldilocks", "paper teacher", "uniform", "dapo"],
)
def test_resumed_run_equals_an_unbroken_one(quick, tmp_path, settings):
    quick |= settings | {"steps": 5, "eval": "builtin:arithmetic?size=5"}
    if settings["method"] == "goldilocks":
        quick["teacher_model"] = quick["model"]
    stepwell.train(**quick | {"out": tmp_path / "whole"})
    stepwell.train(**quick | {"steps": 2})
    stepwell.train(out=quick["out"], resume=True, steps=5)
    assert outcome(quick["out"]) == outcome(tmp_path / "whole")


def wait_for_steps(process, output, count):
    while sum(line.startswith("step") for line in output.read_text().splitlines()) < count:
        assert process.is_alive(), "The run ended early."
        time.sleep(0.005)


def test_signals_and_kills_lose_nothing(quick, tmp_path):
    quick |= {"steps": 40, "save_every": 3, "lr_schedule": "cosine", "warmup_steps": 2, "teacher_model": quick["model"]}
    stepwell.train(**quick | {"out": tmp_path / "whole"})
    (tmp_path / "settings.toml").write_text(tomli_w.dumps(quick | {"out": str(quick["out"])}))
    rng, output = random.Random(0), tmp_path / "output"
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        output.write_text("")
        process = faults.start(tmp_path)
        wait_for_steps(process, output, 3)
        with pytest.raises(stepwell.InputError, match="Another process"):
            stepwell.train(**quick, resume=True)
        time.sleep(rng.random() / 20)
        os.kill(process.pid, number)
        assert faults.finish(process) == (-number if number == signal.SIGKILL else 128 + number)
        if number != signal.SIGKILL:
            assert "--resume" in output.read_text()
            assert RunFolder(quick["out"]).result().name == "adapter"
            [checkpoint] = (quick["out"] / "checkpoints").glob("step-*")
            assert int(checkpoint.name[5:]) == len(tiny.lines(quick["out"] / "metrics.jsonl"))
    stepwell.train(out=quick["out"], resume=True)
    assert outcome(quick["out"]) == outcome(tmp_path / "whole")


def test_disk_filling_at_any_write_leaves_a_resumable_run(quick, tmp_path, monkeypatch, caplog):
    quick |= {"steps": 2, "save_every": 1, "method": "uniform"}
    syncs = []
    monkeypatch.setattr(os, "fsync", syncs.append)
    stepwell.train(**quick)
    expected = outcome(quick["out"])
    assert all(line["updates"] for line in expected["metrics"])
    for room in range(len(syncs)):
        remaining = iter(range(room))

        def sync_until_full(descriptor, remaining=remaining):
            if next(remaining, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        out = tmp_path / f"full-{room}"
        monkeypatch.setattr(os, "fsync", sync_until_full)
        if room < len(syncs) - 2:
            with pytest.raises(stepwell.StepwellError, match="No space left"):
                stepwell.train(**quick | {"out": out})
        else:  # The last two are the report's, and by then the run is whole.
            caplog.clear()
            stepwell.train(**quick | {"out": out})
            assert "No report was written" in caplog.text
        monkeypatch.setattr(os, "fsync", lambda _: None)  # Nothing here needs the disk itself.
        stepwell.train(**quick | {"out": out}, resume=True)
        assert outcome(out) == expected


def test_debris_of_a_kill_is_cleared(quick, tmp_path):
    stepwell.train(**quick | {"out": tmp_path / "whole"})
    stepwell.train(**quick | {"steps": 2})
    half_written = quick["out"] / "checkpoints" / f".step-00000003{atomic.PARTIAL}"
    half_written.mkdir()
    (half_written / "state.pt").write_bytes(b"PK")
    with (quick["out"] / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "sec')
    stepwell.train(**quick, resume=True)
    assert outcome(quick["out"]) == outcome(tmp_path / "whole")
    assert not half_written.exists()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_existing_run_is_never_changed_by_a_refused_or_repeated_command(quick, tmp_path):
    summary = stepwell.train(**quick)
    before = contents(quick["out"])
    other = tiny.write_lines(tmp_path / "other.jsonl", [{"question": "1?", "answer": 1}])
    for changes, message in [
        ({}, "already holds a run"),
        ({"resume": True, "lr": 0.5}, "--lr 0.01"),
        ({"resume": True, "steps": 1}, "already taken 3"),
        ({"resume": True, "steps": 9, "data": other}, "data has changed"),
    ]:
        with pytest.raises(stepwell.InputError, match=message):
            stepwell.train(**quick | changes)
    assert stepwell.train(**quick, resume=True) == summary
    assert contents(quick["out"]) == before


def test_a_folder_of_other_files_is_refused(quick):
    quick["out"].mkdir()
    (quick["out"] / "notes.txt").write_text("mine")
    with pytest.raises(stepwell.InputError, match="not empty"):
        stepwell.train(**quick)
    assert [path.name for path in quick["out"].iterdir()] == ["notes.txt"]


def test_damaged_or_newer_checkpoints_are_named(quick):
    stepwell.train(**quick)
    [state] = quick["out"].glob("checkpoints/*/state.pt")
    state.write_bytes(state.read_bytes()[:100])
    with pytest.raises(stepwell.InputError, match="damaged"):
        stepwell.train(out=quick["out"], resume=True, steps=4)
    state.with_name("record.json").write_text('{"format_version": 99}')
    with pytest.raises(stepwell.InputError, match="format version 99"):
        stepwell.train(out=quick["out"], resume=True, steps=4)


def test_a_run_resumes_from_another_directory(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_lines(Path("rows.jsonl"), [{"question": f"{n}?"} for n in range(9)])
    stepwell.train(**quick | {"data": "rows.jsonl", "out": "run"})
    monkeypatch.chdir(tmp_path / "run")
    assert stepwell.train(out=".", resume=True, steps=4)["cost"]["steps"] == 4


def test_the_global_random_state_plays_no_part(quick, tmp_path):
    quick["teacher_model"] = quick["model"]
    stepwell.train(**quick)
    torch.manual_seed(123)
    stepwell.train(config=quick["out"] / "config.toml", out=tmp_path / "again")
    stepwell.train(**quick | {"out": tmp_path / "other", "seed": 1})
    assert outcome(quick["out"]) == outcome(tmp_path / "again") != outcome(tmp_path / "other")


def coding(tier="basic", setup="x = 1", weight=1):
    case = {"type": "assert", "input": "assert f() > x", "label": tier}
    return [{"question": "Write f.", "tests": {"test_cases": [case], "context": setup}, "weight": weight}]


@pytest.mark.parametrize("change", [{"tier": "edge"}, {"setup": "x = 2"}, {"weight": 2}])
def test_a_change_to_anything_that_a_reward_reads_is_refused(quick, change):
    quick |= {"method": "uniform", "steps": 1} | ({} if "weight" in change else {"reward": None})
    stepwell.train(**quick | {"data": coding()})
    with pytest.raises(stepwell.InputError, match="data has changed"):
        stepwell.train(**quick | {"data": coding(**change), "steps": 2}, resume=True)
    assert stepwell.train(**quick | {"data": coding(), "steps": 2}, resume=True)["cost"]["steps"] == 2


def test_the_replay_buffer_is_saved_once(quick):
    stepwell.train(**quick, method="goldilocks", teacher_model=quick["model"])
    state = load_checkpoint(quick["out"] / "checkpoints").state["curriculum"]
    assert (len(state["replay"]), list(state["teacher"])) == (12, ["vectors"])


AS_RELEASED = {"validation": 0}
"""A release checked nothing on so few questions."""


def as_released(run):
    [path] = run.glob("checkpoints/*/record.json")
    path.write_text(
        json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key in OLDEST_KEYS})
    )


def test_a_released_run_resumes_though_its_file_now_shows_an_answer(quick):
    rows = [{"question": f"{n}?"} for n in range(9)]
    quick |= AS_RELEASED
    stepwell.train(**quick | {"data": rows})
    as_released(quick["out"])
    summary = stepwell.train(**quick | {"data": [row | {"output": 1} for row in rows], "steps": 4}, resume=True)
    assert summary["cost"]["steps"] == 4


def test_a_released_run_keeps_the_tasks_that_a_new_one_leaves_out(quick, tmp_path, monkeypatch):
    rows = [{"question": "1?", "answer": 1}, {"question": "Write f.", "test_list": ["x = 1"]}]
    quick |= {"data": rows, "reward": None, "method": "uniform", "steps": 1} | AS_RELEASED
    assert stepwell.train(**quick | {"out": tmp_path / "new"})["data"]["unscorable_train"] == 1
    with monkeypatch.context() as released:
        released.setattr("stepwell.rewards.reference.ReferenceReward.obstacle", lambda *_: None)
        stepwell.train(**quick)
    as_released(quick["out"])
    for steps in (2, 3):
        assert stepwell.train(**quick | {"steps": steps}, resume=True)["data"]["train"] == 2
