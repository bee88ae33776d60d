"""The parts that a method may supply beside its curriculum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from stepwell.core.open_records import Metrics, State, Summary, Tables
from stepwell.core.records import Group, Task, Verdict
from stepwell.core.reward import Reward
from stepwell.core.sample import Sample

Gate = Callable[[Group], bool]
"""Whether a scored group reaches the update. A step samples more in place of those that don't."""


@dataclass(frozen=True)
class Step:
    number: int
    sampled: Sequence[Group]
    admitted: Sequence[Group]
    imitated: Sequence[tuple[Task, Sample]] = ()
    """These are known once the update is made."""

    @property
    def trained(self) -> list[Task]:
        return [*(group.task for group in self.sampled), *(task for task, _ in self.imitated)]

    def place_of(self, group: Group) -> int | None:
        """Among the admitted groups. Samples with that number share a mini-batch, and so their prompt."""
        return next((place for place, other in enumerate(self.admitted) if other is group), None)


class Hook:
    """Follows a run from step to step. Scorers and algorithms do so too."""

    name: ClassVar[str]
    """The key of its state in a checkpoint."""

    def before_step(self, number: int) -> None:
        """Steps count from 1."""

    def before_update(self, step: Step) -> Metrics:
        """Returns figures for the step's line in metrics.jsonl, as `after_step` does."""
        return {}

    def after_step(self, step: Step) -> Metrics:
        return {}

    @property
    def stops(self) -> bool:
        """Whether the run should end before its last step."""
        return False

    @property
    def closing_rollouts(self) -> int:
        """What it will sample after the last step, for which a time budget must leave room."""
        return 0

    def conclude(self) -> Summary:
        """May still change the weights that become the result. Returns entries for summary.json."""
        return {}

    def tables(self) -> Tables:
        return {}

    def final_tables(self) -> Tables:
        """Rows about the result, once that is saved."""
        return {}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """Restores what `state_dict` returned."""


class Scorer(Hook):
    """Scores groups in training; as it stands, by the grader's own verdicts. Evaluation always uses those."""

    name = "scoring"

    def __init__(self, grader: Reward) -> None:
        self.grader = grader

    def verdicts(self, groups: Sequence[Group], seed: int) -> list[list[Verdict]]:
        return self.grader.verdicts(groups)
