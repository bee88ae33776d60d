"""Admits the groups on which the solver is neither sure nor lost."""

from collections.abc import Sequence
from statistics import fmean

from stepwell.core.curriculum import Picker, Source
from stepwell.core.open_records import Metrics, State, Tables
from stepwell.core.records import Group, Task


def on_frontier(agreement: float, width: float) -> bool:
    return abs(agreement - 0.5) <= width + 1e-9


class Frontier(Source):
    def __init__(self, picker: Picker, width: float, refill_budget: int) -> None:
        self.picker, self.width = picker, width
        self.refill_budget = refill_budget if width < 0.5 else picker.refill_budget

    def propose(self, count: int) -> list[Task]:
        return self.picker.propose(count) if self.picker.tasks else []

    def admit(self, group: Group) -> bool:
        return bool(group.rewards) and on_frontier(fmean(group.rewards), self.width) and self.picker.admit(group)

    def observe(self, groups: Sequence[Group]) -> None:
        self.picker.observe(groups)

    def metrics(self) -> Metrics:
        return self.picker.metrics()

    def tables(self) -> Tables:
        return self.picker.tables()

    def state_dict(self) -> State:
        return {"picker": self.picker.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.picker.load_state_dict(state["picker"])
