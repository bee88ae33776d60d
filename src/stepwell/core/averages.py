"""A mean that may have nothing to average."""

from collections.abc import Sequence
from statistics import fmean


def mean_or_none(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
