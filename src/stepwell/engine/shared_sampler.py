"""The fast sampler: each distinct prompt or partial completion is computed once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stepwell.core import Progress, Sampling, StepwellError, Tokens, log
from stepwell.engine.attention import KeysValues, length_of
from stepwell.engine.bursts import Bursts, Repeat, repeat_plainly
from stepwell.engine.continuations import NOT_KEPT, ContinuedAttention, KeptStates
from stepwell.engine.decode_cache import DecodeCache
from stepwell.engine.hardware import is_out_of_memory, release_memory
from stepwell.engine.mixers import State
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Completion, Request, StopRule, check_finite, draw, finish_reason
from stepwell.engine.tree import SHORTEST_PREFIX, TokenTree, common_length
from stepwell.engine.tree_attention import TreeAttention

PREFILL_TOKENS = {"cpu": 512}
DEFAULT_PREFILL_TOKENS = 4096
WIDTH_STEP = 16
"""The cache's rows grow by this many tokens at a time, or by BURSTS_PER_WIDTH bursts."""
BURSTS_PER_WIDTH = 4
FEW_ROWS, BURST_ROWS_STEP = 16, 64
"""Idle rows fill a burst up to the first, or to a multiple of the second, so that its shape seldom changes."""
SHORTEST_BURST = 8
KEPT_SHARE = 0.25
"""Of the cache's size, for states that are kept between turns."""

Prefilled = tuple[list[list[int]], Tensor, KeysValues, dict[int, State]]
"""Each prompt's places in the states, the output of its last token, the states, and those of recurrent layers."""


@dataclass
class Branch:
    """Samples of one request that have drawn the same tokens so far, and so share a row."""

    request: int
    prompt: Tokens
    """The prompt after the prefix that all requests share."""
    samples: dict[int, np.random.Generator]
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    past: KeysValues = field(default_factory=dict)
    """The states of the prompt's earlier turns, until they are in its row."""

    @property
    def length(self) -> int:
        """In a live branch, the newest token has been drawn, but not yet run."""
        return len(self.prompt) + len(self.tokens)

    def part(self, count: int) -> "Branch":
        """Takes away up to `count` samples, as a branch of their own."""
        samples = {sample: self.samples.pop(sample) for sample in list(self.samples)[:count]}
        return replace(self, samples=samples, tokens=[*self.tokens], logprobs=[*self.logprobs])

    def append(self, token: int, logprob: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)


