"""`stepwell.train` and `stepwell train`."""

import os
import time
from collections.abc import Mapping
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from stepwell.commands.assembly import Loader
from stepwell.commands.configuration import Request, read_request, run_config, taking_over
from stepwell.commands.episodes import opened_reward
from stepwell.commands.notebook import RunSummary, listing_settings
from stepwell.commands.objects import separate
from stepwell.commands.per_target import train_per_target
from stepwell.commands.report import report
from stepwell.core import StepwellError, Summary, log
from stepwell.core.terminal import forgiving_output, show_messages
from stepwell.core.trl_names import in_own_names
from stepwell.engine.ranks.launch import launched_rank
from stepwell.loop import RunConfig, more_steps
from stepwell.loop.problems import read_inputs
from stepwell.loop.signals import deferred_signals
from stepwell.loop.tracking import check_trackers
from stepwell.methods.auto import recipe_for
from stepwell.methods.curricula.ttc.settings import TtcSettings
from stepwell.methods.job import Job
from stepwell.methods.registry import find_method
from stepwell.reports.sentences import training_text
from stepwell.runs.folder import RunFolder
from stepwell.runs.migrations import rules_of

if TYPE_CHECKING:
    from stepwell.commands.keywords import TrainKeywords
    from stepwell.rollouts.engines import Engines


@listing_settings
@forgiving_output()
def train(
    model: Any = None,
    data: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    **settings: "Unpack[TrainKeywords]",
) -> dict[str, Any]:
    """Trains a model, logs the verdict, and returns what it writes to summary.json.

    The keywords are the flags of `stepwell train`. Some also take objects:

    - `model`, `tokenizer`: loaded ones. The model is trained in place.
    - `data`, `eval`, `targets`: lists of rows or of `Task`, or a `datasets.Dataset`.
    - `reward`: one or more functions with TRL's signature, or a `Reward`.
    - `tools`: a list of functions. `environment`: a class.
    - `method`: a `Curriculum`, or a function that makes one from the training tasks.
    """
    summary = run_training({"model": model, "data": data, **settings}, config, resume)
    if not launched_rank():
        log.info("%s", verdict_text(summary))
    return RunSummary(summary)


def verdict_text(summary: Summary) -> str:
    return training_text(summary, find_method(summary["method"]).sections)


def run_training(settings: Mapping[str, Any], config: str | os.PathLike[str] | None, resume: bool) -> Summary:
    started = time.monotonic()
    show_messages()
    values, objects = separate(in_own_names(settings))
    request = read_request(values, config)
    if launched_rank() is None:
        return _train(request, objects, resume, started, None)

    from stepwell.engine.ranks.world import World
    from stepwell.rollouts.engines import Engines

    world = World()
    # A launcher signals every rank. Only the first decides when to stop, so that the step is saved.
    with nullcontext() if world.leads else deferred_signals(quiet=True):
        return world.lead(partial(_train, request, objects, resume, started, Engines(objects, world)))


def _train(
    request: Request, objects: Mapping[str, Any], resume: bool, started: float, engines: "Engines | None"
) -> Summary:
    folder = RunFolder(request.values["out"])
    with folder.claimed(resume=resume):
        config = run_config(request, objects, folder)
        resume_hint = find_method(config.method, objects.get("method")).resume_hint or more_steps
        if (summary := folder.whole_summary()) and (hint := resume_hint(config, summary)):
            log.info("This run is already finished. Give it %s to go on.", hint)
            if not folder.report.exists():
                _write_report(folder)
            return summary
        check_trackers(config.track)
        config, history = taking_over(config, objects, folder)

        def execute(config: RunConfig, job: Job) -> Summary:
            with closing(Loader(objects, job.grader, request, started, engines, environments)) as load:
                recipe = recipe_for(config, job, load)
                from stepwell.loop.run import Run  # Late, so that bad input is refused before torch loads.

                return Run(RunFolder(config.out), recipe).execute()

        with opened_reward(config, objects, config.device) as (config, grader, environments):
            job = Job(
                inputs=read_inputs(config, objects, history, rules_of(folder.last_record())),
                grader=grader,
                picker=objects.get("method"),
                stated=request.stated,
                has_begun=folder.holds_run,
            )
            per_target = config.part(TtcSettings).per_target
            summary = train_per_target(config, job, execute) if per_target else execute(config, job)
        _write_report(folder)
        return summary


def _write_report(folder: RunFolder) -> None:
    try:
        log.info("The report is in %s.", report(folder.path))
    except StepwellError as error:  # The run itself is whole.
        log.warning("No report was written: %s", error)
