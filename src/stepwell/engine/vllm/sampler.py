"""Sampling in vLLM, which is given each new version of a policy's weights before it is asked."""

import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from stepwell.core import Progress, Sampling, StepwellError
from stepwell.core.atomic import writing
from stepwell.engine.learner import Learner
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Completion, Request, Sampler, StopRule, finish_reason
from stepwell.engine.vllm.adapter_keys import rename_for_vllm
from stepwell.engine.vllm.server import Generated, Job, ServerClient


class Client(Protocol):
    def start(self, longest_sequence: int, trained_weights: int) -> None: ...

    def awake(self) -> AbstractContextManager[None]:
        """Loading and generating happen within this."""

    def load_adapter(self, name: str, folder: Path) -> None: ...

    def unload_adapter(self, name: str) -> None: ...

    def load_weights(self, folder: Path) -> None:
        """Replaces the whole model, and forgets what was cached from the old one."""

    def generate(self, adapter: str | None, jobs: Sequence[Job], progress: Progress) -> list[list[Generated]]: ...

    def close(self) -> None: ...


class WeightSync:
    """What vLLM holds. Adapters stand side by side, but two full models have to take turns."""

    def __init__(self, client: Client, folder: Path) -> None:
        self.client, self.folder = client, folder
        self.serving = False
        self._held: dict[str, tuple[object, str]] = {}
        self._awake: ExitStack | None = None
        shutil.rmtree(folder, ignore_errors=True)

    def wake(self) -> None:
        if not self._awake:
            awake = ExitStack()
            awake.enter_context(self.client.awake())
            self._awake = awake

    def rest(self) -> None:
        awake, self._awake = self._awake, None
        if awake:
            awake.close()

    def current(self, policy: Policy, learner: Learner | None) -> str | None:
        """Brings vLLM up to date, and returns the adapter to ask for."""
        slot, version = policy.adapter or "", (id(policy), learner.version if learner else 0)
        if self._held.get(slot, (None, ""))[0] != version:
            self.drop(slot)
            # vLLM caches by name, so a name is never used twice, even by another run on the same server.
            name = f"stepwell-{uuid.uuid4().hex}"
            with writing(place := self.folder / name):
                (learner or policy).save(place)
                if policy.adapter:
                    place /= "" if policy.adapter == "default" else policy.adapter
                    rename_for_vllm(policy, place)
            if policy.adapter:
                self.client.load_adapter(name, place)
            else:
                self.client.load_weights(place)
            self._held[slot] = version, name
        return self._held[slot][1] if policy.adapter else None

    def drop(self, slot: str) -> None:
        if slot in self._held:
            name = self._held.pop(slot)[1]
            if slot:
                self.client.unload_adapter(name)
            shutil.rmtree(self.folder / name)

    def close(self) -> None:
        self.serving = False
        try:
            for slot in list(self._held):
                self.drop(slot)
        except StepwellError:
            pass  # A server that is gone holds nothing.
        finally:
            self.client.close()
            shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class VllmSampler:
    sync: WeightSync
    policy: Policy
    learner: Learner | None
    stop_ids: Collection[int]
    stop_strings: Sequence[str]
    own: Sampler
    """Samples until vLLM has started, and for good if that fails."""

    def sample(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule, progress: Progress
    ) -> list[list[Completion]]:
        if not self.sync.serving:
            return self.own.sample(requests, sampling, stops, progress)
        jobs, results = self._jobs(requests, sampling), []
        if jobs:
            self.sync.wake()
            results = self.sync.client.generate(self.sync.current(self.policy, self.learner), jobs, progress)
        if not any(request.goes_on for request in requests):  # Sleep would empty its cache between turns.
            self.sync.rest()
        return [_completions(*pair, sampling, stops) for pair in zip(requests, results, strict=True)]

    @contextmanager
    def started(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule
    ) -> Iterator[Iterator[dict[int, list[Completion]]]]:
        client = self.sync.client
        assert isinstance(client, ServerClient)
        with client.started(self.sync.current(self.policy, self.learner), self._jobs(requests, sampling)) as arrivals:
            yield ({i: _completions(requests[i], own, sampling, stops) for i, own in new.items()} for new in arrivals)

    def _jobs(self, requests: Sequence[Request], sampling: Sampling) -> list[Job]:
        greedy = sampling.temperature == 0  # vLLM refuses to repeat a greedy completion.
        # Whatever is left unsaid, a server takes from the model's generation config.
        shared = {"min_p": 0.0, "repetition_penalty": 1.0, "logprobs": 0, "max_tokens": sampling.max_new_tokens}
        shared |= {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": sampling.top_k}
        endings = {"stop_token_ids": sorted(self.stop_ids), "stop": list(self.stop_strings)}
        # vLLM adds a sample's number to the seed, which must stay within 63 bits.
        return [(r.prompt, {**shared, **endings, "n": 1 if greedy else r.count, "seed": r.seed // 2}) for r in requests]


def _completions(request: Request, result: list[Generated], sampling: Sampling, stops: StopRule) -> list[Completion]:
    result = result * (request.count if sampling.temperature == 0 else 1)
    if len(result) != request.count or any(not ids or len(ids) != len(logs) for ids, logs in result):
        raise StepwellError("vLLM's reply lacks completions, token ids or log-probabilities. Is it older than 0.32?")
    return [Completion(tuple(ids), tuple(logs), finish_reason(ids, sampling, stops) or "stop") for ids, logs in result]
