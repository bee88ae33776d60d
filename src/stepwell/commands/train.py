"""`stepwell.train` and `stepwell train`."""

import os
import time
from collections.abc import Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from stepwell.commands.choosing import adding, choices_by_data
from stepwell.commands.configuration import Request, read_request, run_settings, taking_over
from stepwell.commands.objects import separate
from stepwell.commands.report import report
from stepwell.commands.train_settings import check_inputs, warn_of_idle
from stepwell.core import StepwellError, Summary, log
from stepwell.core.given import Given
from stepwell.core.terminal import forgiving_output, show_messages
from stepwell.engine.ranks.launch import launched_rank
from stepwell.grading.settings import RewardSettings
from stepwell.loop import more_steps
from stepwell.loop.problems import Problems, problems_of, read_inputs
from stepwell.loop.signals import deferred_signals
from stepwell.loop.tracking import check_trackers
from stepwell.rewards.choosing import build_reward
from stepwell.runs.folder import RunFolder
from stepwell.runs.migrations import rules_of

if TYPE_CHECKING:
    from stepwell.engine.engines import Engines


@forgiving_output()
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
    started = time.monotonic()
    show_messages()
    values, objects = separate({"model": model, "data": data, **settings})
    request = read_request(values, config)
    if launched_rank() is None:
        return _train(request, objects, resume, started, None)

    from stepwell.engine.engines import Engines
    from stepwell.engine.ranks.world import World

    world = World()
    # A launcher signals every rank. Only the first decides when to stop, so that the step is saved.
    with nullcontext() if world.leads else deferred_signals(quiet=True):
        return world.lead(partial(_train, request, objects, resume, started, Engines(objects, world)))


def _train(
    request: Request, objects: Mapping[str, Any], resume: bool, started: float, engines: "Engines | None"
) -> Summary:
    folder = RunFolder(request.values["out"])
    with folder.claimed(resume=resume):
        given, method = run_settings(request, objects, folder)
        if (summary := folder.whole_summary()) and (way_on := (method.way_on or more_steps)(given, summary)):
            log.info("This run is already finished. Give it %s to go on.", way_on)
            if not folder.report.exists():
                _write_report(folder)
            return summary
        check_trackers(given["track"])
        given, history = taking_over(given, objects, folder)
        reward = build_reward(given.part(RewardSettings), objects, given.values.get("device"))

        def execute(given: Given, place: RunFolder, problems: Problems) -> Summary:
            # Imported late, so that bad input is refused before torch loads.
            from stepwell.commands.assembly import assemble, load_solver
            from stepwell.engine.engines import Engines

            with closing(engines or Engines(objects, None)) as in_use:
                facts = load_solver(given, in_use)
                given = given.fitted(facts) if place.holds_run else request.fit(given, facts)
                return assemble(given, in_use, place, method, reward, problems, started).execute()

        with closing(reward):
            record = folder.last_record()
            inputs = read_inputs(given, objects, history, rules=rules_of(record))
            if not folder.holds_run:
                given, method = adding(choices_by_data(given, objects, inputs.data), given, method, objects)
            warn_of_idle(given, request.stated)
            check_inputs(given, method)
            problems = method.prepared(given, problems_of(inputs, given, reward))
            summary = (partial(method.runner, execute) if method.runner else execute)(given, folder, problems)
        _write_report(folder)
        return summary


def _write_report(folder: RunFolder) -> None:
    try:
        log.info("The report is in %s.", report(folder.path))
    except StepwellError as error:  # The run itself is whole.
        log.warning("No report was written: %s", error)
