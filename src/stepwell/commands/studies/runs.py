"""One arm with one seed, from its settings to its result."""

import platform
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stepwell.commands.evaluate import EvalConfig, evaluate
from stepwell.commands.studies.folder import StudyFolder
from stepwell.commands.studies.plan import ArmPlan
from stepwell.commands.train import train
from stepwell.core import Summary, Task
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.reuse import OtherEvaluationError, model_digest
from stepwell.loop.starts import sharing_starts
from stepwell.methods.config import RULES, idle_settings
from stepwell.methods.registry import find_method
from stepwell.reports.arms import without_signal
from stepwell.reports.study_results import Point, RunResult, load
from stepwell.runs.config import read_config
from stepwell.runs.folder import RunFolder, model_source

OF_THE_SUMMARY = ("method", "auto", "data", "guard", "validation")
"""These hold no question or response."""


def run_arm(arm: ArmPlan, seed: int, folder: StudyFolder, asked: list[Task]) -> RunResult:
    settings, out = arm.settings | {"seed": seed}, folder.run(arm.name, seed)
    if arm.after:
        settings["model"] = str(folder.run(arm.after, seed))
    with sharing_starts(folder.shared):
        found = _vote(settings, out, asked) if arm.votes else _train(settings, out)
    if arm.after:
        earlier = load(RunResult, folder.result(arm.after, seed)).curve
        found["curve"] = earlier + [_on_top_of(earlier[-1], point) for point in found["curve"][1:]]
    versions = {name: version(name) for name in ("stepwell", "torch", "transformers", "peft")}
    return RunResult(seed=seed, settings=arm.written, versions=versions, machine=_machine(), **found)


def _train(settings: dict[str, Any], out: Path) -> Summary:
    summary, run = train(out=out, resume=True, **settings), RunFolder(out)
    evaluations, config = list(map(Evaluation.load, run.evaluations())), read_config(run.config)
    derived = config.derived - idle_settings(find_method(config.values["method"]))
    return {
        "derived": {name: config.values[name] for name in sorted(derived) if not RULES[name].path},
        "protocol": {part: value for part, value in evaluations[-1].protocol.items() if part != "prompt"},
        "summary": {name: summary[name] for name in OF_THE_SUMMARY if name in summary},
        "without_signal": without_signal(run),
        "curve": list(map(Point.of, evaluations)),
    }


def _vote(settings: dict[str, Any], out: Path, asked: list[Task]) -> Summary:
    """The curve leads from the greedy response to the majority."""
    own = {name: value for name, value in settings.items() if name in EvalConfig.model_fields}
    own |= {"data": settings.get("eval") or asked, "samples": settings["votes"], "out": out / "votes.jsonl"}
    own |= {"max_new_tokens": settings["eval_max_new_tokens"]} if "eval_max_new_tokens" in settings else {}
    resumed, started = own["out"].exists(), time.perf_counter()
    try:
        evaluate(**own)
    except OtherEvaluationError:  # It is the study's own file, from a try that didn't finish.
        own["out"].unlink()
        return _vote(settings, out, asked)
    seconds = {} if resumed else {"seconds": time.perf_counter() - started}
    votes = Evaluation.load(own["out"])

    def point(answer: str, cost: dict[str, float]) -> Point:
        marks = [(result, getattr(result, answer)) for result in votes.results]
        results = [replace(r, correct=[right], rewards=[right], well_formed=[False]) for r, right in marks]
        found = Point.of(replace(votes, cost={"steps": 0, **cost}, results=results))
        return found.model_copy(update={"well_formed": None})

    rollouts = len(votes.results) * settings["votes"]
    return {
        "protocol": {"digests": {"code": votes.digests["code"], "start": model_digest(model_source(own["model"]))}},
        "curve": [point("greedy", {"rollouts": 0, "seconds": 0}), point("majority", {"rollouts": rollouts, **seconds})],
    }


def _on_top_of(earlier: Point, point: Point) -> Point:
    return point.model_copy(update={"cost": {k: v + earlier.cost.get(k, 0) for k, v in point.cost.items()}})


def _machine() -> str:
    import torch

    cards = [torch.cuda.get_device_name()] if torch.cuda.is_initialized() else []
    cpu = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}"
    return ", ".join([cpu, *cards])
