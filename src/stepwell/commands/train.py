"""`stepwell.train` and `stepwell train`."""

import logging
import os
from collections.abc import Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from stepwell.commands.configuration import requested_values, run_settings
from stepwell.commands.objects import separate
from stepwell.core.curriculum import Curriculum, Picker
from stepwell.core.errors import InputError, StepwellError
from stepwell.core.terminal import show_messages
from stepwell.engine.ranks.launch import launched_rank
from stepwell.grading.choosing import build_reward
from stepwell.loop.problems import Problems, load_problems
from stepwell.loop.signals import deferred_signals
from stepwell.loop.tracking import check_trackers
from stepwell.methods.combining import Method, find_method
from stepwell.methods.ttc.per_target import train_per_target
from stepwell.reports.pages import report
from stepwell.runs.folder import RunFolder
from stepwell.settings.commands import TrainSettings

if TYPE_CHECKING:
    from stepwell.engine.engines import Engines

log = logging.getLogger(__name__)

NEEDS = {"data": "a corpus in --data", "targets": "at least one question in --targets"}


def train(
    model: Any = None,
    data: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Trains a model, and returns what it writes to summary.json.

    The keywords are the flags of `stepwell train`. Some also take objects:

    - `model`, `tokenizer`: loaded ones. The model is trained in place.
    - `data`, `eval`, `targets`: lists of rows or of `Task`, or a `datasets.Dataset`.
    - `reward`: one or more functions with TRL's signature, or a `Reward`.
    - `method`: a `Curriculum`, or a function that makes one from the training tasks.
    """
    show_messages()
    values, objects = separate({"model": model, "data": data, **settings})
    requested = requested_values(values, config)
    if launched_rank() is None:
        return _train(requested, objects, resume, None)

    from stepwell.engine.engines import Engines
    from stepwell.engine.ranks.world import World

    world = World()
    # A launcher signals every rank. Only the first decides when to stop, so that the step is saved.
    with nullcontext() if world.leads else deferred_signals(quiet=True):
        return world.lead(partial(_train, requested, objects, resume, Engines(objects, world)))


def _train(
    requested: dict[str, Any], objects: Mapping[str, Any], resume: bool, engines: "Engines | None"
) -> dict[str, Any]:
    folder = RunFolder(requested["out"])
    with folder.claimed(resume=resume):
        chosen = run_settings(requested, objects, folder)
        if summary := folder.finished(chosen.steps, guarded=chosen.guard == "stop"):
            stopped = summary.get("guard", {}).get("stopped")
            log.info(
                "This run is already finished. Give it %s to go on.", "--guard warn" if stopped else "more --steps"
            )
            return summary
        method = _own_method(objects["method"]) if "method" in objects else find_method(chosen.method)
        _check_inputs(chosen, objects, method)
        with closing(build_reward(chosen, objects.get("reward"))) as reward:
            problems = load_problems(chosen, objects, reward)
            if "data" in method.needs:
                problems = problems.cleaned(chosen)

            def execute(place: RunFolder, tasks: Problems) -> dict[str, Any]:
                # Imported late, so that bad input is refused before torch loads.
                from stepwell.commands.assembly import assemble
                from stepwell.engine.engines import Engines

                own = chosen.model_copy(update={"out": str(place.path), "per_target": False})
                with closing(engines or Engines(objects, None)) as in_use:
                    return assemble(own, in_use, place, method, reward, tasks).execute()

            if chosen.per_target:
                summary = train_per_target(chosen, folder, problems, execute)
            else:
                summary = execute(folder, problems)
        try:
            log.info("The report is in %s.", report(folder.path))
        except StepwellError as error:  # The run itself is whole.
            log.warning("No report was written: %s", error)
        return summary


def _check_inputs(settings: TrainSettings, objects: Mapping[str, Any], method: Method) -> None:
    if not all(getattr(settings, name) for name in method.needs):
        wanted = " and ".join(NEEDS[name] for name in sorted(method.needs))
        raise InputError(f"--method {settings.method} needs {wanted}.")
    if settings.label_free and settings.data and "data" not in method.needs:
        raise InputError(
            f"--method {settings.method} takes no --data. Use ttc+{settings.method} to train on that first."
        )
    if settings.targets and settings.data and not method.source:
        log.warning("This method trains on --data alone. Use --method ttc to aim at --targets.")
    check_trackers(settings)
    if settings.per_target and "model" in objects:
        raise InputError("--per-target starts afresh for each target, so it needs the model's name or folder.")


def _own_method(given: Any) -> Method:
    if not (isinstance(given, Curriculum) or callable(given)):
        raise InputError("method must be a name, a stepwell.Curriculum, or a function that makes one from the tasks.")
    return Method(picker=lambda tasks, _: cast(Picker, given if isinstance(given, Curriculum) else given(tasks)))
