"""Curricula propose tasks and observe the results. They know nothing of the engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from stepwell.core.open_records import Metrics, State, Tables
from stepwell.core.records import Group, Task


class Curriculum(ABC):
    refill_budget: int = 1
    """A step may sample this many times its number of prompts to replace groups that are not admitted."""

    @abstractmethod
    def propose(self, count: int) -> list[Task]:
        """The next `count` tasks to sample."""

    def admit(self, group: Group) -> bool:
        """Whether a scored group takes part in the update."""
        return True

    def observe(self, groups: Sequence[Group]) -> None:  # noqa: B027
        """Called once a step with every scored group, admitted or not."""

    def metrics(self) -> Metrics:
        """Figures for the step's line in metrics.jsonl."""
        return {}

    def tables(self) -> Tables:
        """Rows to keep in the run folder, each list as NAME.jsonl. They are written at the start and the end."""
        return {}

    def state_dict(self) -> State:
        """All that an exact resume needs, as tensors and plain Python values."""
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027
        """Restores what `state_dict` returned."""


class Picker(Curriculum):
    """A curriculum over a list of tasks, which a source may replace."""

    tasks: Sequence[Task]

    def restart(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks


class Source(Curriculum):
    """Makes or finds the tasks for a picker, and leaves to that whatever it doesn't override."""

    picker: Curriculum

    @property
    def refill_budget(self) -> int:  # type: ignore[override]
        return self.picker.refill_budget

    @property
    def selected(self) -> Sequence[Task]:
        """The part of the data that it begins with, if it leaves the rest aside."""
        return ()

    def side_step(self) -> str | None:
        """Does one piece of the source's own work and says what it was. None means that the solver's step is next.

        The run may be saved after each piece.
        """
        return side_step(self.picker)

    def propose(self, count: int) -> list[Task]:
        return self.picker.propose(count)

    def admit(self, group: Group) -> bool:
        return self.picker.admit(group)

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


def side_step(curriculum: Curriculum) -> str | None:
    return curriculum.side_step() if isinstance(curriculum, Source) else None


def selected_by(curriculum: Curriculum) -> Sequence[Task]:
    return curriculum.selected if isinstance(curriculum, Source) else ()
