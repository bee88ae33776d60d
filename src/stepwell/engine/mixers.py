"""Recurrent and convolutional layers on the fast paths. Each runs its own code, from a state that we hand it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

_DELTA_NET, _MAMBA = ("num_v_heads", "head_k_dim", "head_v_dim"), ("num_heads", "head_dim", "ssm_state_size")
STATE_SHAPES = {
    "Qwen3_5GatedDeltaNet": _DELTA_NET,
    "Qwen3_5MoeGatedDeltaNet": _DELTA_NET,
    "Lfm2ShortConv": (),
    "GraniteMoeHybridMambaLayer": _MAMBA,
    "NemotronHMamba2Mixer": _MAMBA,
    "FalconH1Mixer": _MAMBA,
}
"""The layers that are known to go on from a state with many tokens at once, which a short trial would not show."""
SHORTEST_STEM = 16
"""A shorter shared run costs less to repeat than to run apart."""
SMALLEST_CHUNK = 16
TOO_OLD = "its recurrent layers need a newer transformers"

State = dict[str, Tensor]
"""What one layer keeps of the past. Each part has a row for each sequence."""


def mixers_of(decoder: torch.nn.Module) -> list[Any]:
    return [module for module in decoder.modules() if type(module).__name__ in STATE_SHAPES]


def can_be_replayed(mixer: Any) -> bool:
    """On an H100, CUDA graphs of a full-sized DeltaNet crashed in four runs of five. The cause is unknown."""
    return STATE_SHAPES[type(mixer).__name__] != _DELTA_NET


def state_bytes(mixer: Any) -> int:
    """Of one sequence, less a convolution's few inputs."""
    shape = [getattr(mixer, name) for name in STATE_SHAPES[type(mixer).__name__]]
    return torch.float32.itemsize * math.prod(shape) if shape else 0


def mixer_forwards(mixers: list[Any]) -> list[tuple[Any, Callable[..., Tensor]]]:
    """Stand-ins that hand each layer's input to the pattern, as attention's hook does."""

    def routed(mixer: Any, hidden_states: Tensor, *, stepwell_pattern: Any = None, **_: Any) -> Tensor:
        if stepwell_pattern is None:
            raise NotImplementedError(TOO_OLD)
        return stepwell_pattern.mixing.mix(mixer, hidden_states)

    return [(mixer, partial(routed, mixer)) for mixer in mixers]


def _continued(mixer: Any, rows: Tensor, before: State) -> tuple[Tensor, State]:
    """The layer's output and its new state. An empty state starts a sequence."""
    cache, chunk = _Cache(before), getattr(mixer, "chunk_size", None)
    if chunk:  # Mamba pads to a whole chunk, at a cost that grows with its square. Any size gives the same result.
        mixer.chunk_size = min(chunk, max(SMALLEST_CHUNK, 1 << (rows.shape[1] - 1).bit_length()))
    try:
        output = type(mixer).forward(mixer, rows, cache=cache)
    finally:
        if chunk:
            mixer.chunk_size = chunk
    if not cache.after:
        raise NotImplementedError(TOO_OLD)
    return output, cache.after


class _Cache:
    """What these layers ask of transformers' cache. That one writes in place, and so would lose the gradient."""

    def __init__(self, before: State) -> None:
        self._before = before
        self.after: State = {}

    def get_conv_state(self, *_: Any, **__: Any) -> None:
        """Given one, a layer would change it in place."""

    def update_conv_state(self, inputs: Tensor, *_: Any, conv_kernel_size: int, **__: Any) -> Tensor:
        kept = conv_kernel_size - 1
        earlier = self._before["conv"] if self._before else inputs.new_zeros(*inputs.shape[:-1], kept)
        joined = torch.cat([earlier, inputs], -1)
        self.after["conv"] = joined[..., -kept:].clone()
        return joined

    def get_recurrent_state(self, *_: Any, **__: Any) -> Tensor | None:
        return self._before.get("recurrent")

    def update_recurrent_state(self, state: Tensor, *_: Any, **__: Any) -> Tensor:
        self.after["recurrent"] = state
        return state

    def get_recurrent_states_to_keep(self, *_: Any) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class _Run:
    """Nodes that a layer takes in one go."""

    nodes: list[int]
    parent: "_Run | None"
    level: int
    ends: list[int]
    """The paths that end with it."""
    is_stem: bool


