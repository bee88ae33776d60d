"""The reward lever: how a method scores groups in training. Evaluation always uses the plain grader."""

from collections.abc import Sequence
from typing import Any

from stepwell.core.records import Group, Verdict
from stepwell.core.reward import Reward


class Scoring:
    """As it stands, the grader's own verdicts."""

    def __init__(self, grader: Reward) -> None:
        self.grader = grader

    def begin_step(self, step: int, steps: int) -> None:
        self.grader.begin_step(step, steps)

    def verdicts(self, groups: Sequence[Group], seed: int) -> list[list[Verdict]]:
        return self.grader.verdicts(groups)

    def observe(self, groups: Sequence[Group]) -> None:
        """Called once a step, after the update, with every scored group."""

    def metrics(self) -> dict[str, Any]:
        return self.grader.metrics()

    def summary(self) -> dict[str, Any]:
        """Entries for summary.json."""
        return {}

    def final_tables(self) -> dict[str, list[dict[str, Any]]]:
        """Rows about the trained model, each list to be kept as NAME.jsonl."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores what `state_dict` returned."""
