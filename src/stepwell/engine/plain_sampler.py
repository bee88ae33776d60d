"""The fallback sampler, for any architecture that transformers can generate with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from stepwell.core import Progress, Sampling, StepwellError, log
from stepwell.engine.attention import steady_kernels
from stepwell.engine.hardware import is_out_of_memory, release_memory
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Completion, Request, StopRule, draw, finish_reason


@dataclass
class PlainSampler:
    policy: Policy
    max_rows: int
    """It falls for good after running out of memory."""
    cache_tokens: int

    def sample(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule, progress: Progress
    ) -> list[list[Completion]]:
        rows = [(request, sample) for request in requests for sample in range(request.count)]
        row_tokens = max((len(request.prompt) for request in requests), default=0) + sampling.max_new_tokens
        done: dict[int, Completion] = {}
        with (
            self.policy.for_sampling(),
            _neutral_generation_config(self.policy.model),
            steady_kernels(self.policy.device),
        ):
            while waiting := [index for index in range(len(rows)) if index not in done]:
                chosen = waiting[: max(1, min(self.max_rows, self.cache_tokens // row_tokens))]
                batch = _Batch([rows[index] for index in chosen], sampling, stops, progress)
                if not batch.generate(self.policy):
                    self._use_less_memory(len(chosen))
                done |= {chosen[row]: completion for row, completion in batch.finished.items()}
        remaining = (done[index] for index in range(len(rows)))
        return [[next(remaining) for _ in range(request.count)] for request in requests]

    def _use_less_memory(self, failed_rows: int) -> None:
        release_memory()
        if failed_rows == 1:
            raise StepwellError("Out of memory with a single response. Lower --max-new-tokens or --max-prompt-tokens.")
        self.max_rows = failed_rows // 2
        log.warning("Out of memory. Going on with %d responses at a time.", self.max_rows)


@contextmanager
def _neutral_generation_config(model: Any) -> Iterator[None]:
    own, model.generation_config = model.generation_config, GenerationConfig(pad_token_id=0)
    try:
        yield
    finally:
        model.generation_config = own


class _Batch:
    """Leaves the cache to `generate`, and makes its greedy choice the token that we drew."""

    def __init__(self, rows: list[tuple[Request, int]], sampling: Sampling, stops: StopRule, progress: Progress):
        self.sampling, self.stops, self.progress = sampling, stops, progress
        self.prompts = [request.prompt for request, _ in rows]
        self.noise = [request.noise(sample) for request, sample in rows]
        self.tokens: list[list[int]] = [[] for _ in rows]
        self.logprobs: list[list[float]] = [[] for _ in rows]
        self.finished: dict[int, Completion] = {}

    def generate(self, policy: Policy) -> bool:
        """False if memory ran out. What had finished by then stands."""
        width = max(map(len, self.prompts))
        padded = [[0] * (width - len(prompt)) + list(prompt) for prompt in self.prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in self.prompts]
        try:
            policy.model.generate(
                input_ids=torch.tensor(padded, device=policy.device),
                attention_mask=torch.tensor(mask, device=policy.device),
                max_new_tokens=self.sampling.max_new_tokens,
                do_sample=False,
                logits_processor=LogitsProcessorList([self._choose]),
                stopping_criteria=StoppingCriteriaList([self._done]),
            )
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def _choose(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        live = [row for row in range(len(self.prompts)) if row not in self.finished]
        if not live:
            return scores
        tokens, logprobs = draw(scores[live].float(), [[self.noise[row].random()] for row in live], self.sampling)
        for row, [token], [logprob] in zip(live, tokens, logprobs, strict=True):
            self.tokens[row].append(token)
            self.logprobs[row].append(logprob)
            if finish := finish_reason(self.tokens[row], self.sampling, self.stops):
                self.finished[row] = Completion(tuple(self.tokens[row]), tuple(self.logprobs[row]), finish)
        self.progress(sum(row in self.finished for row in live))
        forced = torch.zeros_like(scores)
        forced[live, [token for [token] in tokens]] = 1.0
        return forced

    def _done(self, input_ids: Tensor, scores: Tensor, **_: Any) -> Tensor:
        return torch.tensor([row in self.finished for row in range(len(self.prompts))], device=input_ids.device)
