"""The figures of each arm, and its difference from the first."""

from collections.abc import Sequence
from statistics import fmean

from stepwell.core import InputError, Summary
from stepwell.evaluation.intervals import latent_improvement, mean_over_seeds, seeded_difference
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import estimate, summarise
from stepwell.reports.arms import Arm, Entry, check_comparable, group_seeds
from stepwell.runs.config import FORMAT_VERSION

COSTS = ("steps", "rollouts", "generated_tokens", "seconds")


def comparison(entries: Sequence[Entry], target: float | None, *, across_prompts: bool) -> Summary:
    check_comparable(entries, across_prompts=across_prompts)
    arms = group_seeds(entries)
    figures = [_figures(arm) for arm in arms]
    target = figures[0]["accuracy"] if target is None else target
    for arm, own in zip(arms, figures, strict=True):
        own["difference"] = None if arm is arms[0] else _difference(arms[0], arm)
        own["to_target"] = _reached(own["curve"], target)
    return {"format_version": FORMAT_VERSION, "target": target, "arms": figures}


def _shares(evaluations: Sequence[Evaluation], dataset: str | None = None) -> dict[str, float]:
    """Each question's share of right responses, averaged over seeds."""
    results = (result for evaluation in evaluations for result in evaluation.results)
    return mean_over_seeds([{r.key: r.share} for r in results if r.share is not None and dataset in (None, r.dataset)])


def _accuracies(arm: Arm) -> list[float]:
    return [fmean(_shares([seed.final]).values()) for seed in arm.seeds]


def _point(evaluations: Sequence[Evaluation]) -> Summary:
    cost = {name: fmean(evaluation.cost.get(name, 0) for evaluation in evaluations) for name in COSTS}
    return {**cost, **(estimate(list(_shares(evaluations).values())) or {})}


def learning_curve(seeds: Sequence[Sequence[Evaluation]]) -> list[Summary]:
    """The mean over seeds, at the steps where all were evaluated."""
    by_step = [{evaluation.cost["steps"]: evaluation for evaluation in own} for own in seeds]
    steps = sorted(set.intersection(*map(set, by_step)))
    return [_point([own[step] for own in by_step]) for step in steps]


def _figures(arm: Arm) -> Summary:
    finals, befores = [seed.final for seed in arm.seeds], [seed.before for seed in arm.seeds if seed.before]
    end = _point(finals)
    before = summarise([result for evaluation in befores for result in evaluation.results]) if befores else None
    datasets = dict.fromkeys(result.dataset for result in finals[0].results)
    trained = arm.seeds[0].settings is not None
    return {
        "name": arm.name,
        "runs": [str(seed.path) for seed in arm.seeds],
        "accuracy": end["accuracy"],
        "interval": end["interval"],
        "seed_accuracies": _accuracies(arm),
        "before": before and before["accuracy"],
        "latent_improvement": before and latent_improvement(before, end)["lower_bound"],
        "cost": {name: end[name] for name in COSTS} if trained else None,
        "curve": [*learning_curve([seed.earlier for seed in arm.seeds]), end] if trained else [],
        "datasets": {name: estimate(list(_shares(finals, name).values())) for name in datasets},
    }


def _difference(baseline: Arm, arm: Arm) -> Summary:
    old, new = ([_shares([seed.final]) for seed in each.seeds] for each in (baseline, arm))
    if (difference := seeded_difference(old, new, len(arm.seeds[0].final.results[0].correct))) is None:
        raise InputError(f"{baseline.name} and {arm.name} have no question that could be scored in both.")
    low, high = difference["interval"]
    starts = {settings["model"] for each in (baseline, arm) if (settings := each.seeds[0].settings)}
    return {
        **difference,
        "verdict": "better" if low > 0 else "worse" if high < 0 else "within noise",
        "covers_seeds": all(len(each.seeds) > 1 or each.seeds[0].settings is None for each in (baseline, arm)),
        "models_differ": len(starts) > 1,
    }


def _reached(curve: Sequence[Summary], target: float) -> dict[str, float] | None:
    """The cost from which accuracy stays at the target. One lucky checkpoint doesn't count."""
    cost = None
    for point in reversed(curve):
        if point["accuracy"] < target - 1e-9:
            break
        cost = {name: point[name] for name in COSTS}
    return cost
