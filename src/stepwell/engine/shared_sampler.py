"""The fast sampler: each distinct prompt or partial completion is computed once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from stepwell.core import StepwellError, log
from stepwell.engine.attention import KeysValues
from stepwell.engine.bursts import Repeat, decode_burst, repeat_plainly
from stepwell.engine.decode_cache import DecodeCache
from stepwell.engine.hardware import is_out_of_memory, release_memory
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import (
    Completion,
    Progress,
    Request,
    Sampling,
    StopRule,
    check_finite,
    draw,
    finish_reason,
)
from stepwell.engine.tree import Tokens, TokenTree, common_length
from stepwell.engine.tree_attention import TreeAttention

PREFILL_TOKENS = 2048
SHORTEST_PREFIX = 48
"""A shorter one is copied into every row, which costs less than attending to it apart."""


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

    def append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)


@dataclass
class SharedSampler:
    policy: Policy
    max_rows: int
    cache_tokens: int
    burst_tokens: int = 1
    """Above one, each sample has a row of its own, and the host looks at the tokens only this often."""
    repeat: Repeat = repeat_plainly

    def sample(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule, progress: Progress
    ) -> list[list[Completion]]:
        if not requests:
            return []
        kind = _BurstDecoding if self.burst_tokens > 1 else _Decoding
        reported = 0
        while True:
            decoding = kind(self, requests, sampling, stops, reported)
            try:
                with self.policy.for_sampling(), self.policy.shared_attention():
                    return decoding.run(progress)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            reported, rows, row_tokens = decoding.reported, decoding.rows, decoding.row_tokens
            del decoding
            self._use_less_memory(rows, row_tokens)

    def _use_less_memory(self, rows: int, row_tokens: int) -> None:
        release_memory()
        if rows == 1:
            raise StepwellError(
                "Out of memory while sampling a single response. Lower --max-new-tokens or --max-prompt-tokens."
            )
        self.cache_tokens = rows // 2 * row_tokens
        log.warning("Out of memory. Sampling again, with %d responses at a time.", rows // 2)


class _Decoding:
    in_bursts = False

    def __init__(
        self, sampler: SharedSampler, requests: Sequence[Request], sampling: Sampling, stops: StopRule, reported: int
    ) -> None:
        self.reported = reported
        """How many samples `progress` has been told of, in this attempt or an earlier one."""
        self.sampler, self.policy, self.sampling, self.stops = sampler, sampler.policy, sampling, stops
        prompts = [request.prompt for request in requests]
        # Every prompt keeps a token of its own, whose output gives the first logits.
        shared = min(common_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        shared = shared if shared >= SHORTEST_PREFIX else 0
        self.row_tokens = max(map(len, prompts)) - shared + sampling.max_new_tokens
        wanted = sum(request.count for request in requests)
        self.rows = max(1, min(sampler.max_rows, sampler.cache_tokens // self.row_tokens, wanted))
        self.prefix = prompts[0][:shared]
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
        prefix = self._prefill([self.prefix], {})[2] if self.prefix else {}
        self.cache = DecodeCache(self.rows, self.row_tokens, prefix, self.policy.device, fused=self.in_bursts)
        ended = 0
        while self.live or self.waiting:
            ended += self._step()
            progress(max(0, ended - self.reported))
            self.reported = max(ended, self.reported)
        return [[samples[index] for index in range(len(samples))] for samples in self.finished]

    def _step(self) -> int:
        """Returns how many samples ended."""
        hidden = [self._decode()] if self.live else []
        return self._advance(hidden + self._refill())

    def _prefill(self, prompts: list[Tokens], prefix: KeysValues) -> tuple[TokenTree, Tensor, KeysValues]:
        tree = TokenTree(prompts)
        pattern = TreeAttention(tree, self.policy.device, prefix=prefix, record=True)
        hidden = self.policy.hidden_states(pattern.input_ids, pattern.position_ids, pattern)
        return tree, hidden[[path[-1] for path in tree.paths]], pattern.recorded or {}

    def _decode(self) -> Tensor:
        self.cache.prepare([branch.cached_length for branch in self.live], [1] * len(self.live))
        tokens = torch.tensor([branch.tokens[-1:] for branch in self.live], device=self.policy.device)
        return self.policy.hidden_states(tokens, self.cache.begin_token(), self.cache)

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

    def _advance(self, hidden: list[Tensor]) -> int:
        """Draws a token for every sample in the last rows, which `hidden` stands for."""
        logits = self.policy.logits(torch.cat(hidden))
        first = len(self.live) - len(logits)
        uniforms = [[noise.random() for noise in branch.samples.values()] for branch in self.live[first:]]
        drawn = zip(self.live[first:], *draw(logits, uniforms, self.sampling), strict=True)
        survivors, ended = list(enumerate(self.live[:first])), 0
        for row, (branch, tokens, logprobs) in enumerate(drawn, first):
            for child in _split(branch, tokens, logprobs, apart=self.in_bursts):
                if self._retire(child):
                    ended += len(child.samples)
                else:
                    survivors.append((row, child))
        self._reseat(survivors)
        return ended

    def _retire(self, branch: Branch) -> bool:
        """Files the branch's completion if it has ended."""
        if finish := finish_reason(branch.tokens, self.sampling, self.stops):
            completion = Completion(tuple(branch.tokens), tuple(branch.logprobs), finish)
            self.finished[branch.request].update(dict.fromkeys(branch.samples, completion))
        return bool(finish)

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


class _BurstDecoding(_Decoding):
    """For GPUs, where a wait for the host costs more than a row that repeats another or has ended."""

    in_bursts = True

    def _step(self) -> int:
        prefilled = self._refill()
        ended = self._advance(prefilled) if prefilled else 0
        return ended + (self._burst() if self.live else 0)

    def _burst(self) -> int:
        live, sampler = self.live, self.sampler
        room = [min(sampler.burst_tokens, self.sampling.max_new_tokens - len(branch.tokens)) for branch in live]
        self.cache.prepare([branch.cached_length for branch in live], room)
        length = max(room)
        uniforms = [noise.random(length).tolist() for branch in live for noise in branch.samples.values()]
        newest = [branch.tokens[-1] for branch in live]
        tokens, logprobs = decode_burst(self.policy, self.cache, newest, uniforms, self.sampling, sampler.repeat)
        survivors = []
        for row, branch in enumerate(live):
            for token, logprob in zip(tokens[row], logprobs[row], strict=True):
                check_finite([logprob])
                branch.append(token, logprob)
                if self._retire(branch):
                    break
            else:
                survivors.append((row, branch))
        self._reseat(survivors)
        return len(live) - len(survivors)


def _split(branch: Branch, tokens: list[int], logprobs: list[float], *, apart: bool) -> list[Branch]:
    """Samples that drew the same token stay together, unless they are wanted `apart`."""
    if len(branch.samples) == 1:
        branch.append(tokens[0], logprobs[0])
        return [branch]
    children: dict[int, Branch] = {}
    for (sample, noise), token, logprob in zip(branch.samples.items(), tokens, logprobs, strict=False):
        key = sample if apart else token
        if key not in children:
            children[key] = Branch(
                branch.request, branch.prompt, {}, [*branch.tokens, token], [*branch.logprobs, logprob]
            )
        children[key].samples[sample] = noise
    return list(children.values())
