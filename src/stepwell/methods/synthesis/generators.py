"""The synthesizer's policy: one in this process, or one behind an endpoint."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from stepwell.core import Group, Model, Rollout, Sampling, StepwellError, Task
from stepwell.core.endpoint import CONCURRENT_REQUESTS, ChatEndpoint, RequestFailed
from stepwell.engine.learner import Learner
from stepwell.loop import Context
from stepwell.methods.synthesis.settings import SynthesizerSettings
from stepwell.runs.folder import model_source

ROLE = "synthesizer"
SECONDS, RETRIES = 300, 3
PROMPT_TOKENS = 2048
"""Room for the instruction and examples, beside the target."""


@dataclass(frozen=True)
class EndpointGenerator:
    endpoint: ChatEndpoint
    sampling: Sampling

    def rollouts(self, tasks: Sequence[Task], count: int, seed: int) -> list[Group]:
        def group(task: Task) -> Group:
            options = {"temperature": self.sampling.temperature, "max_tokens": self.sampling.max_new_tokens}
            replies = [self.endpoint.complete(task.messages or (), **options) for _ in range(count)]
            return Group(task=task, rollouts=tuple(Rollout(text=reply) for reply in replies))

        try:
            with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
                return list(pool.map(group, tasks))
        except RequestFailed as failure:
            raise StepwellError(
                f"The synthesizer at {self.endpoint.url} failed ({failure}). Once it answers, go on with --resume."
            ) from None

    def fits(self, task: Task) -> bool:
        return True


def synthesizer_model(context: Context) -> tuple[Model, Learner | None]:
    """One that is frozen has no learner."""
    s, config = context.config.part(SynthesizerSettings), context.config.policy_config()
    longest = s.synthesizer_max_new_tokens
    sampling = replace(config.sampling, temperature=s.synthesizer_temperature, max_new_tokens=longest)
    if s.synthesizer_url:
        url, model, key = s.synthesizer_url, str(s.synthesizer_model), s.synthesizer_key_env
        return EndpointGenerator(
            ChatEndpoint(url, model, key_env=key, seconds=SECONDS, retries=RETRIES), sampling
        ), None

    facts = context.engines.load_second(ROLE, model_source(s.synthesizer_model), bool(s.synthesizer_steps))
    room = max(1, min(facts.context - longest, config.prompt.max_prompt_tokens + PROMPT_TOKENS))
    prompt: dict[str, Any] = {"system_prompt": "", "reply_start": "", "stop": [], "max_prompt_tokens": room}
    if s.synthesizer_model:
        prompt |= {"chat": facts.has_chat_template, "thinking": None, "chat_template_args": {}}
    update = config.update if s.synthesizer_steps else None
    config = replace(
        config,
        prompt=config.prompt.model_copy(update=prompt),
        update=update and update.model_copy(update={"mini_batches": min(update.mini_batches, s.synthesizer_questions)}),
        sampling=sampling,
        longest_completion=longest,
    )
    return context.engines.equip(ROLE, config)
