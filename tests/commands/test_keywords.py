"""`train` from Python: its keywords, TRL's names for them, and its result in a notebook."""

import inspect
import json
import logging
import tomllib
from types import SimpleNamespace

import pytest
import tiny

import stepwell
from stepwell.commands.keywords import TrainKeywords
from stepwell.core.trl_names import SAME, SIMILAR
from stepwell.methods.config import TrainConfig


def test_names_of_trl_train_as_ours_do_and_the_verdict_shows(quick, tmp_path, caplog):
    caplog.set_level(logging.INFO, "stepwell")
    summary = stepwell.train(
        quick["model"],
        train_dataset=[{"question": f"{n}+1?"} for n in range(8)],
        eval_dataset=[{"question": "Why?"}],
        reward_funcs=tiny.lowercase_share,
        output_dir=tmp_path / "run",
        max_steps=1,
        num_generations=2,
        max_completion_length=3,
        beta=0.5,
        max_tool_calling_iterations=2,
        method="uniform",
    )
    saved = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert [saved[name] for name in ("steps", "group_size", "max_new_tokens", "kl", "max_turns")] == [1, 2, 3, 0.5, 3]
    assert summary == json.loads((tmp_path / "run/summary.json").read_text())
    assert "Accuracy after:" in caplog.messages[-1]
    shown = []
    summary._repr_pretty_(SimpleNamespace(text=shown.append), cycle=False)
    assert shown[0].startswith("Change: +0.0 points")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"use_vllm": True}, "Unknown setting 'use_vllm'. Did you mean 'sampler'? Its value for that is vllm."),
        ({"temprature": 1}, "Unknown setting 'temprature'. Did you mean 'temperature'?"),
        *(({name: 1}, f"Unknown setting {name!r}.") for name in ("min_p", "logging_steps", "loss_type", "vllm_mode")),
        ({"max_steps": 1, "steps": 2}, "max_steps is TRL's name for steps. Give only one of them."),
    ],
)
def test_a_hint_is_right_or_absent(tmp_path, keywords, message):
    with pytest.raises(stepwell.InputError) as refusal:
        stepwell.train("model", "data", out=tmp_path / "run", **keywords)
    assert str(refusal.value) == message


def test_epsilon_never_passes_unremarked(tmp_path, caplog):
    with pytest.raises(stepwell.InputError, match="TRL's epsilon is clip_low"):
        stepwell.train("model", "data", output_dir=tmp_path / "run", epsilon=0.2)
    with pytest.raises(stepwell.InputError, match="No such file"):
        stepwell.train("model", "data", out=tmp_path / "run", epsilon=0.2)
    assert "TRL's epsilon is clip_low" in caplog.text


def test_names_of_trl_lead_to_settings():
    assert {*SAME.values(), *(own for own, _ in SIMILAR.values())} <= TrainConfig.model_fields.keys()
    assert not (SAME.keys() | SIMILAR.keys()) & TrainConfig.model_fields.keys()


def test_editors_and_notebooks_know_every_setting():
    assert TrainConfig.model_fields.keys() <= inspect.signature(stepwell.train).parameters.keys()
    assert TrainConfig.model_fields.keys() - TrainKeywords.__annotations__.keys() == {"model", "data"}
    assert TrainKeywords.__annotations__["max_steps"] == TrainKeywords.__annotations__["steps"] == int | None
