"""Builds a run's policies, each with its sampler and learner, on every rank."""

import copy
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from stepwell.core import InputError, ModelFacts, Reward, Task, describe, log
from stepwell.core.atomic import PARTIAL
from stepwell.engine.adapters import add_adapter
from stepwell.engine.backend import cache_tokens, choose_backend
from stepwell.engine.hardware import choose_hardware, release_memory
from stepwell.engine.identity import identify
from stepwell.engine.learner import Learner
from stepwell.engine.loading import adapter_base, load_for_inference, load_policy, load_tokenizer
from stepwell.engine.objective import Objective
from stepwell.engine.passes import Pass
from stepwell.engine.plain_sampler import PlainSampler
from stepwell.engine.policy import Policy
from stepwell.engine.ranks.learner import DataParallelLearner
from stepwell.engine.ranks.sampler import DataParallelSampler
from stepwell.engine.ranks.world import World, everywhere
from stepwell.engine.settings import (
    AdapterSettings,
    BackendSettings,
    LoadingSettings,
    ServingSettings,
)
from stepwell.engine.shared_sampler import SharedSampler
from stepwell.engine.update_memory import update_tokens
from stepwell.engine.vllm.local import LocalClient, local_obstacle
from stepwell.engine.vllm.memory import crowding
from stepwell.engine.vllm.proof import prove_adapter_is_applied
from stepwell.engine.vllm.sampler import Client, VllmSampler, WeightSync
from stepwell.engine.vllm.server import ServerClient
from stepwell.grading.settings import RewardSettings
from stepwell.rewards.reference import ReferenceReward
from stepwell.rollouts.exported_prompt import without_prompt
from stepwell.rollouts.loading import local_model, model_facts
from stepwell.rollouts.local import LocalModel
from stepwell.rollouts.settings import PolicyConfig
from stepwell.rollouts.shared_grading import DataParallelGrader

POLICY = "policy"


