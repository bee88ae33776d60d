"""What the user gave a run, and the way from that to a recipe."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from stepwell.core import Reward, log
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
    _split: dict[tuple[bool, bool], Problems] = field(default_factory=dict, init=False)
    """Finding the copies in a large file takes a while, so each split is made once."""

    def prepared(
        self, config: RunConfig, first: Callable[[Problems], Problems] = lambda problems: problems
    ) -> tuple[RunConfig, Method, Problems]:
        """All that needs no model, so that bad input is refused before one loads."""
        method = find_method(config.method, self.picker)
        config = without_idle(config, method, self.stated)
        if self.problems:
            return method.fitted(config, self.problems), method, self.problems
        check_inputs(config, method)
        if config.targets and config.data and not method.source:
            log.warning("This method trains on --data alone. Use --method ttc to aim at --targets.")
        votes, needs_corpus = key = method.votes, method.needs_corpus
        if key not in self._split:
            self._split[key] = problems_of(self.inputs, config, self.grader, votes=votes, needs_corpus=needs_corpus)
        problems = method.prepared(config, first(self._split[key]))
        return method.fitted(config, problems), method, problems


Load = Callable[[RunConfig, Method, Problems], Recipe]
"""Loads the model, and resolves the config by it."""
