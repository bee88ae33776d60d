"""95% intervals in which the question, not the response, is the unit."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance

Z = NormalDist().inv_cdf(0.975)


def accuracy_interval(shares: Sequence[float]) -> list[float]:
    """Wilson's interval. With several samples a question it errs on the wide side."""
    count, mean = len(shares), fmean(shares)
    centre = (mean + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * math.sqrt(mean * (1 - mean) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def difference_interval(differences: Sequence[float]) -> list[float]:
    """Bonett and Price's interval for paired results: one gain and one loss are added to keep small sets honest."""
    padded = [*differences, 1.0, -1.0]
    half = Z * math.sqrt(pvariance(padded) / len(padded))
    return [max(-1.0, fmean(padded) - half), min(1.0, fmean(padded) + half)]
