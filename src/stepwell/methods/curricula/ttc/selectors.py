"""SIFT, and its baselines.

SIFT greedily picks the row that most reduces the targets' posterior variance under a linear kernel. The posterior
is kept in feature space, as a d×d covariance, so nothing of size corpus × corpus is ever made.
"""

import math
import operator
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from stepwell.core import InputError
from stepwell.methods.curricula.ttc.vectors import Vectors, checked_matrix

TIE = 1e-10
ROUNDING_MARGIN = 8
REFRESH_ABOVE = 512
REFRESH_EVERY = 100
RESCORE_BLOCK = 2048


class Posterior:
    """What is still unknown about the targets after training on the picks so far, in float64."""

    def __init__(self, targets: np.ndarray, regularization: float) -> None:
        self.regularization = regularization
        self._count = len(targets)
        # Only TᵀT matters, so more targets than dimensions cost nothing more.
        self._targets = np.asarray(np.linalg.qr(targets.astype(np.float64), mode="r"))
        self.covariance = np.eye(targets.shape[1])
        self.target_covariance = self._targets.copy()

    @property
    def uncertainty(self) -> float:
        """The targets' mean variance. It starts at 1 for unit rows."""
        return float(np.vdot(self.target_covariance, self._targets)) / self._count

    def gains(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.astype(np.float64)
        variance = ((rows @ self.covariance) * rows).sum(1)
        return np.square(rows @ self.target_covariance.T).sum(1) / (variance + self.regularization)

    def observe(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns u and v, such that x's variance falls by (x·u)² and its gain's numerator by (x·u)(x·v)."""
        direction = self.covariance @ row
        direction /= math.sqrt(row @ direction + self.regularization)
        on_targets = self._targets @ direction
        other = 2 * (on_targets @ self.target_covariance) - (on_targets @ on_targets) * direction
        self.covariance -= np.outer(direction, direction)
        self.target_covariance -= np.outer(on_targets, direction)
        return direction, other


class _Screen:
    """Every row's gain in the corpus's own precision, with a margin for the rounding gathered so far."""

    def __init__(self, vectors: Vectors, posterior: Posterior) -> None:
        self._vectors, self._posterior = vectors, posterior
        norms = vectors.quadratic(None)
        self._rounding = ROUNDING_MARGIN * float(np.finfo(vectors.dtype).eps) * float(norms.max())
        self.refresh(norms)

    def refresh(self, variances: np.ndarray | None = None) -> None:
        posterior = self._posterior
        form = posterior.target_covariance.T @ posterior.target_covariance
        self._numerators = self._vectors.quadratic(form)
        variances = self._vectors.quadratic(posterior.covariance) if variances is None else variances
        self._denominators = variances + posterior.regularization
        self._numerator_error = self._rounding * float(np.linalg.norm(form))
        self._denominator_error = self._rounding
        self.age = 0

    def contenders(self, allowed: np.ndarray) -> np.ndarray:
        """The rows that could be the best."""
        gains = np.where(allowed, self._numerators / self._denominators, -np.inf)
        best = float(gains.max())
        error = (self._numerator_error + abs(best) * self._denominator_error) / self._posterior.regularization
        return np.flatnonzero(gains >= best - 2 * error - TIE * abs(best))

    def update(self, direction: np.ndarray, other: np.ndarray) -> None:
        first, second = self._vectors.products(np.stack([direction, other]))
        self._numerators -= first * second
        self._denominators -= first * first
        # The errors of different picks are independent, so they add in quadrature.
        length = float(np.linalg.norm(direction))
        self._numerator_error = math.hypot(self._numerator_error, self._rounding * length * np.linalg.norm(other))
        self._denominator_error = math.hypot(self._denominator_error, self._rounding * length**2)
        self.age += 1


def sift_picks(
    vectors: Vectors, targets: np.ndarray, regularization: float, allowed: np.ndarray, *, repeats: bool
) -> Iterator[int]:
    """One pass over the corpus narrows each pick to a few rows, and float64 decides. Ties go to the first row."""
    posterior, allowed = Posterior(targets, regularization), allowed.copy()
    screen = _Screen(vectors, posterior)
    while allowed.any():
        rows = screen.contenders(allowed)
        if len(rows) > REFRESH_ABOVE and screen.age >= REFRESH_EVERY:
            screen.refresh()
            rows = screen.contenders(allowed)
        blocks = (rows[start : start + RESCORE_BLOCK] for start in range(0, len(rows), RESCORE_BLOCK))
        gains = np.concatenate([posterior.gains(vectors.matrix[block]) for block in blocks])
        pick = int(rows[np.argmax(gains >= gains.max() * (1 - TIE))])
        yield pick
        allowed[pick] = repeats
        screen.update(*posterior.observe(vectors.matrix[pick].astype(np.float64)))


def nearest_picks(vectors: Vectors, targets: np.ndarray, count: int, allowed: np.ndarray) -> list[int]:
    """The targets take turns, and each takes its nearest row that is still free."""
    count = min(count, int(allowed.sum()))
    rankings = []
    for start in range(0, min(len(targets), count), 32):
        for similarity in vectors.products(targets[start : start + 32]):
            distance = np.where(allowed, -similarity, np.inf)
            closest = np.sort(np.argpartition(distance, count - 1)[:count])
            rankings.append(iter(closest[np.argsort(distance[closest], kind="stable")].tolist()))
    picks: dict[int, None] = {}
    for turn in range(count):
        picks[next(row for row in rankings[turn % len(rankings)] if row not in picks)] = None
    return list(picks)


def sift(
    corpus: Any, targets: Any, n: int, regularization: float = 0.1, *, repeats: bool = True, device: str | None = None
) -> np.ndarray:
    """The indices of `n` corpus rows, in the order that exact greedy SIFT picks them for the targets.

    Both arrays hold unit rows. The corpus may be memory-mapped, and is not copied unless `device` names a torch
    device such as "cuda". A larger `regularization` favours relevance, and a smaller one variety.
    """
    corpus = checked_matrix(corpus, "corpus")
    targets = checked_matrix(targets, "target", corpus.shape[1])
    if not hasattr(n, "__index__") or operator.index(n) < 0:
        raise InputError(f"n must be a whole number of picks, not {n!r}.")
    if not 0 < regularization < math.inf:
        raise InputError(f"regularization must be above 0, not {regularization!r}.")
    if not repeats and n > len(corpus):
        raise InputError(f"Can't pick {n} different rows from {len(corpus)}. Lower n, or allow repeats.")
    picks = sift_picks(Vectors(corpus, device), targets, regularization, np.ones(len(corpus), bool), repeats=repeats)
    return np.fromiter(islice(picks, n), np.int64)
