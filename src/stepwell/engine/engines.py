"""Builds a run's policies, each with its sampler and learner, on every rank."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepwell.core.atomic import PARTIAL
from stepwell.core.errors import InputError
from stepwell.engine.assembly import build_backend, build_learner, build_responder, model_facts, sampling_of
from stepwell.engine.hardware import choose_hardware
from stepwell.engine.learner import Learner
from stepwell.engine.loading import add_adapter, load_for_inference, load_policy, load_tokenizer
from stepwell.engine.policy import Policy
from stepwell.engine.ranks.learner import DataParallelLearner
from stepwell.engine.ranks.sampler import DataParallelSampler
from stepwell.engine.ranks.world import World, everywhere
from stepwell.engine.responder import Responder
from stepwell.engine.vllm.local import LocalClient
from stepwell.engine.vllm.sampler import VllmSampler, WeightSync
from stepwell.engine.vllm.server import ServerClient
from stepwell.loop.solver import TrainedSolver
from stepwell.runs.folder import model_source
from stepwell.settings.commands import TrainSettings
from stepwell.settings.defaults import UNLIMITED_CONTEXT, resolve_training

SECOND_ADAPTER = "synthesizer"
SYNTHESIS_PROMPT_TOKENS = 2048
"""Room for the synthesizer's instruction and examples."""


class Engines:
    name = "engines"

    def __init__(self, objects: Mapping[str, Any], world: World | None) -> None:
        self.objects, self.world = objects, world
        self.learners: list[Learner] = []
        self._vllm: WeightSync | None = None
        if world:
            world.members[self.name] = self

    @everywhere
    def solver(self, settings: TrainSettings) -> tuple[TrainSettings, TrainedSolver]:
        """Also returns the settings, with the defaults that fit this model."""
        s, self.learners = settings, []
        source = model_source(self.objects.get("model", s.model))
        hardware = choose_hardware(self.world.device(s.device) if self.world else s.device, s.dtype)
        policy = load_policy(source, hardware, lora_rank=s.lora_rank, lora_alpha=s.lora_alpha or 0, seed=s.seed)
        self._tokenizer = load_tokenizer(source, self.objects.get("tokenizer", s.tokenizer))
        s = resolve_training(s, model_facts(policy, self._tokenizer))
        self._open_vllm(s, policy)
        responder, learner = self._equip("solver", s, policy, self._tokenizer, trains=True)
        assert learner
        return s, TrainedSolver(responder, learner, sampling_of(s))

    @everywhere
    def synthesizer(self, settings: TrainSettings) -> tuple[Responder, Learner | None]:
        """A second adapter on the solver's base, a copy of its weights, or another model. Frozen, it has no learner."""
        s, first, tokenizer = settings, self.learners[0].policy, self._tokenizer
        own: dict[str, Any] = {"system_prompt": "", "reply_start": "", "stop": []}
        own |= {
            "temperature": s.synthesizer_temperature,
            "mini_batches": min(s.mini_batches, s.synthesizer_questions or 1),
        }
        if s.synthesizer_model:
            tokenizer = load_tokenizer(model_source(s.synthesizer_model))
            own |= {"chat": bool(tokenizer.chat_template), "thinking": None, "chat_template_args": {}}
        policy = _second_policy(s, first)
        # The prompt holds examples beside the target, so its limit is not the solver's.
        context = model_facts(policy, tokenizer).context or UNLIMITED_CONTEXT
        own["max_prompt_tokens"] = max(1, min(context - (s.synthesizer_max_new_tokens or 0), _longest_prompt(s)))
        parts = self._equip(
            "synthesizer", s.model_copy(update=own), policy, tokenizer, trains=bool(s.synthesizer_steps)
        )
        first.activate()
        return parts

    def _equip(
        self, role: str, s: TrainSettings, policy: Policy, tokenizer: Any, *, trains: bool
    ) -> tuple[Responder, Learner | None]:
        backend = build_backend(s, policy)
        responder = build_responder(s, policy, tokenizer, backend.sampler)
        learner = build_learner(s, policy, backend.update_pass, self._learner_class(s)) if trains else None
        self.learners += [learner] if learner else []
        sampler = responder.sampler
        if self.world:
            assert learner is None or isinstance(learner, DataParallelLearner)
            if learner:
                learner.join(self.world, f"{role} learner")
            sampler = DataParallelSampler(self.world, f"{role} sampler", sampler, responder.prompter.stops, learner)
        if self._vllm and (role == "solver" or not s.synthesizer_model):
            sampler = VllmSampler(self._vllm, policy, learner, responder.prompter)
        return replace(responder, sampler=sampler), learner

    def _open_vllm(self, s: TrainSettings, policy: Policy) -> None:
        if s.uses_vllm and self.world and not s.vllm_url:
            raise InputError("Several ranks share one vLLM server. Start it, and give --vllm-url.")
        if not s.uses_vllm or (self.world and not self.world.leads):
            return
        replies = (s.max_new_tokens, s.eval_max_new_tokens, s.synthesizer_max_new_tokens)
        context = model_facts(policy, self._tokenizer).context or UNLIMITED_CONTEXT
        longest = min(context, _longest_prompt(s) + max(filter(None, replies)))
        client = (
            ServerClient(s.vllm_url, s.vllm_key_env)
            if s.vllm_url
            else LocalClient(policy, longest, s.lora_rank, s.vllm_args)
        )
        self._vllm = WeightSync(client, Path(str(s.out)).expanduser().absolute() / f".vllm{PARTIAL}")

    def close(self) -> None:
        if self._vllm:
            self._vllm.close()
        self._vllm = None

    def _learner_class(self, settings: TrainSettings) -> type[Learner]:
        if self.world and settings.shard:
            from stepwell.engine.ranks.sharded import ShardedLearner

            return ShardedLearner
        return DataParallelLearner if self.world else Learner


def _longest_prompt(s: TrainSettings) -> int:
    return (s.max_prompt_tokens or 0) + (SYNTHESIS_PROMPT_TOKENS if s.synthesizer_max_new_tokens else 0)


def _second_policy(s: TrainSettings, first: Policy) -> Policy:
    alpha = s.lora_alpha or 2 * s.lora_rank
    if s.synthesizer_model:
        source = model_source(s.synthesizer_model)
        if not s.synthesizer_steps:
            return load_for_inference(source, first.hardware)
        return load_policy(source, first.hardware, lora_rank=s.lora_rank, lora_alpha=alpha, seed=s.seed)
    if first.adapter is None:
        return Policy(copy.deepcopy(first.owner), first.hardware)
    return Policy(add_adapter(first.owner, SECOND_ADAPTER, s.lora_rank, alpha, s.seed), first.hardware)