class Engines:
    """A policy is loaded, and then equipped with settings that fit it."""

    name = "engines"

    def __init__(self, objects: Mapping[str, Any], world: World | None) -> None:
        self.objects, self.world = objects, world
        self._vllm: WeightSync | None = None
        self._vllm_unasked = False
        self._models: dict[str, LocalModel] = {}
        self._own_samplers: dict[str, SharedSampler | PlainSampler] = {}
        if world:
            world.members[self.name] = self

    @everywhere
    def load(
        self,
        s: LoadingSettings,
        adapter: AdapterSettings,
        device: str | None,
        dtype: str | None,
        saved: Collection[str] = (),
    ) -> ModelFacts:
        """`saved` names the weights in the run's checkpoint."""
        self._adapter, self._loading, self._saved = adapter, s, saved
        source = self.objects.get("model", s.model)
        self._learners: dict[str, Learner] = {}
        self._longest_sequence = 0
        hardware = choose_hardware(self.world.device(device) if self.world else device, dtype)
        policy = self._trainable(source, hardware)
        # Full weights in memory may come back trained, and a merged adapter rounds differently on each machine.
        repeatable = policy.adapter or (isinstance(source, str) and not adapter_base(source))
        self.base_model = identify(policy.model) if repeatable else None
        tokenizer, _ = without_prompt(load_tokenizer(source, self.objects.get("tokenizer", s.tokenizer)))
        self._loaded = {POLICY: (policy, tokenizer)}
        facts = model_facts(policy, tokenizer)
        if hardware.device.type == "cuda" and not adapter.shard:
            return replace(facts, update_tokens=update_tokens(policy, facts.context))
        return facts

    @everywhere
    def load_second(self, role: str, source: str | None, trains: bool) -> ModelFacts:
        """Another model, or else a second adapter on the policy's base or a copy of its weights."""
        (first, tokenizer), s = self._loaded[POLICY], self._adapter
        if source and trains:
            policy = self._trainable(source, first.hardware)
        elif source:
            policy = load_for_inference(source, first.hardware, four_bit=self._loading.load_in_4bit)
        elif first.adapter is None:
            policy = Policy(copy.deepcopy(first.owner), first.hardware)
        else:
            owner = add_adapter(first.owner, role, s.lora_rank, s.adapter_alpha, self._loading.seed, self._saved)
            policy = Policy(owner, first.hardware)
        self._loaded[role] = policy, without_prompt(load_tokenizer(source))[0] if source else tokenizer
        return model_facts(*self._loaded[role])

    def _trainable(self, source: Any, hardware: Any) -> Policy:
        return load_policy(
            source,
            hardware,
            lora_rank=self._adapter.lora_rank,
            lora_alpha=self._adapter.adapter_alpha,
            seed=self._loading.seed,
            four_bit=self._loading.load_in_4bit,
            saved=self._saved,
        )

    def use_vllm(self, s: ServingSettings, folder: Path) -> None:
        policy, tokenizer = self._loaded[POLICY]
        self._vllm_unasked = s.sampler == "auto" and not s.vllm_url
        client: Client
        if s.vllm_url:
            client = ServerClient(s.vllm_url, s.vllm_key_env)
        elif s.sampler == "own":
            return
        elif self._vllm_unasked and (obstacle := self._vllm_obstacle()):
            log.info("Sampling without vLLM (%s).", obstacle)
            return
        elif self.world:
            raise InputError("Several ranks share one vLLM server. Start it, and give --vllm-url.")
        else:
            client = LocalClient(policy, tokenizer.name_or_path, self._adapter.lora_rank, s.vllm_args)
        self._vllm = WeightSync(client, folder.absolute() / f".vllm{PARTIAL}")

    def _vllm_obstacle(self) -> str | None:
        if self.world:
            return "several ranks need a server, and --vllm-url"
        if "model" in self.objects:
            return "a model in memory may differ from its files"
        return local_obstacle(self._loaded[POLICY][0])

    @everywhere
    def equip(self, role: str, config: PolicyConfig) -> tuple[LocalModel, Learner | None]:
        policy, tokenizer = self._loaded[role]
        options = config.backend.model_dump()
        if self.world and self._adapter.shard:  # FSDP's hooks would fork streams within each capture.
            options["cuda_graphs"] = False
        backend = choose_backend(policy, **options)
        self._own_samplers[role] = backend.sampler
        model = local_model(config, policy, tokenizer, backend.sampler)
        learner = None
        if config.update:
            learner = self._learners[role] = self._learner(policy, backend.update_pass, config)
        sampler, renderer = model.sampler, model.renderer
        if self.world:
            assert learner is None or isinstance(learner, DataParallelLearner)
            if learner:
                learner.join(self.world, f"{role} learner")
            sampler = DataParallelSampler(self.world, f"{role} sampler", sampler, renderer.stops, learner)
        if self._vllm and self._vllm_unasked and config.backend.model_dump() != BackendSettings().model_dump():
            log.info("Sampling without vLLM (a flag of Stepwell's own sampler was given).")
            self.close()
        if self._vllm and tokenizer is self._loaded[POLICY][1]:  # Another model has a tokenizer of its own.
            sampler = VllmSampler(self._vllm, policy, learner, renderer.stop_ids, renderer.stop_strings, sampler)
        longest = config.prompt.max_prompt_tokens + config.longest_completion
        self._longest_sequence = max(self._longest_sequence, longest)
        for each, _ in self._loaded.values():
            each.fix_frequencies(self._longest_sequence)
        self._loaded[POLICY][0].activate()
        self._models[role] = replace(model, sampler=sampler)
        return self._models[role], learner

    def _learner(self, policy: Policy, update_pass: Pass, config: PolicyConfig) -> Learner:
        s = config.update
        assert s
        kind = DataParallelLearner if self.world else Learner
        if self.world and self._adapter.shard:
            from stepwell.engine.ranks.sharded import ShardedLearner

            kind = ShardedLearner
        loss = {part.name for part in fields(Objective)}
        objective = Objective(temperature=config.sampling.temperature, **s.model_dump(include=loss))
        return kind(policy, update_pass, objective, **s.model_dump(exclude=loss))

    def shared_out(self, grader: ReferenceReward) -> Reward:
        """A judge stays on the first rank, since it takes a device's memory, or has a key and a rate limit."""
        if not self.world or grader.settings.judge:
            return grader
        self.join_grading(grader.settings)
        return DataParallelGrader(self.world, grader)

    @everywhere
    def join_grading(self, settings: RewardSettings) -> None:
        if self.world and not self.world.leads:
            own = self.world.at_end.enter_context(closing(ReferenceReward(settings)))
            self.world.members[DataParallelGrader.name] = DataParallelGrader(self.world, own)

    @property
    def sample_on_policy(self) -> bool:
        """vLLM has kernels of its own, and may hold older weights."""
        return self._vllm is None

    @property
    def version(self) -> int:
        """Differs once any policy's weights have changed."""
        return sum(learner.changes for learner in self._learners.values())

    def is_at(self, version: int) -> bool:
        """Whether the weights of that version can still be saved."""
        return self.version == version and not (self.world and self.world.busy)

    def begin_training(self) -> None:
        """Called once every policy is equipped."""
        for learner in self._learners.values():
            learner.begin_training()
        policies = [learner.policy for learner in self._learners.values()]
        trained = sum(weight.numel() for policy in policies for weight in policy.parameters.values())
        for own in self._own_samplers.values():  # Other models may have joined it on the device.
            own.cache_tokens = min(own.cache_tokens, cache_tokens(own.policy, trained))
        if self._vllm and self._vllm_unasked:
            own = self._own_samplers[POLICY]
            if reason := crowding(own.policy, self._longest_sequence, trained, own.max_rows, own.cache_tokens):
                log.info("Sampling without vLLM (%s).", reason)
                self.close()
        if self._vllm:
            self._start_vllm(self._models[POLICY], trained)

    @everywhere
    def rescore(self, roles: Collection[str]) -> None:
        for role in self._learners.keys() & roles:
            self._learners[role].rescores = True

    def _start_vllm(self, model: LocalModel, trained: int) -> None:
        sampler = model.sampler
        assert isinstance(sampler, VllmSampler)
        try:
            sampler.sync.client.start(self._longest_sequence, trained)
            sampler.sync.serving = True
            if sampler.policy.adapter:
                prompt = model.renderer.encode(Task(id="", question="Make up a story."))
                prove_adapter_is_applied(sampler, prompt, model.renderer.stops, self._longest_sequence)
        except Exception as error:  # Only vLLM knows which models and adapters it can take.
            if not self._vllm_unasked:
                raise
            log.warning("Sampling without vLLM, which is slower. %s", describe(error))
        else:
            log.info("Sampling with vLLM.")
            # vLLM's probabilities are those after top-p and top-k, so a ratio would start below one.
            served = {role: m.sampling for role, m in self._models.items() if isinstance(m.sampler, VllmSampler)}
            self.rescore([role for role, sampling in served.items() if sampling.top_k or sampling.top_p < 1])
            return
        self.close()
        release_memory()

    def close(self) -> None:
        if self._vllm:
            self._vllm.close()
        self._vllm = None
