"""The settings of `stepwell train`, and which of them a method reads."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from pydantic import create_model

from stepwell.core import InputError, log
from stepwell.core.settings import MANY, Settings, flag, rules, validated
from stepwell.data.games import SEEDS
from stepwell.loop import Method, RunConfig
from stepwell.methods.algorithms.grpo import GRPO
from stepwell.methods.curricula.staged import StagedSettings
from stepwell.methods.curricula.ttc.settings import TtcSettings
from stepwell.methods.registry import COMMON, METHODS, MethodSettings

METHOD_SETTINGS: tuple[type[Settings], ...] = (
    *dict.fromkeys(part for method in (GRPO, *COMMON, *METHODS.values()) for part in method.settings),
    StagedSettings,
)
_PARTS: tuple[type[Settings], ...] = (
    MethodSettings,
    RunConfig,
    *(part for part in METHOD_SETTINGS if not issubclass(RunConfig, part)),
)
TrainConfig = cast(type[RunConfig], create_model("TrainConfig", __base__=_PARTS))
SINGLE_TURN_SETTINGS = ("overlap", "distill_from", "distill_url", "mending")
RULES = {name: rules(field) for name, field in TrainConfig.model_fields.items()}


def train_config(stated: Mapping[str, Any], derived: Mapping[str, Any] | None = None) -> RunConfig:
    config = validated(TrainConfig, stated).by_default(**derived or {})
    if config.environment and not (config.data or config.targets):
        config = config.without(["data"]).by_default(data=[SEEDS])
    return config.by_default(steps=MANY) if config.minutes else config


def idle_settings(method: Method) -> set[str]:
    return {name for part in METHOD_SETTINGS if part not in method.settings for name in part.model_fields}


def without_idle(config: RunConfig, method: Method, stated: Iterable[str] = ()) -> RunConfig:
    """Leaves out other methods' settings, with a warning for those that the user `stated`."""
    idle = idle_settings(method)
    for name in sorted(idle.intersection(stated)):
        log.warning("%s has no effect on --method %s.", flag(name), config.method)
    return config.shelved(idle)


def check_inputs(config: RunConfig, method: Method) -> None:
    needs = {"a corpus in --data": config.data} if method.needs_corpus else {}
    needs |= {"at least one question in --targets": config.targets} if method.needs_targets else {}
    votes_on_data = method.votes and not method.needs_corpus and config.data
    if not (votes_on_data or all(needs.values())):
        raise InputError(f"--method {config.method} needs {' and '.join(needs)}.")
    if config.minutes and config.part(TtcSettings).per_target:
        raise InputError("--per-target makes many runs, so --minutes can't fit it. Give --steps.")
    if config.minutes and StagedSettings in method.settings and not config.stated.keys() & {"steps", "switch_step"}:
        raise InputError("With --minutes, the number of steps is not known beforehand. Give --switch-step too.")
    if config.has_episodes and (name := next(filter(config.stated.get, SINGLE_TURN_SETTINGS), None)):
        raise InputError(f"{flag(name)} works on single replies, so it can't go with --tool or --environment.")
    if config.has_episodes and method.is_single_turn:
        raise InputError(f"--method {config.method} works on single replies. Leave out --tool and --environment.")
    if config.stated.get("mini_batches", 1) > config.prompts_per_step:
        raise InputError("--mini-batches can't exceed --prompts-per-step, since a mini-batch holds whole groups.")
