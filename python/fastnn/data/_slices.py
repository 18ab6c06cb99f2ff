"""The rows of arrays. Shuffling, cutting and repeating them only changes a list of row numbers."""

from __future__ import annotations

import math

import numpy as np

from fastnn._device import Array
from fastnn.data import _orders
from fastnn.data._elements import (
    Element,
    as_leaf,
    byte_count,
    each,
    leaves,
    row_count,
    row_spec,
    rows_of,
    spec_of,
)
from fastnn.data._orders import (
    Cycled,
    Order,
    Permuted,
    PermutedBatches,
    Seeds,
    Turn,
    repeated_length,
)
from fastnn.data._stages import Batch, Stage, Stream, Zip, window_length

_BLOCK_BYTES = 1 << 17
_BLOCK_ROWS = 1 << 12


class Counting:
    """Stands for the array of a `range`, which it never holds."""

    dtype = np.dtype(np.int64)

    def __init__(self, numbers: range):
        self._numbers = numbers
        self.shape, self.nbytes = (len(numbers),), 8 * len(numbers)

    def __getitem__(self, rows: Array) -> Array:
        return self._numbers.start + self._numbers.step * rows


class Slices(Stage):
    is_batched, is_indexed = False, True
    length: float

    def __init__(self, arrays: Element, order: Order):
        self.arrays, self.order, self.length = arrays, order, order.length

    def read(self, turn: Turn, start: int = 0) -> Stream:
        row_bytes = sum(byte_count(a) / max(a.shape[0], 1) for a in leaves(self.arrays))
        size = max(1, min(int(_BLOCK_BYTES / max(row_bytes, 1)), _BLOCK_ROWS))
        for block in self.read_batches(turn, start, size, False):
            yield from rows_of(block)

    def read_batches(self, turn: Turn, start: int, size: int, drop_remainder: bool) -> Stream:
        """Batches are copies, so a `map` that works in place leaves the arrays alone."""
        rows = self.order.begin(turn)
        while start + (size if drop_remainder else 1) <= self.length:
            yield self._gather(rows(start, int(min(start + size, self.length))))
            start += size

    def _gather(self, rows: Array) -> Element:
        return each(lambda array: _taken(array, rows), self.arrays)

    def spec(self) -> Element:
        return each(lambda rows: row_spec(spec_of(rows)), self._gather(np.empty(0, np.int64)))

    def shuffled(self, buffer_size: int, seeds: Seeds) -> Stage:
        order = self.order
        if order.length != math.inf:
            return Slices(self.arrays, Permuted(order.length, order, seeds))
        if isinstance(order, Cycled) and order.inner.length != math.inf:
            return Slices(self.arrays, order.inner).shuffled(buffer_size, seeds).repeated(math.inf)
        return super().shuffled(buffer_size, seeds)

    def batched(self, size: int, drop_remainder: bool) -> Stage:
        return SliceBatches(self, size, drop_remainder)

    def window(self, offset: int, count: float) -> Stage:
        length = window_length(self.length, offset, count)
        return Slices(self.arrays, _orders.Window(length, self.order, offset))

    def repeated(self, count: float) -> Stage:
        if self.length == math.inf and count:
            return self
        return Slices(self.arrays, Cycled(repeated_length(self.length, count), self.order, count))


class SliceBatches(Batch):
    """Batches of rows, which a model can gather from the arrays for itself."""

    inner: Slices

    def shuffled(self, buffer_size: int, seeds: Seeds) -> Stage:
        arrays, order = self.inner.arrays, self.inner.order
        if order.length == math.inf:
            return super().shuffled(buffer_size, seeds)
        slices = Slices(arrays, PermutedBatches(order.length, order, seeds, self.size))
        return slices.batched(self.size, self.drop_remainder)

    def window(self, offset: int, count: float) -> Stage:
        slices = self.inner.window(offset * self.size, count * self.size)
        return slices.batched(self.size, self.drop_remainder)


def _taken(array: Array, rows: Array) -> Array:
    # `take` is the faster, but would first copy the whole of any other array.
    is_plain = type(array) is np.ndarray and array.flags.c_contiguous and array.flags.aligned
    return array.take(rows, 0) if is_plain else array[rows]


def slices_of(tensors: Element) -> Slices:
    arrays = each(as_leaf, tensors)
    return Slices(arrays, Order(row_count(arrays, "from_tensor_slices")))


def zipped(stages: Element) -> Stage:
    """Whole arrays of one length are zipped by putting them side by side."""
    parts = leaves(stages)
    if all(isinstance(part, Slices) and part.order == Order(parts[0].length) for part in parts):
        return Slices(each(lambda part: part.arrays, stages), parts[0].order)
    return Zip(stages)
