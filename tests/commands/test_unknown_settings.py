"""What an unknown setting is taken for."""

import pytest

import stepwell
from stepwell.core.settings import TRL_NAMES
from stepwell.methods.config import TrainConfig


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("max_completion_length", "max_new_tokens"),
        ("output_dir", "out"),
        ("train_dataset", "data"),
        ("epsilon_high", "clip_high"),
        ("report_to", "track"),
        ("temprature", "temperature"),
        *((name, None) for name in ("tools", "min_p", "logging_steps", "num_train_epochs", "loss_type", "vllm_mode")),
    ],
)
def test_a_hint_is_right_or_absent(tmp_path, name, meant):
    with pytest.raises(stepwell.InputError) as refusal:
        stepwell.train("model", "data", out=tmp_path / "run", **{name: 1})
    assert str(refusal.value) == f"Unknown setting {name!r}." + (f" Did you mean {meant!r}?" if meant else "")


def test_names_of_trl_lead_to_settings():
    assert set(TRL_NAMES.values()) <= TrainConfig.model_fields.keys()
