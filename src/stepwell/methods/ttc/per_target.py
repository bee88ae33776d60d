"""One curriculum and one adapter for each target, as runs inside a run."""

from dataclasses import replace
from statistics import fmean

from stepwell.core import InputError, Summary, log
from stepwell.core.given import Given
from stepwell.data.overlap import question_key
from stepwell.evaluation.intervals import (
    latent_improvement,
    mean_interval,
    paired_change,
    reward_change,
)
from stepwell.evaluation.scores import estimate
from stepwell.loop import Execute, Problems, more_steps
from stepwell.runs.config import FORMAT_VERSION, PYTHON_OBJECT
from stepwell.runs.folder import RunFolder


def train_per_target(execute: Execute, given: Given, folder: RunFolder, problems: Problems) -> Summary:
    """Each adapter is evaluated on its own target alone, if that is among the evaluation questions."""
    if not given["per_target"]:
        return execute(given, folder, problems)
    if "asks targets" in given.traits:
        raise InputError("--per-target can't be combined with a method that votes.")
    if given["model"] == PYTHON_OBJECT:
        raise InputError("--per-target starts afresh for each target, so it needs the model's name or folder.")
    evaluation = {question_key(task): task for task in problems.evaluation}
    for path in (folder.report, folder.summary):
        path.unlink(missing_ok=True)
    folder.save_config(given)
    runs = []
    for number, target in enumerate(problems.targets, 1):
        log.info("Target %d of %d.", number, len(problems.targets))
        inner = RunFolder(folder.path / "targets" / f"{number:04d}")
        own = [evaluation[key]] if (key := question_key(target)) in evaluation else []
        with inner.claimed(resume=True):
            if not ((summary := inner.whole_summary()) and more_steps(given, summary)):
                alone = replace(given, values={**given.values, "out": str(inner.path), "per_target": False})
                summary = execute(alone, inner, replace(problems, targets=[target], evaluation=own))
        runs.append({"id": target.id, "question": target.question, "run": f"targets/{inner.path.name}", **summary})

    cost = {name: sum(run["cost"][name] for run in runs) for name in runs[0]["cost"]} | {"steps": given["steps"]}
    summary = {name: runs[0][name] for name in ("method", "versions")} | {
        "format_version": FORMAT_VERSION,
        "cost": cost,
    }
    summary["data"] = runs[0]["data"] | {"eval": sum(run["data"]["eval"] for run in runs)}
    if measured := [run for run in runs if "after" in run]:
        before, after = ([run[when] for run in measured] for when in ("before", "after"))
        summary |= {"before": _pooled(before), "after": _pooled(after), "transductive": True}
        old, new = ([result["accuracy"] for result in side] for side in (before, after))
        summary["change"] = paired_change(old, new, given["eval_samples"])
        summary["reward_change"] = reward_change(
            *([dict(enumerate(r["reward"] for r in side))] for side in (before, after))
        )
        summary["latent_improvement"] = latent_improvement(summary["before"], summary["after"])
    summary["targets"] = [{name: run[name] for name in ("id", "question", "run")} for run in runs]
    folder.save_summary(summary)
    return summary


def _pooled(results: list[Summary]) -> Summary:
    means = {name: fmean(result[name] for result in results) for name in ("reward", "well_formed", "cut_off")}
    sums = {name: sum(result[name] for result in results) for name in ("questions", "unscorable", "seconds")}
    shared = {name: results[0][name] for name in ("samples", "sampling", "transductive")}
    rewards_only = {
        "accuracy": None,
        "interval": None,
        "reward_interval": mean_interval([r["reward"] for r in results]),
    }
    return {**shared, **means, **sums, **(estimate([result["accuracy"] for result in results]) or rewards_only)}
