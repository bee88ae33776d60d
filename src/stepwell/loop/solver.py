"""The policy in training, as a method's levers see it, and the tally of the work that they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stepwell.core.records import Group, Task
from stepwell.engine.learner import Learner
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampling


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
class TrainedSolver:
    responder: Responder
    learner: Learner
    sampling: Sampling
    extra: ExtraWork = field(default_factory=ExtraWork)

    def ask(self, tasks: Sequence[Task], count: int, seed: int, temperature: float | None = None) -> list[Group]:
        sampling = self.sampling if temperature is None else replace(self.sampling, temperature=temperature)
        return self.extra.counted(self.responder.respond(tasks, count, sampling, seed))

    def fits(self, task: Task) -> bool:
        return self.responder.fits(task)

    def begin_phase(self) -> None:
        self.learner.begin_phase()
