"""The synthesizer's policy: a second adapter, a second model, or an endpoint."""

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from stepwell.curricula.context import Author
from stepwell.endpoint import CONCURRENT_REQUESTS, ChatEndpoint, RequestFailed
from stepwell.engine.assembly import build_learner, build_responder, sampling_of
from stepwell.engine.backend import choose_backend
from stepwell.engine.learner import Learner
from stepwell.engine.loading import add_adapter, load_for_inference, load_policy, load_tokenizer
from stepwell.engine.policy import Policy
from stepwell.engine.responder import Responder
from stepwell.engine.sampling import Sampling
from stepwell.errors import StepwellError
from stepwell.runs.folder import model_source
from stepwell.settings.commands import TrainSettings
from stepwell.tasks.records import Group, Rollout, Task
from stepwell.training.solver import ExtraWork, TrainedSolver

ADAPTER = "synthesizer"
REQUEST_SECONDS, RETRIES = 300, 3


def build_author(settings: TrainSettings, solver: TrainedSolver) -> Author:
    s, first = settings, solver.learner.policy
    if s.synthesizer_url:
        endpoint = ChatEndpoint(
            s.synthesizer_url,
            str(s.synthesizer_model),
            key_env=s.synthesizer_key_env,
            seconds=REQUEST_SECONDS,
            retries=RETRIES,
        )
        return EndpointAuthor(endpoint, sampling_of(s, "synthesizer_"), solver.extra)
    policy, tokenizer = _second_policy(s, first), solver.responder.prompter.tokenizer
    own: dict[str, Any] = {"system_prompt": "", "reply_start": "", "stop": [], "temperature": s.synthesizer_temperature}
    own["mini_batches"] = min(s.mini_batches, s.synthesizer_questions or 1)
    if s.synthesizer_model:
        tokenizer = load_tokenizer(model_source(s.synthesizer_model))
        own |= {"chat": bool(tokenizer.chat_template), "thinking": None, "chat_template_args": {}}
    s = s.model_copy(update=own)
    backend = choose_backend(policy, fast_paths=s.fast_paths, decode_rows=s.decode_rows)
    learner = build_learner(s, policy, backend.update_pass) if s.synthesizer_steps else None
    first.activate()
    responder = build_responder(s, policy, tokenizer, backend.sampler)
    return LocalAuthor(responder, sampling_of(s, "synthesizer_"), learner, s.synthesizer_lr or 0.0, solver.extra)


def _second_policy(s: TrainSettings, first: Policy) -> Policy:
    alpha = s.lora_alpha or 2 * s.lora_rank
    if s.synthesizer_model:
        source = model_source(s.synthesizer_model)
        if not s.synthesizer_steps:
            return load_for_inference(source, first.hardware)
        return load_policy(source, first.hardware, lora_rank=s.lora_rank, lora_alpha=alpha, seed=s.seed)
    if first.adapter is None:
        return Policy(copy.deepcopy(first.owner), first.hardware)
    return Policy(add_adapter(first.owner, ADAPTER, s.lora_rank, alpha, s.seed), first.hardware)


@dataclass(frozen=True)
class LocalAuthor:
    responder: Responder
    sampling: Sampling
    learner: Learner | None
    """None if it is frozen."""
    rate: float
    extra: ExtraWork

    def write(self, prompts: Sequence[Task], count: int, seed: int) -> list[Group]:
        return self.extra.counted(self.responder.respond(prompts, count, self.sampling, seed))

    def learn(self, groups: Sequence[Group]) -> dict[str, Any]:
        return self.learner.update(groups, self.rate) if self.learner else {}

    def begin_phase(self) -> None:
        if self.learner:
            self.learner.begin_phase()

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.learner.policy.weights(), **self.learner.state_dict()} if self.learner else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.learner:
            self.learner.policy.load_weights(state["weights"])
            self.learner.load_state_dict(state)


@dataclass(frozen=True)
class EndpointAuthor:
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

    def learn(self, groups: Sequence[Group]) -> dict[str, Any]:
        return {}

    def begin_phase(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
