"""The retrieved curriculum, and how it is selected again as the model learns."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from stepwell.core import Group, Metrics, Picker, Source, State, Tables, Task, derive_seed
from stepwell.data.rows import task_row
from stepwell.loop import MakePicker
from stepwell.methods.curricula.ttc.retriever import Retriever

WITHIN_REACH = (0.25, 0.6)
MIN_CANDIDATES = 1000
MAX_SHIFT = 0.5


def _logit(success: Any) -> Any:
    clamped = np.clip(success, 0.05, 0.95)
    return np.log(clamped / (1 - clamped))


def updated_estimates(estimates: np.ndarray, observed: dict[int, float]) -> np.ndarray:
    """Tasks just trained on take their result. The rest move by how far those results were from their estimates."""
    if not observed:
        return estimates
    trained, results = list(observed), np.array(list(observed.values()))
    shift = np.clip(np.mean(_logit(results) - _logit(estimates[trained])), -MAX_SHIFT, MAX_SHIFT)
    updated = 1 / (1 + np.exp(-_logit(estimates) - shift))
    updated[trained] = results
    return updated


def achievable(estimates: np.ndarray) -> np.ndarray:
    """The tasks within reach, topped up with the nearest to it. Ties all count, so corpus order plays no part."""
    distance = np.abs(estimates - fmean(WITHIN_REACH))
    enough = min(MIN_CANDIDATES, (len(estimates) + 1) // 2)
    in_band = (estimates >= WITHIN_REACH[0]) & (estimates <= WITHIN_REACH[1])
    return in_band | (distance <= np.partition(distance, enough - 1)[enough - 1])


class Retrieved(Source):
    """Hands a selection to a picker. With `reselect_every`, it selects again among the tasks within reach."""

    def __init__(
        self, retriever: Retriever, make_picker: MakePicker, size: int, reselect_every: int, seed: int
    ) -> None:
        self.retriever, self.size, self.reselect_every, self.seed = retriever, size, reselect_every, seed
        self._step = 0
        self._selections = [(1, retriever.pick(size, seed))]
        self._estimates = np.full(len(retriever.corpus) if reselect_every else 0, 0.5)
        self._results: list[tuple[int, float]] = []
        self.picker: Picker = make_picker(self._latest())

    @property
    def selected(self) -> list[Task]:
        return [self.retriever.corpus[pick] for pick in dict.fromkeys(self._selections[0][1])]

    def _latest(self) -> list[Task]:
        return [self.retriever.corpus[pick] for pick in self._selections[-1][1]]

    def propose(self, count: int) -> list[Task]:
        if self.reselect_every and self._step + 1 >= self._selections[-1][0] + self.reselect_every:
            self._reselect()
        return self.picker.propose(count)

    def _reselect(self) -> None:
        results = defaultdict(list)
        for pick, success in self._results:
            results[pick].append(success)
        self._estimates = updated_estimates(self._estimates, {pick: fmean(each) for pick, each in results.items()})
        picks = self.retriever.pick(self.size, derive_seed(self.seed, self._step), achievable(self._estimates))
        self._selections.append((self._step + 1, picks))
        self._results = []
        self.picker.restart(self._latest())

    def observe(self, groups: Sequence[Group]) -> None:
        self._step += 1
        self.picker.observe(groups)
        if self.reselect_every:
            position = {self.retriever.corpus[pick].key: pick for pick in self._selections[-1][1]}
            self._results += [
                (position[group.task.key], min(1.0, max(0.0, fmean(group.successes or group.rewards))))
                for group in groups
                if group.rewards and group.task.key in position
            ]

    def metrics(self) -> Metrics:
        own = {"achievable_tasks": int(achievable(self._estimates).sum())} if self.reselect_every else {}
        return self.picker.metrics() | own

    def tables(self) -> Tables:
        rows = [
            task_row(self.retriever.corpus[pick], position) | note | {"from_step": step}
            for step, picks in self._selections
            for position, (pick, note) in enumerate(zip(picks, self.retriever.explain(picks), strict=True))
        ]
        return self.picker.tables() | {"curriculum": rows}

    def state_dict(self) -> State:
        return {
            "step": self._step,
            "selections": self._selections,
            "estimates": self._estimates.tolist(),
            "results": self._results,
            "picker": self.picker.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self._step, self._selections, self._results = state["step"], state["selections"], state["results"]
        self._estimates = np.array(state["estimates"])
        self.picker.restart(self._latest())
        self.picker.load_state_dict(state["picker"])
