"""What a method is, and what its parts may draw on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from stepwell.core import Curriculum, Gate, Hook, Picker, Reward, Scorer, Summary, Task
from stepwell.core.given import Derive, Given
from stepwell.core.settings import Settings
from stepwell.loop.plan import Plan
from stepwell.loop.problems import Problems
from stepwell.loop.solver import Collector, Solver
from stepwell.reports.sections import Section
from stepwell.runs.folder import RunFolder


@dataclass(frozen=True)
class Context:
    given: Given
    """Fitted to the model. A part takes its own settings from it with `part`."""
    data: Sequence[Task]
    targets: Sequence[Task]
    """Without their answers."""
    model: Any
    tokenizer: Any
    grader: Reward
    solver: Solver
    gates: Sequence[Gate] = ()
    objects: dict[str, str] = field(default_factory=dict)
    """By setting, what tells the user's Python objects from those of other runs."""
    plan: Plan = field(default_factory=Plan)
    """Left empty where another trainer takes the steps."""

    @property
    def seed(self) -> int:
        return self.given["seed"]


MakePicker = Callable[[Sequence[Task]], Picker]
MakeSource = Callable[[Context, MakePicker], Curriculum]
Execute = Callable[[Given, RunFolder, Problems], Summary]
Trait = Literal["needs data", "needs targets", "asks targets", "selective", "samples nothing", "self-tuning"]


@dataclass(frozen=True, kw_only=True)
class Method:
    """Methods combine as long as no two of them set the same single part."""

    scorer: Callable[[Context], Scorer] | None = None
    picker: Callable[[Context, Sequence[Task]], Picker] | None = None
    source: MakeSource | None = None
    collector: Callable[[Context], Collector] | None = None
    gates: tuple[Gate, ...] = ()
    hooks: tuple[Callable[[Context, Problems], Hook], ...] = ()
    """Only these are shown the targets' answers, to measure with."""

    settings: tuple[type[Settings], ...] = ()
    defaults: Mapping[str, Derive] = field(default_factory=dict)
    """For settings that others declare."""
    traits: frozenset[Trait] = frozenset()
    """A selective method passes over most of the tasks that it is offered."""
    sections: tuple[Section, ...] = ()

    preparations: tuple[Callable[[Given, Problems], Problems], ...] = ()
    """Checks and changes of the problems, before the model loads."""
    runner: Callable[[Execute, Given, RunFolder, Problems], Summary] | None = None
    """For a method that makes several runs of one."""
    way_on: Callable[[Given, Summary], str | None] | None = None
    """For a method that may end a run early: the flags that a finished run needs to go on. None if it needs none."""

    def prepared(self, given: Given, problems: Problems) -> Problems:
        for prepare in self.preparations:
            problems = prepare(given, problems)
        return problems

    def curriculum(self, context: Context) -> Curriculum:
        picker = self.picker
        assert picker
        return (
            self.source(context, lambda tasks: picker(context, tasks)) if self.source else picker(context, context.data)
        )


def more_steps(given: Given, summary: Summary) -> str | None:
    if given["minutes"] and summary.get("minutes", 0) >= given["minutes"]:
        return "more --minutes"
    return "more --steps" if summary["cost"]["steps"] == given["steps"] else None
