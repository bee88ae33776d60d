"""Two sources, one after the other."""

from collections.abc import Sequence
from typing import Any

from stepwell.core.curriculum import Curriculum, Phased, side_step
from stepwell.core.records import Group, Task


class Staged(Phased):
    def __init__(self, first: Curriculum, second: Curriculum, switch_step: int) -> None:
        self.stages, self.switch_step = (first, second), switch_step
        self._taken = 0

    @property
    def _current(self) -> Curriculum:
        return self.stages[self._taken >= self.switch_step]

    @property
    def refill_budget(self) -> int:  # type: ignore[override]
        return self._current.refill_budget

    def side_step(self) -> str | None:
        return side_step(self._current)

    def propose(self, count: int) -> list[Task]:
        return self._current.propose(count)

    def admit(self, group: Group) -> bool:
        return self._current.admit(group)

    def observe(self, groups: Sequence[Group]) -> None:
        self._current.observe(groups)
        self._taken += 1

    def metrics(self) -> dict[str, Any]:
        stage = self._taken > self.switch_step
        return self.stages[stage].metrics() | {"stage": 1 + stage}

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return self.stages[0].tables() | self.stages[1].tables()

    def state_dict(self) -> dict[str, Any]:
        return {"taken": self._taken, "stages": [stage.state_dict() for stage in self.stages]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._taken = state["taken"]
        for stage, own in zip(self.stages, state["stages"], strict=True):
            stage.load_state_dict(own)
