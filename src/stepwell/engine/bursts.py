"""Decoding many tokens in a row, without the host waiting for the device in between."""

from collections.abc import Callable
from functools import cache

import torch

from stepwell.engine.decode_cache import DecodeCache
from stepwell.engine.policy import Policy
from stepwell.engine.sampling import Sampling, draw_on_device

Repeat = Callable[[Callable[[], None], int], None]
"""Runs a step so many times. The step keeps all of its state in tensors that it changes in place."""

FEWEST_REPLAYS = 3
"""A capture costs about as much as two plain steps."""


def repeat_plainly(step: Callable[[], None], times: int) -> None:
    for _ in range(times):
        step()


def repeat_as_graph(device: torch.device, step: Callable[[], None], times: int) -> None:
    """The graph lasts for one burst, so rows, lengths and weights are free to change before the next."""
    if times <= FEWEST_REPLAYS:
        repeat_plainly(step, times)
        return
    graph, side, main = torch.cuda.CUDAGraph(), _capture_stream(device), torch.cuda.current_stream(device)
    side.wait_stream(main)
    with torch.cuda.device(device):
        with torch.cuda.stream(side):
            step()  # Libraries set up their work space on first use, which can't be captured.
            # The default mode would also forbid what other threads do, such as NCCL's watchdog.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                step()
        main.wait_stream(side)
        repeat_plainly(graph.replay, times - 1)
        main.synchronize()  # The graph's memory goes with it.


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def decode_burst(
    policy: Policy,
    states: DecodeCache,
    newest: list[int],
    uniforms: list[list[float]],
    sampling: Sampling,
    repeat: Repeat,
) -> tuple[list[list[int]], list[list[float]]]:
    """A token and its log-probability for each uniform number. Rows run on past their end, for the caller to cut."""
    points = torch.tensor(uniforms, dtype=torch.float32, device=policy.device)
    inputs = torch.tensor(newest, device=policy.device)[:, None]
    tokens, logprobs = torch.zeros_like(points, dtype=torch.long), torch.zeros_like(points)
    turn = inputs.new_zeros(1)

    def step() -> None:
        logits = policy.logits(policy.hidden_states(inputs, states.begin_token(), states))
        drawn, chosen = draw_on_device(logits, points.index_select(1, turn), sampling)
        tokens.index_copy_(1, turn, drawn)
        logprobs.index_copy_(1, turn, chosen)
        inputs.copy_(drawn)
        turn.add_(1)
        states.end_token()

    repeat(step, points.shape[1])
    return tokens.tolist(), logprobs.tolist()
