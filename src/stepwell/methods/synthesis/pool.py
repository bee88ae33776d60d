"""What the sources of variants share: the solver trains on a pool of variants and targets, made anew each iteration."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Generic, TypeVar

from stepwell.core import Group, Metrics, State, Task, derive_seed
from stepwell.loop import Context, MakePicker
from stepwell.methods.curricula.uniform import Uniform
from stepwell.methods.synthesis.variants import Variant
from stepwell.methods.voting.frontier import Frontier

Entry = TypeVar("Entry")
"""What a checkpoint keeps of a task in the pool."""


class Pool(Frontier, Generic[Entry]):
    def __init__(self, context: Context, picker: MakePicker, width: float) -> None:
        super().__init__(picker([]), width, context.config.refill_budget)
        self.context = context
        self.entries: list[Entry] = []
        self.solver_steps = 0
        self._real = Uniform(context.targets, derive_seed(context.config.seed, "real"))
        self._synthetic_share: float | None = None

    @abstractmethod
    def task_of(self, entry: Entry) -> Task: ...

    @abstractmethod
    def variant_of(self, entry: Entry) -> Variant | None: ...

    @abstractmethod
    def score(self, variant: Variant, group: Group) -> None:
        """Called whenever the solver has tried the variant."""

    def next_targets(self, count: int) -> list[int]:
        """Their places among the targets."""
        place = {id(task): index for index, task in enumerate(self.context.targets)}
        return [place[id(task)] for task in self._real.propose(count)]

    def refill(self, entries: list[Entry], rng: random.Random) -> None:
        rng.shuffle(entries)
        self._begin(entries)

    def _begin(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.picker.restart(list(map(self.task_of, entries)))

    def observe(self, groups: Sequence[Group]) -> None:
        super().observe(groups)
        self.solver_steps += 1
        pooled = zip(self.picker.tasks, map(self.variant_of, self.entries), strict=True)
        variants = {task.key: variant for task, variant in pooled if variant}
        for group in groups:
            if variant := variants.get(group.task.key):
                self.score(variant, group)
        gates = (self.admit, *self.context.gates)
        admitted = [group.task.key in variants for group in groups if all(gate(group) for gate in gates)]
        self._synthetic_share = fmean(admitted) if admitted else None

    def metrics(self) -> Metrics:
        return super().metrics() | {"synthetic_share": self._synthetic_share}

    def state_dict(self) -> State:
        own = {"real": self._real.state_dict(), "pool": self.entries, "solver_steps": self.solver_steps}
        return super().state_dict() | own

    def load_state_dict(self, state: State) -> None:
        """After the variants have been loaded."""
        self._real.load_state_dict(state["real"])
        self.solver_steps = state["solver_steps"]
        self._begin(state["pool"])
        super().load_state_dict(state)
