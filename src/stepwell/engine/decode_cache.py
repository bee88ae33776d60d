"""Keys and values for decoding: one copy of the shared prefix, and a row for each live completion."""

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from stepwell.engine.attention import KeysValues, Layer, mask_bias

GROWTH_TOKENS = 64


class DecodeCache:
    """Live completions fill the first rows, so that attention reads a slice and never gathers."""

    def __init__(self, rows: int, row_tokens: int, prefix: KeysValues, device: torch.device, *, fused: bool) -> None:
        self.prefix = prefix
        self.prefix_length = next(iter(prefix.values()))[0].shape[1] if prefix else 0
        self._rows, self._row_tokens = rows, row_tokens
        self._fused = fused and not prefix
        self._device = device
        self._states: dict[int, list[Tensor]] = {}
        self._capacity = 0
        self._biases: dict[int | None, Tensor] = {}

    def store_prompts(self, first_row: int, paths: list[list[int]], states: KeysValues) -> None:
        """Copies prompts from a prefilled tree into consecutive rows."""
        if not self._states:
            self._states = {
                layer: [part.new_zeros(self._rows, part.shape[0], 0, part.shape[2]) for part in pair]
                for layer, pair in states.items()
            }
        length = max(map(len, paths))
        self._reserve(length)
        nodes = torch.tensor([path + [0] * (length - len(path)) for path in paths], device=self._device)
        for layer, pair in states.items():
            for stored, new in zip(self._states[layer], pair, strict=True):
                stored[first_row : first_row + len(paths), :, :length] = new[:, nodes].transpose(0, 1)

    def copy_rows(self, moves: list[tuple[int, int]], length: int) -> None:
        """Applies (source, destination) moves as if all at once."""
        if not moves:
            return
        sources, destinations = torch.tensor(moves, device=self._device).T
        for pair in self._states.values():
            for stored in pair:
                stored[destinations, :, :length] = stored[sources, :, :length]

    def prepare(self, lengths: list[int], room: list[int]) -> None:
        """Gets ready for as many more tokens in each row as `room` says, after `lengths` cached ones."""
        ends = [length + more for length, more in zip(lengths, room, strict=True)]
        self._length = max(ends)
        self._reserve(self._length)
        self._columns = torch.tensor(lengths, device=self._device)
        self._last_columns = torch.tensor(ends, device=self._device) - 1
        self._row_index = torch.arange(len(lengths), device=self._device)

    def begin_token(self) -> Tensor:
        """Returns the next token's position ids."""
        self._biases.clear()
        return self._columns[:, None] + self.prefix_length

    def end_token(self) -> None:
        """A row without room marks time, since the model may have no position for a further token."""
        self._columns.add_(1).clamp_(max=self._last_columns)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        rows, heads = query.shape[:2]
        keys, values = (stored[:rows, :, : self._length] for stored in self._states[layer.index])
        keys[self._row_index, :, self._columns] = key[:, :, 0]
        values[self._row_index, :, self._columns] = value[:, :, 0]

        grouped = query.reshape(rows, key.shape[1], -1, query.shape[-1])
        bias = self._bias(layer.window, query.dtype)
        if self._fused and layer.softcap is None:
            output = scaled_dot_product_attention(grouped, keys, values, attn_mask=bias, scale=layer.scale)
            return output.reshape(rows, 1, heads, -1)
        products = grouped @ keys.mT
        if self.prefix:
            prefix_keys, prefix_values = self.prefix[layer.index]
            products = torch.cat([torch.einsum("rhgd,hsd->rhgs", grouped, prefix_keys), products], -1)
        weights = layer.weights(products, bias)
        output = weights[..., self.prefix_length :] @ values
        if self.prefix:
            output += torch.einsum("rhgs,hsd->rhgd", weights[..., : self.prefix_length], prefix_values)
        return output.reshape(rows, 1, heads, -1)

    def _bias(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._biases:
            distance = self._columns[:, None] - torch.arange(-self.prefix_length, self._length, device=self._device)
            self._biases[window] = mask_bias(distance >= 0, distance, window, dtype)[:, None, None]
        return self._biases[window]

    def _reserve(self, length: int) -> None:
        if length <= self._capacity:
            return
        extra = min(length + GROWTH_TOKENS, self._row_tokens) - self._capacity
        for pair in self._states.values():
            pair[:] = [pad(stored, (0, 0, 0, extra)) for stored in pair]
        self._capacity += extra
