"""The synthesizer's policy: one in this process, or one behind an endpoint."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from stepwell.core.endpoint import CONCURRENT_REQUESTS, ChatEndpoint, RequestFailed
from stepwell.core.errors import StepwellError
from stepwell.core.records import Group, Rollout, Task
from stepwell.engine.assembly import sampling_of
from stepwell.engine.engines import Engines
from stepwell.engine.learner import Learner
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampling
from stepwell.loop.method import Generator
from stepwell.loop.solver import ExtraWork
from stepwell.settings.commands import TrainSettings

SECONDS, RETRIES = 300, 3


def build_author(settings: TrainSettings, engines: Engines, extra: ExtraWork) -> Generator:
    s, sampling = settings, sampling_of(settings, "synthesizer_")
    if not s.synthesizer_url:
        responder, learner = engines.synthesizer(s)
        return LocalGenerator(responder, sampling, learner, s.synthesizer_lr or 0.0, extra)
    endpoint = ChatEndpoint(
        s.synthesizer_url, str(s.synthesizer_model), key_env=s.synthesizer_key_env, seconds=SECONDS, retries=RETRIES
    )
    return EndpointGenerator(endpoint, sampling, extra)


@dataclass(frozen=True)
class LocalGenerator:
    responder: Responder
    sampling: Sampling
    learner: Learner | None
    """None if it is frozen."""
    rate: float
    extra: ExtraWork

    def write(self, prompts: Sequence[Task], count: int, seed: int) -> list[Group]:
        return self.extra.counted(self.responder.respond(prompts, count, self.sampling, seed))

    def fits(self, prompt: Task) -> bool:
        return self.responder.fits(prompt)

    def learn(self, groups: Sequence[Group]) -> dict[str, Any]:
        return self.learner.update(groups, self.rate) if self.learner else {}

    def begin_phase(self) -> None:
        if self.learner:
            self.learner.begin_phase()

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.learner.weights(), **self.learner.state_dict()} if self.learner else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.learner:
            self.learner.load_weights(state["weights"])
            self.learner.load_state_dict(state)


@dataclass(frozen=True)
class EndpointGenerator:
    endpoint: ChatEndpoint
    sampling: Sampling
    extra: ExtraWork

    def write(self, prompts: Sequence[Task], count: int, seed: int) -> list[Group]:
        def group(task: Task) -> Group:
            options = {"temperature": self.sampling.temperature, "max_tokens": self.sampling.max_new_tokens}
            replies = [self.endpoint.complete(task.messages or (), **options) for _ in range(count)]
            return Group(task=task, rollouts=tuple(Rollout(text=reply) for reply in replies))

        try:
            with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
                return self.extra.counted(list(pool.map(group, prompts)))
        except RequestFailed as failure:
            raise StepwellError(
                f"The synthesizer at {self.endpoint.url} failed ({failure}). Once it answers, go on with --resume."
            ) from None

    def fits(self, prompt: Task) -> bool:
        return True

    def learn(self, groups: Sequence[Group]) -> dict[str, Any]:
        return {}

    def begin_phase(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
