"""What the user gave a run, and the way from that to a recipe."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from stepwell.core import Reward
from stepwell.loop import Method, Problems, Recipe, RunConfig
from stepwell.loop.problems import Inputs, problems_of
from stepwell.methods.config import check_inputs, without_idle
from stepwell.methods.registry import find_method


@dataclass(frozen=True, kw_only=True)
class Job:
    inputs: Inputs
    grader: Reward
    picker: Any = None
    """The user's own, if it was passed from Python."""
    stated: Collection[str] = ()
    """The settings that somebody chose, unlike those that a run's file merely lists."""
    has_begun: bool = False
    problems: Problems | None = None
    """Given, for a run inside another."""

    def prepared(self, config: RunConfig) -> tuple[RunConfig, Method, Problems]:
        """All that needs no model, so that bad input is refused before one loads."""
        method = find_method(config.method, self.picker)
        config = without_idle(config, method, self.stated)
        if self.problems:
            return config, method, self.problems
        check_inputs(config, method)
        problems = problems_of(self.inputs, config, self.grader, votes=method.votes, needs_corpus=method.needs_corpus)
        return config, method, method.prepared(config, problems)


Load = Callable[[RunConfig, Method, Problems], Recipe]
"""Loads the model, and resolves the config by it."""
