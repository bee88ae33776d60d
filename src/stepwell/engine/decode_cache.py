"""Keys and values for decoding: one copy of the shared prefix, and a row for each live completion."""

import torch
from torch import Tensor

from stepwell.engine.attention import KeysValues, Layer, fused_attention, length_of, mask_bias, prefers_float32
from stepwell.engine.flash import Spans, can_flash, flash_attention
from stepwell.engine.mixers import RowStates


class DecodeCache:
    """Its memory is allocated once, and divided into many short rows or fewer long ones.

    Live completions fill the first rows, so that attention reads a slice and never gathers. The same number of rows
    and width always give the same addresses, which is what lets a CUDA graph be used again.
    """

    def __init__(
        self, tokens: int, most_rows: int, prefix: KeysValues, device: torch.device, *, fixed_shapes: bool
    ) -> None:
        self.prefix = prefix
        self.prefix_length = length_of(prefix)
        self.mixing = RowStates(most_rows)
        self.rows = self.width = 0
        self._tokens, self._fixed_shapes, self._device = tokens, fixed_shapes, device
        self._roomy_width = tokens // most_rows
        """Up to this width there is room for every row, so none moves."""
        self._memory: dict[int, list[Tensor]] = {}
        self._states: dict[int, list[Tensor]] = {}
        """Views of that memory, each [rows, key heads, width, head size]."""
        self._biases: dict[int | None, Tensor] = {}
        self._sequences: dict[int, tuple[Spans, Spans, Tensor, Tensor]] = {}
        """FlashAttention's view of the rows, by the number of key heads."""
        self._flashes: set[bool] = set()
        self._row_index = torch.arange(most_rows, device=device)
        self._columns, self._last_columns = torch.zeros(2, most_rows, dtype=torch.long, device=device)

    def set_width(self, width: int, kept_rows: int) -> None:
        if width == self.width:
            return
        kept, self.width = min(width, self.width), width
        for layer, pair in self._states.items():
            self._states[layer] = [self._as_rows(memory) for memory in self._memory[layer]]
            for old, new in zip(pair, self._states[layer], strict=True):
                if new.stride() != old.stride():
                    new[:kept_rows, :, :kept] = old[:kept_rows, :, :kept].clone()
                new[:kept_rows, :, kept:] = 0  # A mask doesn't hide what is not finite.

    @property
    def _room(self) -> int:
        return max(self.width, self._roomy_width)

    @property
    def shape(self) -> tuple[int, int]:
        """All that a token's kernels depend on. FlashAttention reads each row's length on the device."""
        return self.rows, self._room if self._flashes == {True} else self.width

    def _as_rows(self, memory: Tensor) -> Tensor:
        rows, (heads, size) = self._tokens // self._room, memory.shape[1:]
        return memory[: rows * self._room].view(rows, heads, self._room, size)[:, :, : self.width]

    def store_prompts(self, first_row: int, paths: list[list[int]], states: KeysValues) -> None:
        """Copies prompts from a prefilled tree into consecutive rows."""
        nodes = torch.tensor([path + [0] * (self.width - len(path)) for path in paths], device=self._device)
        for layer, pair in states.items():
            if layer not in self._memory:
                self._memory[layer] = [part.new_empty(self._tokens, part.shape[0], part.shape[2]) for part in pair]
                self._states[layer] = [self._as_rows(memory) for memory in self._memory[layer]]
            for stored, new in zip(self._states[layer], pair, strict=True):
                picked = new.transpose(0, 1).index_select(0, nodes.flatten()).unflatten(0, nodes.shape)
                stored[first_row : first_row + len(paths)] = picked.transpose(1, 2)

    def read_row(self, row: int, length: int) -> KeysValues:
        """A copy of its first tokens."""
        return {i: (k[row, :, :length].clone(), v[row, :, :length].clone()) for i, (k, v) in self._states.items()}

    def copy_rows(self, moves: list[tuple[int, int]]) -> None:
        """Applies (source, destination) moves as if all at once."""
        if not moves:
            return
        sources, destinations = torch.tensor(moves, device=self._device).T
        self.mixing.copy_rows(sources, destinations)
        for pair in self._states.values():
            for stored in pair:
                _words(stored)[destinations] = _words(stored).index_select(0, sources)

    def prepare(self, lengths: list[int], room: list[int]) -> None:
        """Gets ready for as many more tokens in each row as `room` says, after `lengths` cached ones."""
        self.rows = len(lengths)
        # A processor's 16-bit products compile a kernel for each new shape, which takes megabytes and milliseconds.
        is_16_bit = any(values.itemsize == 2 for _, values in self._states.values())
        self._span = self.width if self._fixed_shapes or is_16_bit else max(lengths) + 1
        self._columns[: self.rows] = torch.tensor(lengths)
        self._last_columns[: self.rows] = torch.tensor(lengths) + torch.tensor(room) - 1

    def begin_token(self) -> Tensor:
        """Returns the next token's position ids."""
        self._biases.clear()
        self._sequences.clear()
        return self._columns[: self.rows, None] + self.prefix_length

    def end_token(self) -> None:
        """A row without room marks time, since the model may have no position for a further token."""
        self._columns.add_(1).clamp_(max=self._last_columns)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        flashes = not self.prefix and can_flash(layer, query, key, value)
        self._flashes.add(flashes)
        if flashes:
            return self._attend_by_flash(layer, query, key, value)
        rows, heads = query.shape[:2]
        keys, values = (stored[:rows, :, : self._span] for stored in self._states[layer.index])
        newest = self._row_index[:rows], slice(None), self._columns[:rows]
        _words(keys)[newest], _words(values)[newest] = _words(key[:, :, 0]), _words(value[:, :, 0])

        grouped = query.reshape(rows, key.shape[1], -1, query.shape[-1])
        # For one token, a processor's fused kernel is slower than two products, unless it has AMX and 16 bits.
        fuses = self._fixed_shapes or not (query.dtype == torch.float32 or prefers_float32(query))
        if fuses and not self.prefix and layer.softcap is None:
            output = fused_attention(layer, grouped, keys, values, self._bias(layer.window, query.dtype))
        else:
            with torch.autocast(query.device.type, enabled=False):  # The update's kernels keep scores in float32 too.
                output = self._attend_apart(layer, grouped.float(), keys.float(), values)
        return output.to(query.dtype).reshape(rows, 1, heads, -1)

    def _attend_by_flash(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Each key head of each row is a sequence with one token's queries, which the kernel splits along its keys."""
        rows, heads, _, size = key.shape
        if heads not in self._sequences:
            queries, keys = (Spans.even(rows * heads, length, self._device) for length in (1, self._room))
            columns = self._columns[:rows, None].expand(-1, heads).flatten()
            self._sequences[heads] = queries, keys, (columns + 1).int(), (keys.bounds[:-1] + columns).view(rows, heads)
        queries, keys, used, newest = self._sequences[heads]
        stored = [memory[: rows * self._room].view(-1, 1, size) for memory in self._memory[layer.index]]
        for states, new in zip(stored, (key, value), strict=True):
            _words(states)[:, 0].index_put_((newest,), _words(new)[:, :, 0])
        output = flash_attention(
            layer, query.reshape(rows * heads, -1, size), stored[0], stored[1], queries, keys, used
        )
        return output.reshape(rows, 1, -1, size)

    def _attend_apart(self, layer: Layer, grouped: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        products = grouped @ keys.mT
        if self.prefix:
            prefix_keys, prefix_values = (part.float() for part in self.prefix[layer.index])
            products = torch.cat([torch.einsum("rhgd,hsd->rhgs", grouped, prefix_keys), products], -1)
        weights = layer.weights(products, self._bias(layer.window, torch.float32))
        output = (weights[..., self.prefix_length :].to(values.dtype) @ values).float()
        if self.prefix:
            output += torch.einsum("rhgs,hsd->rhgd", weights[..., : self.prefix_length], prefix_values)
        return output

    def _bias(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._biases:
            columns = torch.arange(-self.prefix_length, self._span, device=self._device)
            distance = self._columns[: self.rows, None] - columns
            self._biases[window] = mask_bias(distance >= 0, distance, window, dtype)[:, None, None]
        return self._biases[window]


def _words(states: Tensor) -> Tensor:
    """The same memory as wider words, since the processor's indexing moves one element at a time."""
    return states.view(torch.long) if states.shape[-1] % 4 == 0 else states
