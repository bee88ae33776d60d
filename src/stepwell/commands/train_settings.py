"""The flags of `stepwell train`, and which of them a method reads."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from stepwell.core import InputError, log
from stepwell.core.given import Given, flat
from stepwell.core.settings import flag, rules
from stepwell.data.settings import DataSettings
from stepwell.engine import settings as engine
from stepwell.evaluation.settings import RunAskingSettings
from stepwell.grading.settings import RewardSettings
from stepwell.loop import Method
from stepwell.loop.settings import RateSettings, RunSettings, StepSettings
from stepwell.methods.registry import METHOD_SETTINGS, MethodSettings, completed, find_method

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
    name, reasons = completed(given, own)
    given = replace(given, values={**given.values, "method": name})
    for added, reason in reasons.items() if stated else ():
        log.info("Using %s, since %s.", added, reason)
    idle = idle_settings(method := find_method(name, own))
    for name in sorted(idle.intersection(stated)):
        log.warning("%s has no effect on --method %s.", flag(name), given["method"])
    used = {name: value for name, value in given.values.items() if name not in idle}
    rest = {name: value for name, value in given.values.items() if name in idle}
    return replace(given, values=used, idle=rest, defaults=method.defaults, traits=method.traits), method


def check_inputs(given: Given, method: Method) -> None:
    needs = {name: wanted for name, wanted in NEEDS.items() if f"needs {name}" in method.traits}
    if not all(given[name] for name in needs):
        raise InputError(f"--method {given['method']} needs {' and '.join(needs.values())}.")
    if given["targets"] and given["data"] and not method.source:
        log.warning("This method trains on --data alone. Use --method ttc to aim at --targets.")
    if given["mini_batches"] > given["prompts_per_step"]:
        raise InputError("--mini-batches can't exceed --prompts-per-step, since a mini-batch holds whole groups.")
