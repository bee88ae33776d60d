"""One curriculum and one adapter for each target, as runs inside a run."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

from stepwell.core.atomic import write_text
from stepwell.data.overlap import question_key
from stepwell.evaluation.intervals import accuracy_interval, latent_improvement, paired_change
from stepwell.loop.problems import Problems
from stepwell.runs.config import FORMAT_VERSION, config_text
from stepwell.runs.folder import RunFolder
from stepwell.settings.commands import TrainSettings

log = logging.getLogger(__name__)

Execute = Callable[[RunFolder, Problems], dict[str, Any]]


def train_per_target(
    settings: TrainSettings, folder: RunFolder, problems: Problems, execute: Execute
) -> dict[str, Any]:
    """Each adapter is evaluated on its own target alone, if that is among the evaluation questions."""
    evaluation = {question_key(task): task for task in problems.evaluation}
    write_text(folder.config, config_text(settings))
    runs = []
    for number, target in enumerate(problems.targets, 1):
        log.info("Target %d of %d.", number, len(problems.targets))
        inner = RunFolder(folder.path / "targets" / f"{number:04d}")
        own = [evaluation[key]] if (key := question_key(target)) in evaluation else []
        with inner.claimed(resume=True):
            summary = inner.finished(settings.steps) or execute(
                inner, replace(problems, targets=[target], evaluation=own)
            )
        runs.append({"id": target.id, "question": target.question, "run": f"targets/{inner.path.name}", **summary})

    cost = {name: sum(run["cost"][name] for run in runs) for name in runs[0]["cost"]} | {"steps": settings.steps}
    summary = {name: runs[0][name] for name in ("method", "versions")} | {
        "format_version": FORMAT_VERSION,
        "cost": cost,
    }
    summary["data"] = runs[0]["data"] | {"eval": sum(run["data"]["eval"] for run in runs)}
    if measured := [run for run in runs if "after" in run]:
        before, after = ([run[when] for run in measured] for when in ("before", "after"))
        summary |= {"before": _pooled(before), "after": _pooled(after), "transductive": True}
        summary["change"] = paired_change(*([result["accuracy"] for result in side] for side in (before, after)))
        summary["latent_improvement"] = latent_improvement(summary["before"], summary["after"])
    summary["targets"] = [{name: run[name] for name in ("id", "question", "run")} for run in runs]
    write_text(folder.summary, json.dumps(summary, indent=2) + "\n")
    return summary


def _pooled(results: list[dict[str, Any]]) -> dict[str, Any]:
    means = {
        name: fmean(result[name] for result in results) for name in ("accuracy", "reward", "well_formed", "cut_off")
    }
    sums = {name: sum(result[name] for result in results) for name in ("questions", "unscorable", "seconds")}
    shared = {name: results[0][name] for name in ("samples", "sampling", "transductive")}
    return shared | means | sums | {"interval": accuracy_interval([result["accuracy"] for result in results])}
