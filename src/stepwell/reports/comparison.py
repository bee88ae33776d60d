"""The figures of each arm, and its difference from the first: in accuracy, or failing that in mean reward."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from stepwell.core import InputError, Summary, mean_or_none
from stepwell.evaluation import intervals
from stepwell.evaluation.records import Evaluation
from stepwell.evaluation.scores import estimate, held_out, summarise
from stepwell.grading.settings import REFERENCE
from stepwell.reports.arms import Arm, Entry, check_comparable, group_seeds
from stepwell.rollouts.settings import PromptSettings
from stepwell.runs.config import FORMAT_VERSION

COSTS = ("steps", "rollouts", "generated_tokens", "seconds")

Measure = Literal["accuracy", "reward"]


def measure_of(evaluations: Iterable[Evaluation]) -> Measure:
    return "accuracy" if all(evaluation.has_accuracy for evaluation in evaluations) else "reward"


def comparison(
    entries: Sequence[Entry], target: float | None, *, across_prompts: bool, baseline: str | None = None
) -> Summary:
    seen = {result.key for entry in entries for result in entry.final.results if result.trained_on}
    check_comparable(entries, seen, across_prompts=across_prompts)
    unseen = entries[0].keys - seen
    apart = {entry.path: entry.only(seen).final for entry in entries}
    if seen:
        # Digests of different sets of questions say nothing about those that they share.
        alike = all(entry.keys == entries[0].keys for entry in entries)
        entries = [entry.only(unseen or seen, () if alike else ("messages", "tokens")) for entry in entries]
    arms, measure = group_seeds(entries), measure_of(each for e in entries for each in (*e.earlier, e.final))
    if measure == "accuracy" and target is not None and not 0 <= target <= 1:
        raise InputError(f"--target is a share from 0 to 1, not {target}.")
    if baseline is not None and baseline not in (names := [arm.name for arm in arms]):
        raise InputError(f"There is no arm {baseline!r} for --baseline, only: {', '.join(names)}.")
    arms.sort(key=lambda arm: arm.name != baseline)
    figures = [_figures(arm, measure) for arm in arms]
    target = figures[0][measure] if target is None else target
    for arm, own in zip(arms, figures, strict=True):
        own["difference"] = None if arm is arms[0] else _difference(arms[0], arm, measure)
        if own["difference"] and not unseen:
            own["difference"] |= {"verdict": "not held out", "cut_off_explains": False}
        own["trained_on"] = _mean([apart[seed.path] for seed in arm.seeds], measure) or None
        own["to_target"] = _reached(own["curve"], measure, target)
    questions = {"trained_on": len(seen), "held_out": bool(unseen)}
    return {"format_version": FORMAT_VERSION, "measure": measure, "target": target, **questions, "arms": figures}


def _values(evaluations: Sequence[Evaluation], measure: Measure, dataset: str | None = None) -> dict[str, float]:
    """Each question's share of right responses or its reward, averaged over seeds."""
    results = (r for evaluation in evaluations for r in held_out(evaluation.results) if dataset in (None, r.dataset))
    pairs = ((result.key, result.share if measure == "accuracy" else result.reward) for result in results)
    return intervals.mean_over_seeds([{key: value} for key, value in pairs if value is not None])


def _mean(evaluations: Sequence[Evaluation], measure: Measure, dataset: str | None = None) -> Summary:
    values = list(_values(evaluations, measure, dataset).values())
    if measure == "reward" and values:
        return {"accuracy": None, "reward": fmean(values), "interval": intervals.mean_interval(values)}
    return dict(estimate(values) or {})


def _point(evaluations: Sequence[Evaluation], measure: Measure) -> Summary:
    cost = {name: mean_or_none([each.cost[name] for each in evaluations if name in each.cost]) for name in COSTS}
    return cost | _mean(evaluations, measure)


def learning_curve(seeds: Sequence[Sequence[Evaluation]], measure: Measure) -> list[Summary]:
    """The mean over seeds, at the steps where all were evaluated."""
    by_step = [{evaluation.cost["steps"]: evaluation for evaluation in own} for own in seeds]
    steps = sorted(set.intersection(*map(set, by_step)))
    return [_point([own[step] for own in by_step], measure) for step in steps]


