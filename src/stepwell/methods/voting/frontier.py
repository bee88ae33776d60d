"""Admits the groups on which the solver is neither sure nor lost."""

from statistics import fmean

from stepwell.core import Group, Picker, Source, Task


def on_frontier(agreement: float, width: float) -> bool:
    return abs(agreement - 0.5) <= width + 1e-9


class Frontier(Source):
    picker: Picker

    def __init__(self, picker: Picker, width: float, refill_budget: int) -> None:
        self.picker, self.width, self._budget = picker, width, refill_budget

    @property
    def refill_budget(self) -> int:  # type: ignore[override]
        return self._budget if self.width < 0.5 else self.picker.refill_budget

    def propose(self, count: int) -> list[Task]:
        return self.picker.propose(count) if self.picker.tasks else []

    def admit(self, group: Group) -> bool:
        return bool(group.rewards) and on_frontier(fmean(group.rewards), self.width) and self.picker.admit(group)
