"""Completes `--method auto` for a new run. The run's config keeps the result, so a resumed run never chooses again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepwell.commands.train_settings import with_method
from stepwell.core import Task, log
from stepwell.core.given import Given
from stepwell.loop import Method
from stepwell.methods import choices
from stepwell.methods.registry import find_part, part_names


def choices_by_data(given: Given, objects: Mapping[str, Any], data: Sequence[Task]) -> choices.Choices:
    if "self-tuning" not in given.traits:
        return {}
    return choices.by_data(
        given, [find_part(name, objects.get("method")) for name in part_names(given["method"])], data
    )


def adding(
    chosen: choices.Choices, given: Given, method: Method, objects: Mapping[str, Any], *, quiet: bool = False
) -> tuple[Given, Method]:
    if not chosen:
        return given, method
    for name, reason in () if quiet else chosen.items():
        log.info("Using %s, since %s.", name, reason)
    values = {**given.values, **given.idle, "method": "+".join([given["method"], *chosen])}
    fuller, method = with_method(values, objects.get("method"))
    return replace(fuller, loaded=given.loaded, inherited=given.inherited), method