def _figures(arm: Arm, measure: Measure) -> Summary:
    finals, befores = [seed.final for seed in arm.seeds], [seed.before for seed in arm.seeds if seed.before]
    end = _point(finals, measure)
    before = summarise([result for evaluation in befores for result in evaluation.results]) if befores else None
    datasets = dict.fromkeys(result.dataset for result in finals[0].results)
    trained, seeds = arm.seeds[0].settings is not None, [_mean([final], measure)[measure] for final in finals]
    return {
        "name": arm.name,
        "runs": [str(seed.path) for seed in arm.seeds],
        **_mean(finals, measure),
        "seed_accuracies" if measure == "accuracy" else "seed_rewards": seeds,
        "before": before and before[measure],
        "cut_off": _cut_off(arm),
        "gain": _change(befores, finals, measure) if befores else None,
        "without_signal": mean_or_none([seed.without_signal for seed in arm.seeds if seed.without_signal is not None]),
        "latent_improvement": before and intervals.latent_improvement(before, end)["lower_bound"],
        "cost": {name: end[name] for name in COSTS} if trained else None,
        "curve": [*learning_curve([seed.earlier for seed in arm.seeds], measure), end] if trained else [],
        "datasets": {name: _mean(finals, measure, name) or None for name in datasets},
    }


def _cut_off(arm: Arm) -> float:
    return fmean(end == "length" for seed in arm.seeds for result in seed.final.results for end in result.finish)


def _change(earlier: Sequence[Evaluation], later: Sequence[Evaluation], measure: Measure) -> Summary | None:
    """Each side has an evaluation from each of its seeds."""
    old, new = ([_values([evaluation], measure) for evaluation in side] for side in (earlier, later))
    samples = len(later[0].results[0].correct)
    change = (
        intervals.seeded_difference(old, new, samples) if measure == "accuracy" else intervals.reward_change(old, new)
    )
    return {"accuracy": None, **change} if change else None


def _difference(baseline: Arm, arm: Arm, measure: Measure) -> Summary:
    old, new = ([seed.final for seed in each.seeds] for each in (baseline, arm))
    if (change := _change(old, new, measure)) is None:
        raise InputError(f"{baseline.name} and {arm.name} have no question that could be scored in both.")
    low, high = change["interval"]
    one, other = baseline.seeds[0], arm.seeds[0]
    verdict = "better" if low > 0 else "worse" if high < 0 else "within noise"
    code_unknown = any(map(_code_unknown, [*baseline.seeds, *arm.seeds]))
    return {
        **change,
        "verdict": "scored differently" if code_unknown and _one_start_scores_apart(one, other, measure) else verdict,
        "covers_seeds": all(len(each.seeds) > 1 or each.seeds[0].settings is None for each in (baseline, arm)),
        "models_differ": _models_differ(one, other),
        "prompts_differ": one.differs(other, "messages", "tokens"),
        "code_differs": one.differs(other, "code"),
        "code_unknown": code_unknown,
        "cut_off_explains": intervals.cut_off_explains(change, _cut_off(baseline), _cut_off(arm)),
    }


def _models_differ(one: Entry, other: Entry) -> bool:
    if not (one.settings and other.settings):
        return False
    names_differ = one.settings["model"] != other.settings["model"]
    if one.settings.get("after") or other.settings.get("after"):  # Their curves begin with the arms before them.
        return names_differ
    if one.final.digests.get("start") and other.final.digests.get("start"):
        return one.differs(other, "start")
    return names_differ or one.differs(other, "base")


def _one_start_scores_apart(one: Entry, other: Entry, measure: Measure) -> bool:
    """Where nothing records the reward's code, this shows that it was edited."""
    if not (one.before and other.before and one.settings and other.settings) or _models_differ(one, other):
        return False
    if any(one.settings.get(name) != other.settings.get(name) for name in PromptSettings.model_fields):
        return False
    change = _change([one.before], [other.before], measure)
    return change is not None and not change["interval"][0] <= 0 <= change["interval"][1]


def _code_unknown(entry: Entry) -> bool:
    grading = entry.final.protocol["grading"]
    return bool(set(grading.get("reward", ())) - {REFERENCE} or grading.get("measure")) and not entry.final.digests


def _reached(curve: Sequence[Summary], measure: Measure, target: float) -> dict[str, float] | None:
    """The cost from which the figure stays at the target. One lucky checkpoint doesn't count."""
    cost = None
    for point in reversed(curve):
        if point[measure] < target - 1e-9:
            break
        cost = {name: point[name] for name in COSTS}
    return cost