def _runs(paths: Sequence[list[int]], members: list[int], start: int, parent: _Run | None) -> Iterator[_Run]:
    """Of the paths among `members` that go on after their first `start` nodes, which they share."""
    level, together = parent.level + 1 if parent else 0, defaultdict(list)
    for member in members:
        if len(path := paths[member]) >= start + SHORTEST_STEM:
            together[path[start + SHORTEST_STEM - 1]].append(member)
        elif len(path) > start:
            yield _Run(path[start:], parent, level, [member], is_stem=False)
    for group in together.values():
        columns = zip(*(paths[member][start:] for member in group), strict=False)
        nodes = [column[0] for column in columns if len(set(column)) == 1]
        ends = [member for member in group if len(paths[member]) == start + len(nodes)]
        yield (stem := _Run(nodes, parent, level, ends, is_stem=len(ends) < len(group)))
        yield from _runs(paths, group, start + len(nodes), stem)


class TreeMixing:
    """Runs each long stem of a token tree once, and its branches side by side from the state that it ends in."""

    def __init__(self, paths: Sequence[list[int]], device: torch.device, *, record: bool) -> None:
        self.recorded: dict[int, State] = {}
        """By layer, the state at the end of each path."""
        self._record = record
        alike = defaultdict(list)
        for run in _runs(paths, list(range(len(paths))), 0, None):
            # Padding would spoil the last state, so only where that isn't needed do lengths differ.
            is_exact = run.is_stem or record
            alike[run.level, is_exact, len(run.nodes) if is_exact else len(run.nodes).bit_length()].append(run)
        self._batches: list[tuple[list[_Run], Tensor]] = []
        places: dict[int, int] = {}
        used = 0
        for (_, is_exact, _), runs in sorted(alike.items()):
            # A single token would take the layer's code for decoding, which has no gradient.
            width = max(1 if is_exact else 2, *(len(run.nodes) for run in runs))
            for run in runs:
                places |= {node: used + column for column, node in enumerate(run.nodes)}
                used += width
            rows = [run.nodes + [0] * (width - len(run.nodes)) for run in runs]
            self._batches.append((runs, torch.tensor(rows, device=device)))
        self._places = torch.tensor([places[node] for node in range(len(places))], device=device)

    def mix(self, mixer: Any, hidden: Tensor) -> Tensor:
        states: dict[_Run, State] = {}
        outputs = []
        for runs, nodes in self._batches:
            rows = hidden[0].index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
            output, after = _continued(mixer, rows, _joined([states[run.parent] for run in runs if run.parent]))
            outputs.append(output.flatten(0, 1))
            for row, run in enumerate(runs):
                states[run] = {name: part[row : row + 1] for name, part in after.items()}
        if self._record:
            last = {path: state for run, state in states.items() for path in run.ends}
            self.recorded[mixer.layer_idx] = _joined([last[path] for path in range(len(last))])
        return torch.cat(outputs).index_select(0, self._places)[None]


class RowStates:
    """The states while decoding, in the rows of the decode cache. Their addresses never change."""

    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._states: dict[int, State] = {}

    def store(self, first_row: int, states: dict[int, State]) -> None:
        for layer, state in states.items():
            if layer not in self._states:
                self._states[layer] = {name: p.new_zeros(self._most_rows, *p.shape[1:]) for name, p in state.items()}
            for name, part in state.items():
                self._states[layer][name][first_row : first_row + len(part)] = part

    def copy_rows(self, sources: Tensor, destinations: Tensor) -> None:
        for state in self._states.values():
            for part in state.values():
                part.index_copy_(0, destinations, part.index_select(0, sources))

    def mix(self, mixer: Any, hidden: Tensor) -> Tensor:
        live = {name: part[: len(hidden)] for name, part in self._states[mixer.layer_idx].items()}
        output, after = _continued(mixer, hidden, live)
        for name, part in after.items():
            live[name].copy_(part)
        return output


def _joined(states: list[State]) -> State:
    return {name: torch.cat([state[name] for state in states]) for name in (states[0] if states else ())}
