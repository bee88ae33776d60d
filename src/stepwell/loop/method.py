"""What a method's levers may draw on. The engine stays behind these interfaces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from stepwell.core.curriculum import Picker
from stepwell.core.records import Group, Task
from stepwell.core.reward import Reward
from stepwell.settings.commands import TrainSettings


class Solver(Protocol):
    """The policy in training."""

    def ask(self, tasks: Sequence[Task], count: int, seed: int, temperature: float | None = None) -> list[Group]:
        """Unscored groups beyond the step's own. They count in the run's cost."""

    def fits(self, task: Task) -> bool:
        """Whether the task's prompt is within the limit."""

    def begin_phase(self) -> None: ...


class Generator(Protocol):
    """A second policy, which writes tasks."""

    def write(self, prompts: Sequence[Task], count: int, seed: int) -> list[Group]: ...

    def fits(self, prompt: Task) -> bool: ...

    def learn(self, groups: Sequence[Group]) -> dict[str, Any]:
        """One update from scored groups. Returns its figures."""

    def begin_phase(self) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Context:
    data: Sequence[Task]
    targets: Sequence[Task]
    """Without their answers."""
    settings: TrainSettings
    model: Any
    tokenizer: Any
    grader: Reward
    solver: Solver
    make_author: Callable[[], Generator]


MakePicker = Callable[[Sequence[Task], TrainSettings], Picker]
