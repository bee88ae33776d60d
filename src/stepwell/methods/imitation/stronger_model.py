"""The model to learn from. No question is put to it twice."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from stepwell.core import InputError, Model, Task
from stepwell.core.digests import digest
from stepwell.core.disk_cache import DiskCache
from stepwell.core.endpoint import Endpoint
from stepwell.core.thinking import outside_thinking
from stepwell.kinds import conversation, instructions, with_system_prompt
from stepwell.loop import RunConfig
from stepwell.methods.imitation.settings import ImitationSettings
from stepwell.rollouts.endpoint import EndpointModel
from stepwell.rollouts.settings import InferenceConfig

if TYPE_CHECKING:
    from stepwell.rollouts.local import LocalModel

BATCH = 32
REQUEST_SECONDS, RETRIES = 300.0, 3
UNNAMED = "default"
"""A server that holds one model takes any name."""


@dataclass
class Usage:
    asked: int = 0
    cached: int = 0
    """Of those asked."""
    generated_tokens: int = 0
    seconds: float = 0.0


class StrongerModel:
    """It is asked in the run's own words, greedily, so that its replies are ones that the policy could give."""

    def __init__(self, config: RunConfig, max_new_tokens: int) -> None:
        self.config, self.settings, self.max_new_tokens = config, config.part(ImitationSettings), max_new_tokens
        self.usage = Usage()
        self._cache = DiskCache("distilled-v1.sqlite", "replies", "reply")
        boxed_only, own_reward = config.answer_format == "boxed", config.has_own_reward
        self._instructions = instructions(config.instruction, large=True, own_reward=own_reward, boxed_only=boxed_only)

    @cached_property
    def model(self) -> Model:
        settings = self.settings
        if not settings.distill_url:
            return self._local(str(settings.distill_from))
        key_env = settings.distill_key_env
        endpoint = Endpoint(settings.distill_url, key_env=key_env, seconds=REQUEST_SECONDS, retries=RETRIES)
        return EndpointModel(settings.distill_from or UNNAMED, endpoint, temperature=0, limit_flag=None)

    def _local(self, name: str) -> "LocalModel":
        from stepwell.rollouts.loading import load_helper  # Late, since it imports torch.

        asking = self.config.model_dump(include={"device", "reply_start", "stop"})
        try:
            return load_helper(name, InferenceConfig(**asking, max_new_tokens=self.max_new_tokens))
        except InputError as error:
            raise InputError(f"Can't load --distill-from. {error} For an endpoint, add --distill-url.") from error

    def replies(self, tasks: Sequence[Task]) -> list[str]:
        """Without their reasoning. One that was cut off, or whose prompt is too long, is empty."""
        model, started = self.model, time.perf_counter()
        questions = list(map(self._question, tasks))
        keys = [self._key(question) for question in questions]
        known = self._cache.get(keys)
        missing = [(key, q) for key, q in dict(zip(keys, questions, strict=True)).items() if key not in known]
        askable = [(key, question) for key, question in missing if model.fits(question)]
        for start in range(0, len(askable), BATCH):
            batch = dict(askable[start : start + BATCH])
            rollouts = [group.rollouts[0] for group in model.rollouts(list(batch.values()), 1, seed=0)]
            texts = [outside_thinking(r.text).strip() if r.finish == "stop" else "" for r in rollouts]
            known |= dict(zip(batch, texts, strict=True))
            self._cache.put({key: known[key] for key in batch if known[key]})
            self.usage.generated_tokens += sum(rollout.length for rollout in rollouts)
        self.usage.asked += len(tasks)
        self.usage.cached += len(tasks) - len(missing)
        self.usage.seconds += time.perf_counter() - started
        return [known.get(key, "") for key in keys]

    def _question(self, task: Task) -> Task:
        """The whole prompt as a conversation, and nothing else of the task."""
        turns = with_system_prompt(conversation(task, self._instructions), self.config.system_prompt)
        return Task(id=task.id, question=task.question, messages=tuple(turns), tools=task.tools)

    def _key(self, question: Task) -> str:
        return digest(self.model.identity, question.messages, question.tools, self.config.reply_start, self.config.stop)
