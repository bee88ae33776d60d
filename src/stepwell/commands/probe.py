"""`stepwell.probe` and `stepwell probe`."""

import copy
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from stepwell.commands.choosing import adding, choices_by_data
from stepwell.commands.configuration import read_request, taking_over
from stepwell.commands.objects import separate
from stepwell.commands.probing.advice import advice
from stepwell.commands.train_settings import check_inputs, with_method
from stepwell.core import InputError, Reward, Summary, Task
from stepwell.core.given import Given
from stepwell.core.reward import scored
from stepwell.core.terminal import show_messages
from stepwell.grading.settings import RewardSettings
from stepwell.loop import Method, Problems
from stepwell.loop.problems import problems_of, read_inputs
from stepwell.methods import choices
from stepwell.methods.auto.luck import can_be_copied, chance
from stepwell.rewards.choosing import build_reward
from stepwell.runs.folder import RunFolder


def probe(
    model: Any = None, data: Any = None, *, config: str | os.PathLike[str] | None = None, **settings: Any
) -> dict[str, Any]:
    """Says from a small sample whether the data is within the model's reach, which method fits, and what a step costs.

    It takes what `train` takes, changes no model and writes nothing.
    """
    show_messages()
    values, objects = separate({"model": model, "data": data, **settings})
    objects = {name: copy.deepcopy(own) if name == "model" else own for name, own in objects.items()}
    with TemporaryDirectory() as scratch:
        given, method = with_method(read_request(values | {"out": scratch}, config).values, objects.get("method"))
        if given["model"] is None or not (given["data"] or given["targets"]):
            raise InputError("Give both --model and --data.")
        given, history = taking_over(given, objects, RunFolder(scratch))
        with closing(build_reward(given.part(RewardSettings), objects, given.values.get("device"))) as reward:
            inputs = read_inputs(given, objects, history)
            reasons = choices_by_data(given, objects, inputs.data)
            given, method = adding(reasons, given, method, objects, quiet=True)
            check_inputs(given, method)
            problems = problems_of(inputs, given, reward)
            # A few answers among many questions serve to check the votes.
            few_answers = len(problems.train) < sum(not task.labelled for task in inputs.data) / 2
            voters = inputs.data if few_answers else [] if problems.train else problems.answered_targets
            found = _measure(given, method, objects, reward, method.prepared(given, problems), voters)
    found["guessable"] = fmean(chance(t) > 0 or can_be_copied(t) for t in problems.train or problems.answered_targets)
    found["method"] = "+".join([given["method"], *found["reasons"]])
    return found | {"reasons": reasons | found["reasons"], "advice": advice(found)}


def _measure(
    given: Given, method: Method, objects: Mapping[str, Any], reward: Reward, problems: Problems, voters: Sequence[Task]
) -> Summary:
    # Imported late, so that bad input is refused before torch loads.
    from stepwell.commands.assembly import context_of, load_solver, solver_of
    from stepwell.commands.probing import measures
    from stepwell.engine.engines import Engines

    with closing(Engines(objects, None)) as engines:
        given = given.fitted(load_solver(given, engines))
        solver = solver_of(given, engines, Path(given["out"]))
        problems = problems.within_limit(solver.responder, asks_targets=False)
        context = context_of(given, solver, method, reward, problems, time.monotonic())
        engines.begin_training()
        groups, seconds = measures.sample(context, solver.responder.within_limit(voters, "target") or problems.train)
        started = time.perf_counter()
        found = measures.consensus(context, groups) if voters else measures.reach(scored(reward, groups))
        seconds += 0 if voters else (time.perf_counter() - started) * given["prompts_per_step"] / len(groups)
        update = measures.update_seconds(context, groups)
        return {
            "questions": len(groups),
            "samples": given["group_size"],
            **found,
            # The trials are those that training would make, so that the two never disagree.
            "reasons": choices.by_trials(method, context) if "self-tuning" in given.traits else {},
            "seconds_per_step": seconds + found["signal"] * update,
            "most_seconds_per_step": seconds + update,
            "memory_bytes": measures.peak_memory(given["device"]),
        }
