"""A cleaned and embedded corpus, from which tasks are picked for targets."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from stepwell.core import InputError, Row, Task, derive_seed, log
from stepwell.core.terminal import progress_bar
from stepwell.data.near_copies import copies_of, duplicates
from stepwell.methods.curricula.ttc.selectors import Posterior, nearest_picks, sift_picks
from stepwell.methods.curricula.ttc.settings import CleaningSettings, RetrievalSettings
from stepwell.methods.curricula.ttc.store import embeddings
from stepwell.methods.curricula.ttc.vectors import Vectors, checked_matrix

if TYPE_CHECKING:
    from stepwell.methods.curricula.ttc.embedders import Embedder


def cleaned(
    corpus: Sequence[Task], targets: Sequence[Task], settings: CleaningSettings
) -> tuple[list[Task], dict[str, int]]:
    """The corpus without duplicates and copies of the targets, as the settings ask, and how many of each went."""
    copies = copies_of(corpus, targets) if settings.decontaminate else set()
    rest = [task for index, task in enumerate(corpus) if index not in copies]
    repeated = duplicates(rest) if settings.deduplicate else set()
    if settings.decontaminate:
        log.info("Removed %d targets and near-copies of them from the corpus.", len(copies))
    if settings.deduplicate:
        log.info("Removed %d duplicates from the corpus.", len(repeated))
    if not rest:
        raise InputError("The corpus is empty once the targets and their near-copies are removed. Give other --data.")
    kept = [task for index, task in enumerate(rest) if index not in repeated]
    return kept, {"target_copies_removed": len(copies), "duplicates_removed": len(repeated)}


class Retriever:
    def __init__(
        self,
        corpus: Sequence[Task],
        targets: Sequence[Task],
        embedder: "Embedder",
        settings: RetrievalSettings,
        device: str,
    ) -> None:
        self.corpus, self.targets, self.settings = corpus, targets, settings
        matrix = embeddings(corpus, embedder)
        self._targets = checked_matrix(np.array(embeddings(targets, embedder)), "target", matrix.shape[1])
        self._vectors = Vectors(checked_matrix(matrix, "corpus"), device if device.startswith("cuda") else None)

    def pick(self, count: int, seed: int, allowed: np.ndarray | None = None) -> list[int]:
        """Positions in the corpus, in order. Without repeats, a small corpus gives fewer than `count`."""
        settings = self.settings
        allowed = np.ones(len(self.corpus), bool) if allowed is None else allowed
        if settings.selector == "random":
            rng = np.random.default_rng(derive_seed(seed, "selection"))
            return rng.permutation(np.flatnonzero(allowed))[:count].tolist()
        if settings.selector == "nearest":
            return nearest_picks(self._vectors, self._targets, count, allowed)
        picks = []
        greedy = sift_picks(self._vectors, self._targets, settings.regularization, allowed, repeats=settings.repeats)
        with progress_bar("Selecting", count) as advance:
            for pick in islice(greedy, count):
                picks.append(pick)
                advance(1)
        return picks

    def explain(self, picks: Sequence[int]) -> list[Row]:
        """Each pick's nearest target, and the targets' mean variance once it has been learnt."""
        posterior, notes = Posterior(self._targets, self.settings.regularization), []
        for pick in picks:
            row = self._vectors.matrix[pick].astype(np.float64)
            posterior.observe(row)
            similarity = self._targets @ row
            nearest = self.targets[int(similarity.argmax())]
            notes.append(
                {
                    "nearest_target_id": nearest.id,
                    "nearest_target": nearest.question,
                    "similarity": float(similarity.max()),
                    "uncertainty": posterior.uncertainty,
                }
            )
        return notes
