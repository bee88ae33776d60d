"""One curriculum and one adapter for each target, as runs inside a run."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from stepwell.core import InputError, Summary, log
from stepwell.data.overlap import question_key
from stepwell.evaluation.intervals import (
    latent_improvement,
    mean_interval,
    paired_change,
    reward_change,
)
from stepwell.evaluation.scores import estimate
from stepwell.loop import RunConfig, more_steps
from stepwell.methods.auto import fitted_to_data
from stepwell.methods.curricula.ttc.settings import TtcSettings
from stepwell.methods.job import Job
from stepwell.methods.registry import part_names
from stepwell.runs.config import FORMAT_VERSION, PYTHON_OBJECT
from stepwell.runs.folder import RunFolder


def train_per_target(config: RunConfig, job: Job, execute: Callable[[RunConfig, Job], Summary]) -> Summary:
    """Each adapter is evaluated on its own target alone, if that is among the evaluation questions."""
    if "auto" in part_names(config.method):
        config, _ = fitted_to_data(config, job)
    config, method, problems = job.prepared(config)
    folder, job = RunFolder(config.out), replace(job, stated=())
    if not config.part(TtcSettings).per_target:  # It has no effect on this method.
        return execute(config, replace(job, problems=problems))
    if method.votes:
        raise InputError("--per-target can't be combined with a method that votes.")
    if config.model == PYTHON_OBJECT:
        raise InputError("--per-target starts afresh for each target, so it needs the model's name or folder.")
    evaluation = {question_key(task): task for task in problems.evaluation}
    for path in (folder.report, folder.summary):
        path.unlink(missing_ok=True)
    folder.save_config(config)
    runs = []
    for number, target in enumerate(problems.targets, 1):
        log.info("Target %d of %d.", number, len(problems.targets))
        inner = RunFolder(folder.path / "targets" / f"{number:04d}")
        own = [evaluation[key]] if (key := question_key(target)) in evaluation else []
        with inner.claimed(resume=True):
            if not ((summary := inner.whole_summary()) and more_steps(config, summary)):
                changes = {"out": str(inner.path), "per_target": False}
                changes |= {"method": inner.saved_settings()["method"]} if inner.holds_run else {}
                alone = replace(problems, targets=[target], evaluation=own)
                summary = execute(
                    config.model_copy(update=changes), replace(job, problems=alone, has_begun=inner.holds_run)
                )
        runs.append({"id": target.id, "question": target.question, "run": f"targets/{inner.path.name}", **summary})

    cost = {name: sum(run["cost"][name] for run in runs) for name in runs[0]["cost"]} | {"steps": config.steps}
    summary = {name: runs[0][name] for name in ("method", "versions")} | {
        "format_version": FORMAT_VERSION,
        "cost": cost,
    }
    summary["data"] = runs[0]["data"] | {"eval": sum(run["data"]["eval"] for run in runs)}
    if measured := [run for run in runs if "after" in run]:
        before, after = ([run[when] for run in measured] for when in ("before", "after"))
        summary |= {"before": _pooled(before), "after": _pooled(after), "transductive": True}
        old, new = ([result["accuracy"] for result in side] for side in (before, after))
        summary["change"] = paired_change(old, new, config.eval_samples)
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
