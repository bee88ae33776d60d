"""`stepwell.train` and `stepwell train`."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any

from stepwell.curricula.base import Curriculum
from stepwell.curricula.methods import Method, find_method
from stepwell.errors import InputError
from stepwell.rewards.base import Reward
from stepwell.rewards.choosing import build_reward
from stepwell.runs.folder import RunFolder
from stepwell.settings.commands import TrainSettings
from stepwell.settings.defaults import resolve_training
from stepwell.settings.objects import separate
from stepwell.terminal import show_messages
from stepwell.training.configuration import requested_values, run_settings
from stepwell.training.problems import Problems, load_problems

if TYPE_CHECKING:
    from stepwell.training.run import Run

log = logging.getLogger(__name__)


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
    folder = RunFolder(requested["out"])
    with folder.claimed(resume=resume):
        chosen = run_settings(requested, objects, folder)
        if (
            folder.summary.exists()
            and (summary := json.loads(folder.summary.read_text()))["cost"]["steps"] == chosen.steps
        ):
            log.info("This run is already finished. Give it more --steps to go on.")
            return summary
        method = _own_method(objects["method"]) if "method" in objects else find_method(chosen.method)
        if chosen.targets and chosen.data and method.source is None:
            log.warning("This method doesn't aim at --targets; it trains on --data alone.")
        with closing(build_reward(chosen, objects.get("reward"))) as reward:
            return _assemble(chosen, objects, folder, method, reward, load_problems(chosen, objects, reward)).execute()


def _own_method(given: Any) -> Method:
    if not (isinstance(given, Curriculum) or callable(given)):
        raise InputError("method must be a name, a stepwell.Curriculum, or a function that makes one from the tasks.")
    return Method(picker=lambda tasks, _: given if isinstance(given, Curriculum) else given(tasks))


def _assemble(
    settings: TrainSettings,
    objects: Mapping[str, Any],
    folder: RunFolder,
    method: Method,
    reward: Reward,
    problems: Problems,
) -> "Run":
    # Imported late, so that bad input is refused before torch loads.
    from stepwell.engine.assembly import build_learner, build_responder, model_facts
    from stepwell.engine.backend import choose_backend
    from stepwell.engine.hardware import choose_hardware
    from stepwell.engine.loading import load_policy, load_tokenizer
    from stepwell.training.run import Run
    from stepwell.training.step import Trainer

    source = objects.get("model", settings.model)
    if isinstance(source, str) and RunFolder(source).holds_run:
        source = str(RunFolder(source).result())
    hardware = choose_hardware(settings.device, settings.dtype)
    policy = load_policy(
        source, hardware, lora_rank=settings.lora_rank, lora_alpha=settings.lora_alpha or 0, seed=settings.seed
    )
    tokenizer = load_tokenizer(source, objects.get("tokenizer", settings.tokenizer))
    settings = resolve_training(settings, model_facts(policy, tokenizer))
    backend = choose_backend(policy, fast_paths=settings.fast_paths, decode_rows=settings.decode_rows)
    responder = build_responder(settings, policy, tokenizer, backend.sampler)
    problems = problems.within_limit(responder)
    curriculum = method.curriculum(problems.train, problems.targets, settings)
    trained = sum(weight.numel() for weight in policy.parameters.values())
    log.info(
        "Training %.1fM of %.1fM weights on %s in %s, with %d tasks.",
        *(trained / 1e6, policy.size / 1e6, settings.device, settings.dtype, len(problems.train)),
    )
    learner = build_learner(settings, policy, backend.update_pass)
    return Run(folder, Trainer(settings, curriculum, responder, reward, learner), problems)
