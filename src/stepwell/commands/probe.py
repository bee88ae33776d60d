"""`stepwell.probe` and `stepwell probe`."""

import copy
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Unpack

from stepwell.commands.assembly import Loader
from stepwell.commands.configuration import Request, read_request, taking_over
from stepwell.commands.episodes import opened_reward
from stepwell.commands.notebook import listing_settings
from stepwell.commands.objects import separate
from stepwell.commands.probing.advice import advice
from stepwell.core import InputError, Summary, Task
from stepwell.core.reward import scored
from stepwell.core.terminal import show_messages
from stepwell.core.trl_names import in_own_names
from stepwell.loop import Context
from stepwell.loop.problems import read_inputs
from stepwell.methods.auto import recipe_for
from stepwell.methods.config import train_config
from stepwell.methods.job import Job
from stepwell.rewards.guessing import is_guessable
from stepwell.runs.folder import RunFolder

if TYPE_CHECKING:
    from stepwell.commands.keywords import TrainKeywords


@listing_settings
def probe(
    model: Any = None,
    data: Any = None,
    *,
    config: str | os.PathLike[str] | None = None,
    **settings: "Unpack[TrainKeywords]",
) -> dict[str, Any]:
    """Says from a small sample whether the data is within the model's reach, which method fits, and what a step costs.

    It takes what `train` takes, changes no model and writes nothing.
    """
    show_messages()
    values, objects = separate(in_own_names({"model": model, "data": data, **settings}))
    objects = {name: copy.deepcopy(own) if name == "model" else own for name, own in objects.items()}
    with TemporaryDirectory() as scratch:
        request = read_request(values | {"out": scratch}, config)
        return _probe(request, objects)


def _probe(request: Request, objects: Mapping[str, Any]) -> Summary:
    config = train_config(request.values)
    if config.model is None or not (config.data or config.targets):
        raise InputError("Give both --model and --data.")
    config, history = taking_over(config, objects, RunFolder(config.out))
    with (
        opened_reward(config, objects, config.device) as (config, grader, environments),
        closing(Loader(objects, grader, request, time.monotonic(), environments=environments)) as load,
    ):
        # The recipe is the one that training would make, so that the two never disagree.
        job = Job(inputs=read_inputs(config, objects, history), grader=grader, picker=objects.get("method"))
        recipe = recipe_for(config, job, load)
        problems = recipe.problems
        data = problems.train if problems.labelling else job.inputs.data
        usable = [task for task in data if not grader.obstacle(task)] if problems.train else []
        # A few answers among many questions serve to check the votes.
        few_answers = len(usable) < sum(not task.labelled for task in data) / 2
        found = _measure(recipe.context, data if few_answers else [] if problems.train else problems.answered_targets)
    tasks = usable or problems.train or problems.answered_targets
    found["guessable"] = fmean(map(is_guessable, tasks))
    return found | {"method": recipe.context.config.method, "reasons": recipe.reasons, "advice": advice(found)}


def _measure(context: Context, voters: Sequence[Task]) -> Summary:
    from stepwell.commands.probing import measures  # Late, so that bad input is refused before torch loads.

    config = context.config
    context.engines.begin_training()
    groups, seconds = measures.sample(context, context.model.within_limit(voters, "target") or context.data)
    started = time.perf_counter()
    found = measures.consensus(context, groups) if voters else measures.reach(scored(context.grader, groups))
    seconds += 0 if voters else (time.perf_counter() - started) * config.prompts_per_step / len(groups)
    update = measures.update_seconds(context, groups)
    return {
        "questions": len(groups),
        "samples": config.group_size,
        **found,
        "seconds_per_step": seconds + found["signal"] * update,
        "most_seconds_per_step": seconds + update,
        "memory_bytes": measures.peak_memory(config.device),
    }
