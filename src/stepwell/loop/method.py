"""What a method is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from stepwell.core import Curriculum, Gate, Hook, ModelFacts, Picker, Scorer, Summary, Task
from stepwell.core.settings import Settings
from stepwell.loop.algorithm import Algorithm
from stepwell.loop.config import RunConfig
from stepwell.loop.context import Context, CurriculumContext
from stepwell.loop.problems import Problems
from stepwell.reports.sections import Section

MakePicker = Callable[[Sequence[Task]], Picker]
MakeSource = Callable[[CurriculumContext, MakePicker], Curriculum]


@dataclass(frozen=True, kw_only=True)
class Method:
    """Methods combine as long as no two of them set the same single part."""

    scorer: Callable[[Context], Scorer] | None = None
    picker: Callable[[CurriculumContext, Sequence[Task]], Picker] | None = None
    source: MakeSource | None = None
    gates: tuple[Gate, ...] = ()
    algorithms: tuple[Callable[[Context], Algorithm], ...] = ()
    hooks: tuple[Callable[[Context, Problems], Hook], ...] = ()
    """Only these are shown the targets' answers, to measure with."""

    settings: tuple[type[Settings], ...] = ()
    defaults: tuple[Callable[[RunConfig, "Method", ModelFacts], RunConfig], ...] = ()
    """Each is given the whole method. Of two that derive one setting, the later decides."""
    choices: tuple[Callable[[RunConfig, Problems], RunConfig], ...] = ()
    """Defaults that follow from the problems. They come before those that follow from the model."""
    preparations: tuple[Callable[[RunConfig, "Method", Problems], Problems], ...] = ()
    """Checks and changes of the problems, before the model loads."""
    sections: tuple[Section, ...] = ()
    resume_hint: Callable[[RunConfig, Summary], str | None] | None = None
    """For a method that may end a run early: the flags that a finished run needs to go on. None if it needs none."""

    needs_corpus: bool = False
    needs_targets: bool = False
    votes: bool = False
    """Whether it asks the targets themselves, and scores them without answers."""
    is_single_turn: bool = False
    """Whether it writes a part of the reply, which would teach the model to go without its tools."""
    selective: bool = False
    """Whether it passes over most of the tasks that it is offered."""

    def resolved(self, config: RunConfig, model: ModelFacts) -> RunConfig:
        for derive in reversed(self.defaults):
            config = derive(config, self, model)
        return config.resolved(model)

    def fitted(self, config: RunConfig, problems: Problems) -> RunConfig:
        for choose in self.choices:
            config = choose(config, problems)
        return config

    def prepared(self, config: RunConfig, problems: Problems) -> Problems:
        for prepare in self.preparations:
            problems = prepare(config, self, problems)
        return problems

    def curriculum(self, context: CurriculumContext) -> Curriculum:
        picker = self.picker
        assert picker
        if self.source:
            return self.source(context, lambda tasks: picker(context, tasks))
        return picker(context, context.data)


@dataclass(frozen=True)
class Recipe:
    """All that a trainer is built from. Its config is resolved."""

    method: Method
    problems: Problems
    context: Context
    reasons: dict[str, str] = field(default_factory=dict)
    """For each part of the method that the user didn't name."""


def more_steps(config: RunConfig, summary: Summary) -> str | None:
    if config.minutes and summary.get("minutes", 0) >= config.minutes:
        return "more --minutes"
    return "more --steps" if summary["cost"]["steps"] == config.steps else None
