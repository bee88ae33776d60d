"""The synthesizer's policy: one in this process, or one behind an endpoint."""

from dataclasses import replace
from typing import Any

from stepwell.core import Model
from stepwell.core.endpoint import Endpoint
from stepwell.engine.learner import Learner
from stepwell.loop import Context
from stepwell.methods.synthesis.settings import SynthesizerSettings
from stepwell.rollouts.endpoint import EndpointModel
from stepwell.runs.folder import model_source

ROLE = "synthesizer"
SECONDS, RETRIES = 300, 3
PROMPT_TOKENS = 2048
"""Room for the instruction and examples, beside the target."""


def synthesizer_model(context: Context) -> tuple[Model, Learner | None]:
    """One that is frozen has no learner."""
    s, config = context.config.part(SynthesizerSettings), context.config.policy_config()
    longest = s.synthesizer_max_new_tokens
    sampling = replace(config.sampling, temperature=s.synthesizer_temperature, max_new_tokens=longest)
    if s.synthesizer_url:
        endpoint = Endpoint(s.synthesizer_url, key_env=s.synthesizer_key_env, seconds=SECONDS, retries=RETRIES)
        name, flag = str(s.synthesizer_model), "--synthesizer-max-new-tokens"
        return EndpointModel(name, endpoint, sampling.temperature, longest, limit_flag=flag), None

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
