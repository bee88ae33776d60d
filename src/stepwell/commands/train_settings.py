"""The flags of `stepwell train`, and which of them a method reads."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from stepwell.core import InputError, log
from stepwell.core.given import Given, flat
from stepwell.core.settings import MANY, flag, rules
from stepwell.data.settings import DataSettings
from stepwell.engine import settings as engine
from stepwell.evaluation.settings import RunAskingSettings
from stepwell.grading.settings import RewardSettings
from stepwell.loop import Method
from stepwell.loop.settings import RateSettings, RunSettings, StepSettings
from stepwell.methods.registry import METHOD_SETTINGS, MethodSettings, find_method
from stepwell.methods.staged import StagedSettings

FLAGS = flat(
    *(engine.LoadingSettings, engine.HardwareSettings, engine.BackendSettings, MethodSettings, RunSettings),
    *(StepSettings, RunAskingSettings, engine.PromptSettings, RateSettings, engine.AdapterSettings),
    *(engine.UpdateSettings, *METHOD_SETTINGS, engine.ServingSettings, RewardSettings, DataSettings),
)
RULES = {name: rules(own) for name, own in FLAGS.model_fields.items()}
NEEDS = {"data": "a corpus in --data", "targets": "at least one question in --targets"}


def idle_settings(method: Method) -> set[str]:
    return {name for part in METHOD_SETTINGS if part not in method.settings for name in part.model_fields}


def with_method(values: Mapping[str, Any], own: Any = None, stated: Iterable[str] = ()) -> tuple[Given, Method]:
    """Other methods' settings are left out, with a warning for those that the user `stated`."""
    given = Given.of(FLAGS, values)
    idle = idle_settings(method := find_method(given["method"], own))
    used = {name: value for name, value in given.values.items() if name not in idle}
    rest = {name: value for name, value in given.values.items() if name in idle}
    defaults = {**method.defaults, **({"steps": lambda _: MANY} if given["minutes"] else {})}
    warn_of_idle(given := replace(given, values=used, idle=rest, defaults=defaults, traits=method.traits), stated)
    return given, method


def warn_of_idle(given: Given, stated: Iterable[str]) -> None:
    for name in sorted(given.idle.keys() & stated):
        log.warning("%s has no effect on --method %s.", flag(name), given["method"])


def check_inputs(given: Given, method: Method) -> None:
    needs = {name: wanted for name, wanted in NEEDS.items() if f"needs {name}" in method.traits}
    voted_on = given["data"] if "asks targets" in method.traits and "data" not in needs else []
    if not (voted_on or all(given[name] for name in needs)):
        raise InputError(f"--method {given['method']} needs {' and '.join(needs.values())}.")
    if given["targets"] and given["data"] and not method.source:
        log.warning("This method trains on --data alone. Use --method ttc to aim at --targets.")
    if given["minutes"] and given["per_target"]:
        raise InputError("--per-target makes many runs, so --minutes can't fit it. Give --steps.")
    if given["minutes"] and StagedSettings in method.settings and not given.values.keys() & {"steps", "switch_step"}:
        raise InputError("With --minutes, the number of steps is not known beforehand. Give --switch-step too.")
    if given["mini_batches"] > given["prompts_per_step"]:
        raise InputError("--mini-batches can't exceed --prompts-per-step, since a mini-batch holds whole groups.")
