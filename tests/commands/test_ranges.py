"""Every numeric setting, found from the commands' own definitions."""

import math
from typing import get_args

import pytest

import stepwell
from stepwell.commands.answer import AnswerConfig
from stepwell.commands.evaluate import EvalConfig
from stepwell.commands.grade import GradeSettings
from stepwell.commands.select import SelectConfig
from stepwell.core.settings import flag
from stepwell.methods.config import TrainConfig
from stepwell.methods.tarot.tiering.settings import TiersConfig

COMMANDS = {"train": TrainConfig, "evaluate": EvalConfig, "select": SelectConfig, "tiers": TiersConfig}
COMMANDS |= {"grade": GradeSettings, "answer": AnswerConfig}


def holds_numbers(kind):
    return kind in (int, float) or any(map(holds_numbers, get_args(kind)))


def limits(field):
    names = ("ge", "gt", "le", "lt")
    return {name: getattr(item, name) for item in field.metadata for name in names if hasattr(item, name)}


@pytest.mark.parametrize("command", COMMANDS)
def test_absurd_numbers_are_refused_by_name(command, tmp_path):
    numeric = {name: field for name, field in COMMANDS[command].model_fields.items() if holds_numbers(field.annotation)}
    assert len(numeric) > 2
    needed = {"data": "data.jsonl"} | ({} if command == "grade" else {"model": "model", "out": tmp_path / "out"})
    for name, field in numeric.items():
        values = [-(10**30), 10**30, 1e308, math.inf, math.nan]
        if "tuple" in str(field.annotation):
            values = [[value] * 4 for value in values]
        else:
            assert {limit[0] for limit in limits(field)} == {"g", "l"}, name
            values += [edge + {"ge": -1, "le": 1}.get(limit, 0) for limit, edge in limits(field).items()]
        for value in values:
            with pytest.raises(stepwell.InputError, match=f"{flag(name)} can't be"):
                getattr(stepwell, command)(**needed, **{name: value})
    assert not list(tmp_path.iterdir())
