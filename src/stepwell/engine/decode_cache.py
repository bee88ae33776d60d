"""Keys and values for decoding: one copy of the shared prefix, and a row for each live completion."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from stepwell.engine.attention import KeysValues, Layer, mask_bias

GROWTH_TOKENS = 64


class DecodeCache:
    """Live completions fill the first rows, so that attention reads a slice and never gathers."""

    def __init__(self, rows: int, prefix: KeysValues, prefix_length: int, device: torch.device) -> None:
        self.prefix = prefix
        self.prefix_length = prefix_length
        self._rows = rows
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

    def begin_token(self, lengths: list[int]) -> Tensor:
        """Prepares for one more token in each row, after `lengths` cached ones. Returns its position ids."""
        self._length = max(lengths) + 1
        self._reserve(self._length)
        self._columns = torch.tensor(lengths, device=self._device)
        self._row_index = torch.arange(len(lengths), device=self._device)
        self._biases.clear()
        return self._columns[:, None] + self.prefix_length

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        rows, heads = query.shape[:2]
        keys, values = (stored[:rows, :, : self._length] for stored in self._states[layer.index])
        keys[self._row_index, :, self._columns] = key[:, :, 0]
        values[self._row_index, :, self._columns] = value[:, :, 0]

        grouped = query.reshape(rows, key.shape[1], -1, query.shape[-1])
        products = grouped @ keys.mT
        if self.prefix:
            prefix_keys, prefix_values = self.prefix[layer.index]
            products = torch.cat([torch.einsum("rhgd,hsd->rhgs", grouped, prefix_keys), products], -1)
        weights = layer.weights(products, self._bias(layer.window))
        output = weights[..., self.prefix_length :] @ values
        if self.prefix:
            output += torch.einsum("rhgs,hsd->rhgd", weights[..., : self.prefix_length], prefix_values)
        return output.reshape(rows, 1, heads, -1)

    def _bias(self, window: int | None) -> Tensor:
        if window not in self._biases:
            distance = self._columns[:, None] - torch.arange(-self.prefix_length, self._length, device=self._device)
            self._biases[window] = mask_bias(distance >= 0, distance, window, torch.float32)[:, None, None]
        return self._biases[window]

    def _reserve(self, length: int) -> None:
        if length <= self._capacity:
            return
        extra = length + GROWTH_TOKENS - self._capacity
        for pair in self._states.values():
            pair[:] = [pad(stored, (0, 0, 0, extra)) for stored in pair]
        self._capacity += extra
