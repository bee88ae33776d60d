"""A large matrix of embeddings, read in blocks so that it can stay memory-mapped, or held on a GPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwell.core import InputError

# A block stays in the processor's cache between the two products of a pick.
BLOCK_BYTES = 2**22
DEVICE_BLOCK_BYTES = 2**28


def checked_matrix(array: Any, name: str, width: int | None = None) -> np.ndarray:
    try:
        matrix = np.asarray(array)
    except ValueError as error:
        raise InputError(f"The {name} embeddings have rows of different sizes.") from error
    if matrix.size == 0:
        raise InputError(f"The {name} embeddings are empty. Give at least one row.")
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise InputError(f"The {name} embeddings must be rows of numbers, not {matrix.dtype} of shape {matrix.shape}.")
    if width is not None and matrix.shape[1] != width:
        raise InputError(
            f"The {name} embeddings have {matrix.shape[1]} dimensions and the corpus has {width}. "
            "Use one model for both."
        )
    step = max(1, BLOCK_BYTES // matrix[0].nbytes)
    for start in range(0, len(matrix), step):
        if not (finite := np.isfinite(matrix[start : start + step]).all(1)).all():
            raise InputError(f"Row {start + finite.argmin()} of the {name} embeddings holds a NaN or an infinity.")
    return matrix


class Vectors:
    def __init__(self, matrix: np.ndarray, device: str | None = None) -> None:
        """With a device, products are computed by torch on a copy there. Otherwise NumPy works in place."""
        self.matrix = matrix
        self.dtype = np.float64 if matrix.dtype == np.float64 and device != "mps" else np.float32
        self._device = device
        step = max(256, (DEVICE_BLOCK_BYTES if device else BLOCK_BYTES) // matrix[0].nbytes)
        self._spans = [slice(start, start + step) for start in range(0, len(matrix), step)]
        self._resident = [self._native(matrix[span]) for span in self._spans] if device else None

    def _native(self, array: np.ndarray) -> Any:
        array = array.astype(self.dtype, copy=False)
        if self._device is None:
            return array
        import torch

        return torch.tensor(array, device=self._device)

    def _host(self, array: Any) -> np.ndarray:
        return array if self._device is None else array.cpu().numpy()

    def _blocks(self) -> Iterator[tuple[slice, Any]]:
        blocks = self._resident or (self._native(self.matrix[span]) for span in self._spans)
        return zip(self._spans, blocks, strict=True)

    def products(self, directions: np.ndarray) -> np.ndarray:
        """Each direction's inner product with every row, as [directions, rows]."""
        native, result = self._native(directions), np.empty((len(directions), len(self.matrix)), self.dtype)
        for span, block in self._blocks():
            if len(directions) > 2:
                result[:, span] = self._host(native @ block.T)
            else:  # BLAS is slower on a matrix this thin than on its rows in turn.
                for index, direction in enumerate(native):
                    result[index, span] = self._host(block @ direction)
        return result

    def quadratic(self, form: np.ndarray | None) -> np.ndarray:
        """xᵀ·form·x for every row x. None stands for the identity."""
        native, result = None if form is None else self._native(form), np.empty(len(self.matrix))
        for span, block in self._blocks():
            result[span] = self._host(((block if native is None else block @ native) * block).sum(1))
        return result
