"""The fast sampler: each distinct prompt or partial completion is computed once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from stepwell.engine.attention import KeysValues
from stepwell.engine.decode_cache import DecodeCache
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Completion, Progress, Request, Sampling, StopRule, draw, finish_reason
from stepwell.engine.tree import Tokens, TokenTree, common_length
from stepwell.engine.tree_attention import TreeAttention

PREFILL_TOKENS = 2048


@dataclass
class Branch:
    """Samples of one request that have drawn the same tokens so far, and so share a row."""

    request: int
    prompt: Tokens
    """The prompt after the prefix that all requests share."""
    samples: dict[int, np.random.Generator]
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    @property
    def cached_length(self) -> int:
        """The newest token has been drawn, but not yet run."""
        return len(self.prompt) + len(self.tokens) - 1


@dataclass(frozen=True)
class SharedSampler:
    policy: Policy
    max_rows: int
    cache_tokens: int

    def sample(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule, progress: Progress
    ) -> list[list[Completion]]:
        if not requests:
            return []
        with self.policy.for_sampling(), self.policy.shared_attention():
            return _Decoding(self, requests, sampling, stops).run(progress)


class _Decoding:
    def __init__(self, sampler: SharedSampler, requests: Sequence[Request], sampling: Sampling, stops: StopRule):
        self.policy, self.sampling, self.stops = sampler.policy, sampling, stops
        prompts = [request.prompt for request in requests]
        # Every prompt keeps a token of its own, whose output gives the first logits.
        shared = min(common_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        row_tokens = max(map(len, prompts)) - shared + sampling.max_new_tokens
        wanted = sum(request.count for request in requests)
        self.rows = max(1, min(sampler.max_rows, sampler.cache_tokens // row_tokens, wanted))

        prefix = self._prefill([prompts[0][:shared]], {})[2] if shared else {}
        self.cache = DecodeCache(self.rows, prefix, shared, self.policy.device)
        self.waiting = deque(
            Branch(
                index, request.prompt[shared:], {s: request.noise(s) for s in range(request.count)[i : i + self.rows]}
            )
            for index, request in enumerate(requests)
            for i in range(0, request.count, self.rows)
        )
        self.live: list[Branch] = []
        self.finished: list[dict[int, Completion]] = [{} for _ in requests]

    def run(self, progress: Progress) -> list[list[Completion]]:
        while self.live or self.waiting:
            hidden = [self._decode()] if self.live else []
            hidden += self._refill()
            progress(self._advance(self.policy.logits(torch.cat(hidden))))
        return [[samples[index] for index in range(len(samples))] for samples in self.finished]

    def _prefill(self, prompts: list[Tokens], prefix: KeysValues) -> tuple[TokenTree, Tensor, KeysValues]:
        tree = TokenTree(prompts)
        pattern = TreeAttention(tree, self.policy.device, prefix=prefix, record=True)
        hidden = self.policy.hidden_states(pattern.input_ids, pattern.position_ids, pattern)
        return tree, hidden[[path[-1] for path in tree.paths]], pattern.recorded or {}

    def _decode(self) -> Tensor:
        positions = self.cache.begin_token([branch.cached_length for branch in self.live])
        tokens = torch.tensor([branch.tokens[-1:] for branch in self.live], device=self.policy.device)
        return self.policy.hidden_states(tokens, positions, self.cache)

    def _refill(self) -> list[Tensor]:
        # Rows are reserved per sample, since any branch may yet split into all of its samples.
        free = self.rows - sum(len(branch.samples) for branch in self.live)
        if free < self.rows // 4:  # A prefill reads every weight, which is a waste for a prompt or two.
            return []
        hidden = []
        while self.waiting and len(self.waiting[0].samples) <= free:
            batch: list[Branch] = []
            tokens = 0
            while self.waiting and len(self.waiting[0].samples) <= free and tokens < PREFILL_TOKENS:
                batch.append(self.waiting.popleft())
                free -= len(batch[-1].samples)
                tokens += len(batch[-1].prompt)
            tree, last, states = self._prefill([branch.prompt for branch in batch], self.cache.prefix)
            self.cache.store_prompts(len(self.live), tree.paths, states)
            self.live += batch
            hidden.append(last)
        return hidden

    def _advance(self, logits: Tensor) -> int:
        """Draws a token for every live sample and returns how many ended."""
        uniforms = [[noise.random() for noise in branch.samples.values()] for branch in self.live]
        tokens, logprobs = draw(logits, uniforms, self.sampling)
        survivors, ended = [], 0
        for row, branch in enumerate(self.live):
            for child in _split(branch, tokens[row], logprobs[row]):
                if finish := finish_reason(child.tokens, self.sampling, self.stops):
                    completion = Completion(tuple(child.tokens), tuple(child.logprobs), finish)
                    self.finished[child.request].update(dict.fromkeys(child.samples, completion))
                    ended += len(child.samples)
                else:
                    survivors.append((row, child))
        self._reseat(survivors)
        return ended

    def _reseat(self, survivors: list[tuple[int, Branch]]) -> None:
        """Packs branches into the first rows, moving as few as possible."""
        seats: dict[int, Branch] = {}
        displaced = []
        for row, branch in survivors:
            if row < len(survivors) and row not in seats:
                seats[row] = branch
            else:
                displaced.append((row, branch))
        empty = [row for row in range(len(survivors)) if row not in seats]
        moves = []
        for (row, branch), seat in zip(displaced, empty, strict=True):
            seats[seat] = branch
            moves.append((row, seat))
        self.cache.copy_rows(moves, max((branch.cached_length for _, branch in displaced), default=0))
        self.live = [seats[row] for row in range(len(survivors))]


def _split(branch: Branch, tokens: list[int], logprobs: list[float]) -> list[Branch]:
    if len(branch.samples) == 1:
        branch.tokens.append(tokens[0])
        branch.logprobs.append(logprobs[0])
        return [branch]
    children: dict[int, Branch] = {}
    for (sample, noise), token, logprob in zip(branch.samples.items(), tokens, logprobs, strict=False):
        if token not in children:
            children[token] = Branch(
                branch.request, branch.prompt, {}, [*branch.tokens, token], [*branch.logprobs, logprob]
            )
        children[token].samples[sample] = noise
    return list(children.values())
