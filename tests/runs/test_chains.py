"""Runs that start from other runs, which are then extended, moved or deleted."""

import json
import os
import shutil
from functools import partial

import pytest
import tiny
import torch
from safetensors.torch import load_file

import stepwell
from stepwell import InputError

FULL, ADAPTER = 0, 4


@pytest.fixture
def train(quick, tmp_path):
    def train(out, model, rank, **more):
        settings = {"method": "uniform", "steps": 1, "lora_rank": rank, "kl": 0.5, "model": model, "out": out}
        stepwell.train(**quick | settings | more)
        return out

    return train


def extend(run, steps=2, **flags):
    stepwell.train(out=run, resume=True, steps=steps, **flags)


def exported(run, out, **options):
    return load_file(stepwell.export(run, out, **options) / "model.safetensors")


@pytest.mark.parametrize("ranks", [(FULL, ADAPTER, ADAPTER), (ADAPTER, FULL, FULL), (FULL, ADAPTER, FULL)], ids=str)
def test_the_last_of_three_runs_outlives_changes_to_the_others(train, tiny_model, tmp_path, ranks):
    train = partial(train, validation=0)  # So that each result is its run's last checkpoint.
    project = tmp_path / "project"
    first = train(project / "first", tiny_model, ranks[0])
    second = train(project / "second", first, ranks[1])
    third = train(project / "third", second, ranks[2])
    whole = train(tmp_path / "whole", second, ranks[2], steps=2)
    before = exported(third, tmp_path / "before")

    extend(first)
    extend(second)
    third = project.rename(tmp_path / "moved") / "third"
    torch.testing.assert_close(exported(third, tmp_path / "after"), before, rtol=0, atol=0)
    torch.testing.assert_close(exported(third, tmp_path / "last", checkpoint="last"), before, rtol=0, atol=0)
    assert not [file for file in (tmp_path / "after").iterdir() if os.fsencode(tmp_path) in file.read_bytes()]
    extend(third, model=third.parent / "second")
    assert tiny.lines(third / "rollouts.jsonl") == tiny.lines(whole / "rollouts.jsonl")

    for name in ("first", "second"):
        shutil.rmtree(third.parent / name)
    torch.testing.assert_close(exported(third, tmp_path / "a"), exported(whole, tmp_path / "b"), rtol=0, atol=0)
    assert stepwell.answer(third, question="1?", samples=1)[0]["response"] is not None
    assert stepwell.evaluate(third, "builtin:arithmetic?size=2")["questions"] == 2


@pytest.mark.parametrize("links", [True, False])
def test_a_result_that_is_named_by_its_folder_is_kept_too(train, tiny_model, tmp_path, monkeypatch, links):
    def refuse(*_):
        raise OSError("Invalid cross-device link")

    first = train(tmp_path / "first", tiny_model, FULL)
    if not links:
        monkeypatch.setattr(os, "link", refuse)
    second = train(tmp_path / "second", first / "model", ADAPTER)
    assert (second / "start/model/model.safetensors").samefile(first / "model/model.safetensors") == links
    extend(first)
    assert exported(second, tmp_path / "export")
    config = json.loads((second / "adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(second / "start/model")
    with pytest.raises(InputError, match="are not those of"):
        extend(second, model=tiny_model)


def test_weights_that_a_resumed_run_refuses_are_not_kept(train, tiny_model, tmp_path):
    first = train(tmp_path / "first", tiny_model, FULL)
    second = train(tmp_path / "second", first, ADAPTER)
    original = (second / "start").rename(tmp_path / "original")
    extend(first)
    with pytest.raises(InputError, match="are not those of"):
        extend(second)
    assert not [path for path in second.iterdir() if path.name.endswith(("start", ".partial"))]
    extend(second, model=original / "model")
    assert len(tiny.lines(second / "metrics.jsonl")) == 2
