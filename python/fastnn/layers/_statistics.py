"""Statistics of data of any size and kind, gathered a block at a time in float64."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fastnn._arrays import FLOAT64, numeric
from fastnn._device import Array, device_of, to_host
from fastnn._lazy import is_dataset
from fastnn._sparse import SparseRows, is_sparse

_BLOCK_ELEMENTS = 1 << 17


def blocks(data: Any, steps: int | None = None) -> Iterator[Array]:
    """The rows of an array, or of each batch of an iterable, as small float64 NumPy arrays.

    A batch that is a tuple, such as `(x, y)`, stands for its first entry.
    """
    if is_dataset(data):
        from fastnn.data._passes import each_x, limited

        data = each_x(limited(data, steps, "steps"), lambda x: x)
    elif steps is not None:
        raise ValueError("steps is only for a Dataset")
    if not _holds_batches(data):
        yield from _cut(data)
        return
    for batch in data:
        yield from _cut(batch[0] if isinstance(batch, tuple) else batch)


def _holds_batches(data: Any) -> bool:
    if isinstance(data, (list, tuple)):  # of batches, or else of rows
        first = data[0] if data else None
        if isinstance(first, tuple) and first:
            return getattr(first[0], "ndim", 0) > 0
        return getattr(first, "ndim", 0) > 1
    is_array = is_sparse(data) or hasattr(data, "__array__") or hasattr(data, "__dlpack__")
    return not is_array and isinstance(data, Iterable) and not isinstance(data, (str, dict))


def _cut(batch: Any) -> Iterator[Array]:
    if isinstance(batch, dict):
        raise TypeError("adapt needs arrays, not a dict: stack its columns into one array")
    home = device_of(batch)
    rows = SparseRows(batch, FLOAT64) if is_sparse(batch) else numeric(home, batch, "data")
    shape = rows.shape[1:] or (1,)
    if not rows.shape or 0 in shape:
        raise ValueError(f"adapt needs batches of rows, but got an array of shape {rows.shape}")
    step = max(1, _BLOCK_ELEMENTS // math.prod(shape))
    for first in range(0, len(rows), step):
        with home:
            block = to_host(rows[first : first + step])
        yield block.astype(FLOAT64, copy=False).reshape(-1, *shape)


class Statistics:
    """Running statistics over the `axes` of the blocks that it is given."""

    def __init__(self, axes: tuple[int, ...]):
        self._axes = axes
        self._count = 0
        self._origin: Array = 0.0
        """Each feature's first value. Sums are of offsets from it, which keeps their last bits."""
        self._mean: Array = 0.0
        self._squares: Array = 0.0
        self._minimum: Array = math.inf
        self._maximum: Array = -math.inf

    def add(self, block: Array) -> None:
        """Merges by the rule of Chan, Golub and LeVeque, which a large mean does not upset."""
        if not self._count:
            corner = [slice(1 if axis in self._axes else None) for axis in range(block.ndim)]
            self._origin = block[tuple(corner)].copy()
        offsets = block - self._origin
        mean = offsets.mean(self._axes, keepdims=True)
        offsets -= mean
        squares = np.square(offsets, out=offsets).sum(self._axes)
        count, gap = block.size // mean.size, mean.squeeze(self._axes) - self._mean
        share = count / (self._count + count)
        self._squares = self._squares + squares + gap * (self._count * share) * gap
        self._mean = self._mean + gap * share
        self._count += count
        self._minimum = np.minimum(self._minimum, block.min(self._axes))
        self._maximum = np.maximum(self._maximum, block.max(self._axes))

    def results(self) -> dict[str, Array]:
        return {
            "mean": self._origin.squeeze(self._axes) + self._mean,
            "variance": self._squares / self._count,
            "minimum": self._minimum,
            "maximum": self._maximum,
        }
