"""The policy in training, as a method's parts see it, and the tally of the work that they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from stepwell.core import Group, Hook, Rollout, Task

if TYPE_CHECKING:
    from stepwell.engine.engines import Engines, PolicyConfig
    from stepwell.engine.learner import Learner
    from stepwell.engine.responder import Responder
    from stepwell.engine.sampling import Progress, Sampling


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


@dataclass(frozen=True)
class Solver:
    responder: "Responder"
    learner: "Learner"
    sampling: "Sampling"
    engines: "Engines"
    config: "PolicyConfig"
    """These two are for a method that needs a second policy."""
    extra: ExtraWork = field(default_factory=ExtraWork)

    def ask(self, tasks: Sequence[Task], count: int, seed: int, temperature: float | None = None) -> list[Group]:
        """Unscored groups beyond the step's own. They count in the run's cost."""
        sampling = self.sampling if temperature is None else replace(self.sampling, temperature=temperature)
        return self.extra.counted(self.responder.respond(tasks, count, sampling, seed))

    def lesson(self, task: Task, text: str, weight: float = 1.0) -> Group | None:
        """A whole reply to imitate. One longer than a response may be would teach the model to be cut off."""
        prompter = self.responder.prompter
        if len(tokens := prompter.reply_tokens(text)) >= self.sampling.max_new_tokens:
            return None
        reply = Rollout(text=text, token_ids=(*tokens, prompter.end_token))
        return Group(task=task, rollouts=(reply,), prompt_ids=prompter.encode(task), imitated=True, weight=weight)


class Collector(Hook):
    """Asks a step's tasks; as it stands, for one group each."""

    name = "collector"
    least_batches = 1
    """Mini-batches in a step, for a collector that adds lessons enough for several."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    @property
    def samples(self) -> bool:
        """Whether the coming step asks any tasks. One that doesn't has only lessons."""
        return True

    def collect(self, tasks: Sequence[Task], count: int, seed: int, progress: "Progress") -> list[Group]:
        return self.solver.responder.respond(tasks, count, self.solver.sampling, seed, progress)
