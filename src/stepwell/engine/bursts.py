"""Decoding many tokens in a row, without the host waiting for the device in between."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from stepwell.core import Sampling
from stepwell.engine.decode_cache import DecodeCache
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import draw_on_device

Step = Callable[[], None]
"""It keeps all of its state in tensors that it changes in place."""

Repeat = Callable[[Step, int], None]
"""Runs a step so many times. A step that comes again has the same shapes and addresses as before."""


def repeat_plainly(step: Step, times: int) -> None:
    for _ in range(times):
        step()


class Graphs:
    """Repeats each step as a CUDA graph, which lasts as long as the step does."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream, self._graphs = _captures(device)

    def __call__(self, step: Step, times: int) -> None:
        with torch.cuda.device(self._device):
            if step not in self._graphs:
                self._graphs[step] = self._run_and_capture(step)
                times -= 1
            repeat_plainly(self._graphs[step].replay, times)

    def _run_and_capture(self, step: Step) -> torch.cuda.CUDAGraph:
        # Libraries set themselves up on first use, which can't be captured. And a step that waits for the device must
        # fail here, since a failed capture can leave torch's allocator broken.
        with waits_refused():
            step()
        # Nothing in a graph's own memory outlives a replay, so all can share it.
        graph, pool = torch.cuda.CUDAGraph(), next((other.pool() for other in self._graphs.values()), None)
        # The default mode would also forbid what other threads do, such as NCCL's watchdog.
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            step()
        return graph


@cache
def _captures(device: torch.device) -> tuple[torch.cuda.Stream, WeakKeyDictionary[Step, torch.cuda.CUDAGraph]]:
    """A stream for captures alone, and all of its graphs.

    When one graph goes, torch frees that stream's work space for cuBLAS, to which the others still write. So the work
    space must lie in the memory that they share, which stays for as long as any of them does.
    """
    return torch.cuda.Stream(device), WeakKeyDictionary()


@contextmanager
def waits_refused() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class _Tensors(NamedTuple):
    inputs: Tensor
    points: Tensor
    tokens: Tensor
    logprobs: Tensor
    turn: Tensor


class Bursts:
    """The bursts of one call of the sampler, with one step for each shape of the cache."""

    def __init__(self, policy: Policy, states: DecodeCache, sampling: Sampling, longest: int, repeat: Repeat) -> None:
        self._policy, self._states, self._sampling = policy, states, sampling
        self._longest, self._repeat = longest, repeat
        self._steps: dict[tuple[int, int], tuple[Step, _Tensors]] = {}

    def decode(self, newest: list[int], uniforms: list[list[float]]) -> tuple[list[list[int]], list[list[float]]]:
        """A token and its log-probability for each uniform number. Rows run on past their end, to be cut later."""
        rows, length = len(newest), len(uniforms[0])
        step, held = self._steps.get(self._states.shape) or self._new_step()
        held.inputs[:rows, 0] = torch.tensor(newest)
        held.points[:rows, :length] = torch.tensor(uniforms)
        held.turn.zero_()
        self._repeat(step, length)
        self._steps[self._states.shape] = step, held  # Only now does the cache know which kernels it uses.
        return held.tokens[:rows, :length].tolist(), held.logprobs[:rows, :length].tolist()

    def _new_step(self) -> tuple[Step, _Tensors]:
        points = torch.zeros(self._states.rows, self._longest, dtype=torch.float32, device=self._policy.device)
        tokens = torch.zeros_like(points, dtype=torch.long)
        held = _Tensors(tokens[:, :1].clone(), points, tokens, torch.zeros_like(points), tokens.new_zeros(1))
        # A method would make a cycle, which would keep the cache's memory through the update.
        return partial(_step, self._policy, self._states, self._sampling, held), held


def _step(policy: Policy, states: DecodeCache, sampling: Sampling, held: _Tensors) -> None:
    logits = policy.logits(policy.hidden_states(held.inputs, states.begin_token(), states)).float()
    drawn, chosen = draw_on_device(logits, held.points.index_select(1, held.turn), sampling)
    held.tokens.index_copy_(1, held.turn, drawn)
    held.logprobs.index_copy_(1, held.turn, chosen)
    held.inputs.copy_(drawn)
    held.turn.add_(1)
    states.end_token()
