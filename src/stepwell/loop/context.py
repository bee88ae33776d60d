"""What a method's parts may draw on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from stepwell.core import Gate, Group, Guidance, ModelFacts, Reward, Task
from stepwell.kinds import instructions
from stepwell.loop.config import RunConfig
from stepwell.loop.plan import Plan

if TYPE_CHECKING:
    from stepwell.engine.learner import Learner
    from stepwell.rollouts.engines import Engines
    from stepwell.rollouts.local import LocalModel


@dataclass
class ExtraWork:
    """Work beyond a step's own groups, which waits here for the next line of metrics."""

    rollouts: int = 0
    generated_tokens: int = 0
    seconds: float = 0.0
    """Only what passed between steps."""

    def counted(self, groups: list[Group]) -> list[Group]:
        self.rollouts += sum(len(group.rollouts) for group in groups)
        self.generated_tokens += sum(group.generated_tokens for group in groups)
        return groups

    def take(self) -> "ExtraWork":
        taken = replace(self)
        self.rollouts, self.generated_tokens, self.seconds = 0, 0, 0.0
        return taken


@dataclass(frozen=True, kw_only=True)
class CurriculumContext:
    """It holds nothing of the engine, so that another trainer can drive a curriculum too."""

    config: RunConfig
    data: Sequence[Task]
    targets: Sequence[Task]
    """Without their answers."""
    network: Any
    """The policy's own transformers model."""
    tokenizer: Any
    objects: dict[str, str] = field(default_factory=dict)
    """By setting, what tells the user's Python objects from those of other runs."""
    may_train_on: Callable[[Sequence[Task]], list[Task]] = lambda _: []
    """Of tasks that are made during the run, those that fit and are not held out."""


@dataclass(frozen=True, kw_only=True)
class Context(CurriculumContext):
    facts: ModelFacts
    model: "LocalModel"
    learner: "Learner"
    engines: "Engines"
    grader: Reward
    gates: Sequence[Gate]
    plan: Plan
    extra: ExtraWork = field(default_factory=ExtraWork)
    selected: Sequence[Task] = ()
    """For algorithms: the part of the data that the curriculum begins with, if it leaves the rest aside."""

    def prompting(self, instruction: str | None, reply_start: str) -> "LocalModel":
        """The policy, asked in other words. None is the usual instruction."""
        own_reward, boxed_only = not self.config.usual_instruction, self.config.answer_format == "boxed"
        texts = instructions(instruction, large=self.facts.large, own_reward=own_reward, boxed_only=boxed_only)
        return replace(self.model, renderer=self.model.renderer.prompting(texts, reply_start))

    def ask(
        self,
        tasks: Sequence[Task],
        count: int,
        seed: int,
        temperature: float | None = None,
        guidance: Sequence[Guidance] = (),
    ) -> list[Group]:
        """Unscored groups beyond the step's own. They count in the run's cost."""
        model = self.model if temperature is None else self.model.at_temperature(temperature)
        return self.extra.counted(model.rollouts(tasks, count, seed, guidance))

    def ask_greedily(self, tasks: Sequence[Task], guidance: Sequence[Guidance] = ()) -> list[Group]:
        return self.ask(tasks, 1, seed=0, temperature=0, guidance=guidance)