@dataclass
class SharedSampler:
    policy: Policy
    max_rows: int
    cache_tokens: int
    """When the responses outgrow this, the shortest ones wait, and are later run again as prompts."""
    burst_tokens: int = 1
    """Above one, each sample has a row of its own, and the host looks at the tokens only this often."""
    repeat: Repeat = repeat_plainly
    _kept: KeptStates | None = field(default=None, init=False, repr=False)

    def sample(
        self, requests: Sequence[Request], sampling: Sampling, stops: StopRule, progress: Progress
    ) -> list[list[Completion]]:
        earlier, self._kept = self._kept, None
        if not requests:
            return []
        if earlier and not all(r.follows and r.prompt[: len(earlier.prefix)] == earlier.prefix for r in requests):
            earlier = None
        kind = _BurstDecoding if self.burst_tokens > 1 else _Decoding
        reported = 0
        while True:
            decoding = kind(self, requests, sampling, stops, reported, earlier)
            try:
                with self.policy.for_sampling(), self.policy.shared_attention():
                    completions = decoding.run(progress)
                self._kept = decoding.kept if decoding.kept.sequences else None
                return completions
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            reported, rows, tokens = decoding.reported, decoding.rows, decoding.cache_tokens
            del decoding
            earlier = None
            self._use_less_memory(rows, tokens)

    def _use_less_memory(self, rows: int, tokens: int) -> None:
        release_memory()
        if rows == 1:
            raise StepwellError(
                "Out of memory while sampling a single response. Lower --max-new-tokens or --max-prompt-tokens."
            )
        self.max_rows, self.cache_tokens = rows // 2, tokens // 2
        log.warning("Out of memory. Sampling again, with %d responses at a time.", rows // 2)


class _Decoding:
    in_bursts = False

    def __init__(
        self,
        sampler: SharedSampler,
        requests: Sequence[Request],
        sampling: Sampling,
        stops: StopRule,
        reported: int,
        earlier: KeptStates | None,
    ) -> None:
        self.requests = requests
        self.reported = reported
        """How many samples `progress` has been told of, in this attempt or an earlier one."""
        self.sampler, self.policy, self.sampling, self.stops = sampler, sampler.policy, sampling, stops
        prompts = [request.prompt for request in requests]
        # Every prompt keeps a token of its own, whose output gives the first logits.
        shared = min(common_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        # A fused kernel can't attend to a prefix that lies apart.
        shared = shared if shared >= SHORTEST_PREFIX and not self.in_bursts else 0
        shared = len(earlier.prefix) if earlier else shared
        room = int(KEPT_SHARE * sampler.cache_tokens)
        if self.policy.mixers:  # Their states are held only in the rows, and only for the newest token.
            shared = room = 0
        self.kept = KeptStates(prompts[0][:shared], earlier.prefix_states if earlier else {}, room)
        pasts = earlier.sequences if earlier else {}
        self.width_step = BURSTS_PER_WIDTH * sampler.burst_tokens if self.in_bursts else WIDTH_STEP
        self.widest = _round_up(max(map(len, prompts)) - shared + sampling.max_new_tokens, self.width_step)
        self.rows = max(1, min(sampler.max_rows, sum(request.count for request in requests)))
        self.cache_tokens = max(self.widest, min(sampler.cache_tokens, self.rows * self.widest))
        self.waiting = deque(
            Branch(
                index,
                request.prompt[shared:],
                {sample: request.noise(sample) for sample in range(request.count)},
                past=pasts.get(request.prompt[shared : request.follows], {}),
            )
            for index, request in enumerate(requests)
            if request.count
        )
        self.live: list[Branch] = []
        self.finished: list[dict[int, Completion]] = [{} for _ in requests]

    def run(self, progress: Progress) -> list[list[Completion]]:
        if self.kept.prefix and not self.kept.prefix_states:
            self.kept.prefix_states = self._prefill([self.kept.prefix], {})[2]
        prefix = self.kept.prefix_states
        self.cache = DecodeCache(self.cache_tokens, self.rows, prefix, self.policy.device, fixed_shapes=self.in_bursts)
        ended = 0
        while self.live or self.waiting:
            ended += self._step()
            progress(max(0, ended - self.reported))
            self.reported = max(ended, self.reported)
        return [[samples[index] for index in range(len(samples))] for samples in self.finished]

    def _step(self) -> int:
        """Returns how many samples ended."""
        self._make_room()
        hidden = [self._decode()] if self.live else []
        return self._advance(hidden + self._refill())

    def _prefill(self, prompts: list[Tokens], prefix: KeysValues) -> Prefilled:
        tree = TokenTree(prompts)
        pattern = TreeAttention(tree, self.policy.device, prefix=prefix, record=True)
        hidden = self.policy.hidden_states(pattern.input_ids, pattern.position_ids, pattern)
        recurrent = pattern.mixing.recorded if self.policy.mixers else {}
        return tree.paths, hidden[[path[-1] for path in tree.paths]], pattern.recorded or {}, recurrent

    def _continue(self, prompts: list[Tokens], pasts: list[KeysValues]) -> Prefilled:
        pattern = ContinuedAttention(prompts, pasts, self.cache.prefix, self.policy.device)
        hidden = self.policy.hidden_states(pattern.input_ids, pattern.position_ids, pattern)
        return pattern.paths, hidden[pattern.last_tokens], pattern.recorded, {}

    def _decode(self) -> Tensor:
        self.cache.prepare([branch.length - 1 for branch in self.live], [1] * len(self.live))
        tokens = torch.tensor([branch.tokens[-1:] for branch in self.live], device=self.policy.device)
        return self.policy.hidden_states(tokens, self.cache.begin_token(), self.cache)

    def _width(self, length: int) -> int:
        """Of a row that holds a branch of this length through its next burst."""
        return min(self.widest, _round_up(length - 1 + self.sampler.burst_tokens, self.width_step))

    def _rows_that_fit(self, length: int) -> int:
        return min(self.rows, self.cache_tokens // self._width(length))

    def _make_room(self) -> None:
        """Widens the rows, after sending back the shortest branches if there is no other way."""
        if not self.live:
            return
        longest = max(branch.length for branch in self.live)
        # Rows are reserved per sample, since any branch may yet split into all of its samples.
        excess = sum(len(branch.samples) for branch in self.live) - self._rows_that_fit(longest)
        if excess > 0:
            for branch in sorted(self.live, key=lambda branch: branch.length):
                if excess > 0:
                    self.waiting.appendleft(branch.part(excess))
                    excess -= len(self.waiting[0].samples)
            self._reseat([(row, branch) for row, branch in enumerate(self.live) if branch.samples])
        self.cache.set_width(self._width(longest), len(self.live))

    def _admit(self) -> list[Branch]:
        """Takes as many waiting samples as there are rows for, now and at the next width."""
        longest = max((branch.length for branch in self.live), default=0)
        held = sum(len(branch.samples) for branch in self.live)
        admitted: list[Branch] = []
        while self.waiting:
            length = max(longest, self.waiting[0].length)
            rows = self._rows_that_fit(length + self.width_step)
            # A prefill reads every weight. Between single tokens, that is a waste for a few rows or part of a group.
            fewest = 1 if self.in_bursts else len(self.waiting[0].samples) if admitted else max(1, rows // 4)
            if rows - held < fewest:
                break
            admitted.append(self.waiting[0].part(rows - held))
            longest, held = length, held + len(admitted[-1].samples)
            if not self.waiting[0].samples:
                self.waiting.popleft()
        if admitted:
            self.cache.set_width(self._width(longest), len(self.live))
        return admitted

    def _refill(self) -> list[Tensor]:
        hidden = []
        for batch in _batches(self._admit(), PREFILL_TOKENS.get(self.policy.device.type, DEFAULT_PREFILL_TOKENS)):
            prompts, pasts = [(*b.prompt, *b.tokens) for b in batch], [branch.past for branch in batch]
            prefilled = self._continue(prompts, pasts) if pasts[0] else self._prefill(prompts, self.cache.prefix)
            paths, last, states, recurrent = prefilled
            self.cache.store_prompts(len(self.live), paths, states)
            self.cache.mixing.store(len(self.live), recurrent)
            self.live += [replace(branch, past={}) for branch in batch]
            hidden.append(last)
        return hidden

    def _advance(self, hidden: list[Tensor]) -> int:
        """Draws a token for every sample in the last rows, which `hidden` stands for."""
        logits = self.policy.logits(torch.cat(hidden)).float()
        first = len(self.live) - len(logits)
        uniforms = [[noise.random() for noise in branch.samples.values()] for branch in self.live[first:]]
        drawn = zip(self.live[first:], *draw(logits, uniforms, self.sampling), strict=True)
        survivors, ended = list(enumerate(self.live[:first])), 0
        for row, (branch, tokens, logprobs) in enumerate(drawn, first):
            for child in _split(branch, tokens, logprobs, apart=self.in_bursts):
                if self._retire(child, row):
                    ended += len(child.samples)
                else:
                    survivors.append((row, child))
        self._reseat(survivors)
        return ended

    def _retire(self, branch: Branch, row: int) -> bool:
        """Files the branch's completion if it has ended."""
        if finish := finish_reason(branch.tokens, self.sampling, self.stops):
            completion = Completion(tuple(branch.tokens), tuple(branch.logprobs), finish)
            self.finished[branch.request].update(dict.fromkeys(branch.samples, completion))
            if self.requests[branch.request].goes_on and NOT_KEPT < branch.length <= self.kept.room:
                self.kept.room -= branch.length
                states = self.cache.read_row(row, branch.length - NOT_KEPT)
                self.kept.sequences[*branch.prompt, *branch.tokens] = states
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
        self.cache.copy_rows(moves)
        self.live = [seats[row] for row in range(len(survivors))]


class _BurstDecoding(_Decoding):
    """For GPUs, where a wait for the host costs more than a row that repeats another or has ended."""

    in_bursts = True

    @cached_property
    def bursts(self) -> Bursts:
        return Bursts(self.policy, self.cache, self.sampling, self.sampler.burst_tokens, self.sampler.repeat)

    def _step(self) -> int:
        prefilled = self._refill()
        ended = self._advance(prefilled) if prefilled else 0
        self._make_room()
        return ended + (self._burst() if self.live else 0)

    def _burst(self) -> int:
        live = self.live
        left = [self.sampling.max_new_tokens - len(branch.tokens) for branch in live]
        # Bursts grow with the responses, so that short ones don't wait long after their end.
        length = min(self.sampler.burst_tokens, max(SHORTEST_BURST, *(len(branch.tokens) // 2 for branch in live)))
        room = [min(length, tokens) for tokens in left]
        idle = self._burst_rows(max(left)) - len(live)
        self.cache.prepare([branch.length - 1 for branch in live] + [0] * idle, room + [1] * idle)
        uniforms = [noise.random(max(room)).tolist() for branch in live for noise in branch.samples.values()]
        tokens, logprobs = self.bursts.decode([branch.tokens[-1] for branch in live], uniforms)
        survivors = []
        for row, branch in enumerate(live):
            for token, logprob in zip(tokens[row], logprobs[row], strict=True):
                check_finite([logprob])
                branch.append(token, logprob)
                if self._retire(branch, row):
                    break
            else:
                survivors.append((row, branch))
        self._reseat(survivors)
        return len(live) - len(survivors)

    def _burst_rows(self, tokens_left: int) -> int:
        rows = FEW_ROWS if len(self.live) <= FEW_ROWS else _round_up(len(self.live), BURST_ROWS_STEP)
        if tokens_left < self.width_step:  # Too few to repay the capture of a smaller graph.
            rows = max(rows, self.cache.rows)
        return min(rows, self.rows, self.cache_tokens // self.cache.width)


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def _batches(branches: list[Branch], tokens: int) -> list[list[Branch]]:
    """Each ends once it has so many tokens. What a prompt shares with the one before is run once, and counts once."""
    batches: list[list[Branch]] = []
    used = tokens
    for branch in sorted(branches, key=lambda branch: bool(branch.past)):
        if used >= tokens or bool(branch.past) != bool(batches[-1][0].past):
            batches.append([])
            used = 0
        shared = common_length(batches[-1][-1].prompt, branch.prompt) if batches[-1] else 0
        used += branch.length - (length_of(branch.past) or shared)
        batches[-1].append(branch)
    return batches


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
