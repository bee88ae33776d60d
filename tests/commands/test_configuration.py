"""What the user gave, what was derived, and which of it a new or resumed run takes."""

import shutil
import tomllib
from pathlib import Path

import pytest
import tiny

import stepwell
from stepwell.methods.config import TrainConfig
from stepwell.rollouts import engines

RELEASED = Path(__file__).parents[1] / "released"
RELEASED_RUNS = sorted(file.parent for file in RELEASED.rglob("config.toml"))


def config(run):
    return tomllib.loads((run / "config.toml").read_text())


@pytest.fixture
def derived(quick):
    return quick | {"lr": None, "device": None, "method": "uniform", "steps": 1}


def test_a_saved_config_derives_its_defaults_afresh_unless_they_were_edited(derived, tmp_path):
    stepwell.train(**derived)
    file = derived["out"] / "config.toml"
    assert (config(derived["out"])["lr"], config(derived["out"])["group_size"]) == (3e-4, 4)
    stepwell.train(config=file, lora_rank=0, out=tmp_path / "full")
    assert (config(tmp_path / "full")["lr"], config(tmp_path / "full")["group_size"]) == (1e-5, 4)
    file.write_text(file.read_text().replace("\nlr = 0.0003", "\nlr = 0.002"))
    stepwell.train(config=file, lora_rank=0, out=tmp_path / "edited")
    assert tiny.lines(tmp_path / "edited/metrics.jsonl")[0]["lr"] == 0.002


def test_a_chosen_value_stays_even_if_it_is_the_default(derived, tmp_path):
    stepwell.train(**derived | {"lr": 3e-4})
    stepwell.train(config=derived["out"] / "config.toml", lora_rank=0, out=tmp_path / "full")
    assert config(tmp_path / "full")["lr"] == 3e-4


def test_a_released_config_derives_what_its_model_led_to(tutored_model, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASED / "format-1-ttcs/problems.jsonl", tmp_path)
    stepwell.train(tutored_model, config=RELEASED / "format-1-ttcs/config.toml", lora_rank=0, steps=1)
    assert (config(tmp_path / "run")["synthesizer_lr"], config(tmp_path / "run")["lr"]) == (1e-5, 1e-3)
    assert "no effect" not in caplog.text


@pytest.mark.parametrize("device", [None, "cpu"])
def test_the_device_is_chosen_again_unless_the_user_named_it(derived, tmp_path, monkeypatch, device):
    asked, choose = [], engines.choose_hardware
    monkeypatch.setattr(
        engines, "choose_hardware", lambda name, dtype: asked.append((name or None, dtype)) or choose("cpu")
    )
    stepwell.train(**derived | {"device": device})
    stepwell.train(config=derived["out"] / "config.toml", out=tmp_path / "again")
    stepwell.train(out=derived["out"], resume=True, steps=2)
    assert asked == [(device, None), (device, None), (device, "float32")]


def test_a_resumed_run_keeps_what_it_derived(derived):
    retrieval = {"method": "ttc", "targets": [{"question": "5+5?"}], "embedder": "policy"}
    for steps in (1, 2, 3):
        stepwell.train(**derived | retrieval | {"steps": steps}, resume=True)
    assert "curriculum_size = 4  # derived" in (derived["out"] / "config.toml").read_text()


def test_other_methods_flags_earn_a_warning_and_change_nothing(derived, tmp_path, caplog):
    stepwell.train(**derived | {"out": tmp_path / "plain"})
    stepwell.train(config=tmp_path / "plain/config.toml", out=tmp_path / "again")
    assert "no effect" not in caplog.text
    idle = {"probe_tasks": 3, "tier_policy": "average", "candidates": 16, "per_target": True, "switch_step": 1}
    stepwell.train(**derived, **idle, min_votes=99)
    for name in idle:
        assert f"--{name.replace('_', '-')} has no effect on --method uniform" in caplog.text
    assert tiny.outcome(derived["out"]) == tiny.outcome(tmp_path / "plain")
    stepwell.train(out=derived["out"], resume=True, steps=2)
    assert config(derived["out"]).items() >= (idle | {"min_votes": 99}).items()


@pytest.mark.parametrize("folder", RELEASED_RUNS, ids=lambda path: str(path.relative_to(RELEASED)))
def test_every_released_key_is_still_a_setting(folder):
    assert config(folder).keys() - TrainConfig.model_fields.keys() == {"format_version"}
