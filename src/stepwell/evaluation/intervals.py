"""What a change in accuracy shows. Intervals are 95%, with the question, not the response, as the unit."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean, pvariance, variance
from typing import Any, TypedDict

from stepwell.core import Summary

Shares = Sequence[float | None]
"""Each question's share of correct responses, or None if none could be scored."""

Seeds = Sequence[Mapping[Any, float]]
"""For each seed, the share of every question that could be scored."""


class Estimate(TypedDict):
    accuracy: float
    interval: list[float]


Z = NormalDist().inv_cdf(0.975)
MANY_CUT_OFF = 0.1
"""A share that may move a mean reward, whose scale is unknown."""


def accuracy_interval(shares: Sequence[float]) -> list[float]:
    """Wilson's interval. With several samples a question it errs on the wide side."""
    count, mean = len(shares), fmean(shares)
    centre = (mean + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * math.sqrt(mean * (1 - mean) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def mean_interval(values: Sequence[float]) -> list[float]:
    """Student's interval, for rewards, which have no bounds."""
    half = _margin([values])
    return [fmean(values) - half, fmean(values) + half]


def reward_change(old: Seeds, new: Seeds) -> Summary | None:
    """As `seeded_difference`, with the largest change in place of a whole gain and loss."""
    before, after = mean_over_seeds(old), mean_over_seeds(new)
    if not (differences := [after[question] - reward for question, reward in before.items() if question in after]):
        return None
    size = max(map(abs, differences))
    low, high = _widened(mean_interval([*differences, size, -size]), old, new)
    return {"reward": fmean(differences), "interval": [low, high]}


def difference_interval(differences: Sequence[float], samples: int = 1) -> list[float]:
    """Bonett and Price's interval for paired results: one gain and one loss are added to keep small sets honest.

    With several samples those two are as large as a share's own noise, or as the largest change that was seen.
    """
    size = max(1 / math.sqrt(samples), *map(abs, differences))
    padded = [*differences, size, -size]
    half = Z * math.sqrt(pvariance(padded) / len(padded))
    return [max(-1.0, fmean(padded) - half), min(1.0, fmean(padded) + half)]


def paired_change(before: Shares, after: Shares, samples: int = 1) -> Estimate | None:
    differences = [new - old for old, new in zip(before, after, strict=True) if old is not None and new is not None]
    if not differences:
        return None
    return {"accuracy": fmean(differences), "interval": difference_interval(differences, samples)}


def mean_over_seeds(seeds: Seeds) -> dict[Any, float]:
    seen = defaultdict(list)
    for question, share in (entry for seed in seeds for entry in seed.items()):
        seen[question].append(share)
    return {question: fmean(shares) for question, shares in seen.items()}


def seeded_difference(old: Seeds, new: Seeds, samples: int = 1) -> Estimate | None:
    """Paired by question. The spread between seeds widens the interval, which counts some noise twice."""
    before, after = mean_over_seeds(old), mean_over_seeds(new)
    if (change := paired_change(list(before.values()), [after.get(question) for question in before], samples)) is None:
        return None
    low, high = _widened(change["interval"], old, new)
    return change | {"interval": [max(-1.0, low), min(1.0, high)]}


def _widened(interval: Sequence[float], *arms: Seeds) -> tuple[float, float]:
    seeds = _margin([[fmean(seed.values()) for seed in arm] for arm in arms])
    half = math.hypot((interval[1] - interval[0]) / 2, seeds)
    return fmean(interval) - half, fmean(interval) + half


def _margin(arms: Sequence[Sequence[float]]) -> float:
    """Half of Welch's 95% interval."""
    parts = [(variance(seeds) / len(seeds), len(seeds) - 1) for seeds in arms if len(seeds) > 1]
    if not (total := sum(part for part, _ in parts)):
        return 0.0
    from scipy.stats import t

    return float(t.ppf(0.975, total**2 / sum(part**2 / freedom for part, freedom in parts))) * math.sqrt(total)


def cut_off_explains(change: Mapping[str, Any] | None, old: float, new: float) -> bool:
    """Whether the side that lost had enough more of its responses cut off to account for a clear change."""
    if not change or change["interval"][0] <= 0 <= change["interval"][1]:
        return False
    low, high = change["interval"]
    more = old - new if low > 0 else new - old
    if change.get("accuracy") is None:
        return more >= MANY_CUT_OFF
    return more >= min(abs(low), abs(high), abs(change["accuracy"]) / 2)


def latent_improvement(before: Mapping[str, Any], after: Mapping[str, Any]) -> Summary:
    """A lower bound on the gain that is not merely learning to give an answer."""
    formed = before["well_formed"] if None not in (before["accuracy"], after["accuracy"]) else 0
    return {
        "lower_bound": after["accuracy"] - min(1.0, before["accuracy"] / formed) if formed else "undefined",
        "assumption": "before training, well-formed responses were at least as often right as the others",
    }
