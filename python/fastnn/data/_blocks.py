"""Reads a batched pipeline in blocks of many batches, so that each is one native call."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fastnn._device import Array
from fastnn.data._elements import Element, byte_count, join, outline, own_leaf
from fastnn.data._orders import Order, Permuted, Turn
from fastnn.data._prefetch import Prefetch
from fastnn.data._slices import Counting, SliceBatches
from fastnn.data._stages import Repeat, Stage

BLOCK_BYTES = 1 << 23
_BATCH_OVERHEAD = 512  # bytes of Python objects
_ROW_OVERHEAD = 32  # bytes: its number, its label as int64, and its weights
_ROW = re.compile(r"\brow (\d+)")
_UNBATCHED = "the dataset is not batched: end it with .batch(32), or .padded_batch(32)"

Arrays: TypeAlias = tuple[Array, ...]
"""x, then perhaps y, then perhaps the rows' weights."""


@dataclass(slots=True)
class Block:
    """Batches of `batch_size` rows, end to end. The last may be short."""

    arrays: Arrays
    batch_size: int
    locate: Callable[[str], str]
    """Rewrites a message about a row of `arrays` to say where the user can find that row."""


def unpack(element: Element, labelled: bool) -> Arrays:
    """The arrays of a batch, or only its x."""
    parts = tuple(element) if isinstance(element, tuple) else (element,)
    used = parts if labelled else parts[:1]
    if any(isinstance(part, (dict, tuple)) for part in used):
        raise TypeError(
            f"the dataset's elements are like {outline(element)}, but a model takes one array of "
            "features and one of targets. Join them in a map, such as .map(lambda row: "
            "(np.column_stack([row['a'], row['b']]), row['label'])) after .batch"
        )
    if not (2 if labelled else 1) <= len(parts) <= 3:
        raise ValueError(
            f"the dataset's elements must be {'' if labelled else 'x, '}(x, y) or "
            f"(x, y, sample_weight), but they are like {outline(element)}"
        )
    return used


def require_batches(stage: Stage) -> None:
    if stage.is_batched is False:
        raise ValueError(_UNBATCHED)


def _row_count(arrays: Arrays, stage: Stage) -> int:
    shapes: list[tuple[int, ...]] = [getattr(array, "shape", ()) for array in arrays]
    sizes = {shape[:1] for shape in shapes}
    # A lone vector could be one row or one column, and only `batch` tells which.
    if len(sizes) > 1 or len(shapes[0]) < (1 if stage.is_batched else 2):
        advice = "" if stage.is_batched else f", so it seems that {_UNBATCHED}"
        raise ValueError(
            "the arrays of a batch need the same number of rows, and x a row of features for each "
            f"example, but an element has the shapes {', '.join(map(str, shapes))}{advice}"
        )
    return shapes[0][0]


class _Group:
    """Batches of one kind, end to end. An array is copied on arrival, while it is in the cache."""

    def __init__(self, arrays: Arrays, number: int, size: int):
        self.kind, self.size, self.count = _kind(arrays), size, 0
        self._first, self._rows, self._held = number, 0, 0
        self._most = most = -(-BLOCK_BYTES // _held_bytes(arrays))
        self._parts: list[Array] = [
            np.empty(((most + 1) * size, *array.shape[1:]), array.dtype)
            if type(array) is np.ndarray and array.dtype.kind in "biuf" and most > 2
            else []
            for array in arrays
        ]

    def takes(self, arrays: Arrays, rows: int) -> bool:
        # A short batch joins even a full block, where it is computed as the last of arrays is.
        fits = rows < self.size or (
            rows == self.size and self._held < BLOCK_BYTES and self.count < self._most
        )
        return fits and self._rows == self.count * self.size and _kind(arrays) == self.kind

    def add(self, arrays: Arrays, rows: int) -> None:
        for part, array in zip(self._parts, arrays, strict=True):
            if isinstance(part, list):
                part.append(own_leaf(array))
            else:
                part[self._rows : self._rows + rows] = array
        self.count, self._rows = self.count + 1, self._rows + rows
        self._held += _held_bytes(arrays)

    def block(self) -> Block:
        arrays = (join(p) if isinstance(p, list) else p[: self._rows] for p in self._parts)
        locate = functools.partial(_in_batches, self._first, self.count, self.size)
        return Block(tuple(arrays), self.size, locate)


def _held_bytes(arrays: Arrays) -> int:
    return _BATCH_OVERHEAD + sum(map(_converted_bytes, arrays))


def _kind(arrays: Arrays) -> list[object]:
    return [(type(array), array.dtype, array.shape[1:]) for array in arrays]


def joined_blocks(
    stage: Stage, turn: Turn, start: int, period: int | None, labelled: bool
) -> Generator[Block | None, None, None]:
    """The batches from `start` on. None follows every `period` of them, before any more is read."""
    group: _Group | None = None
    with closing(stage.lend(turn, start)) as batches:
        for index, batch in enumerate(batches):
            arrays = unpack(batch, labelled)
            rows = _row_count(arrays, stage)
            if group and not (rows and group.takes(arrays, rows)):
                yield group.block()
                group = None
            if rows:
                group = group or _Group(arrays, index % (period or index + 1), rows)
                group.add(arrays, rows)
            if period and (index + 1) % period == 0:
                if group:
                    yield group.block()
                group = None
                yield None
    if group:
        yield group.block()


def _converted_bytes(array: Array) -> int:
    if type(array) is not np.ndarray:
        return byte_count(array)
    return int(array.size * (1 if array.dtype == np.uint8 else max(array.itemsize, 4)))


def _in_batches(first: int, count: int, size: int, message: str) -> str:
    if found := _ROW.search(message):
        batch, row = divmod(int(found[1]), size)
        return f"in batch {first + batch} of the dataset, {_ROW.sub(f'row {row}', message, 1)}"
    where = f"batch {first}" if count == 1 else f"batches {first} to {first + count - 1}"
    return f"in {where} of the dataset, {message}"


@dataclass(slots=True)
class Whole:
    """Every row, in the order that the kernels' own shuffle gives for `seed`, or as stored."""

    seed: int | None


class Table:
    """A pipeline that only picks rows of arrays, and so can be read as row numbers."""

    def __init__(self, stage: Stage, batches: SliceBatches, labelled: bool):
        self._stage, self.order = stage, batches.inner.order
        self.arrays = unpack(batches.inner.arrays, labelled)
        self._length, self._size = self.order.length, batches.size
        if batches.drop_remainder and self._length != math.inf:
            self._length -= self._length % batches.size
        self.batch_size = int(max(min(batches.size, self._length), 1))

    @staticmethod
    def of(stage: Stage, labelled: bool) -> Table | None:
        inner = stage
        while isinstance(inner, (Prefetch, Repeat)):
            inner = inner.inner
        return Table(stage, inner, labelled) if isinstance(inner, SliceBatches) else None

    @property
    def is_stored(self) -> bool:
        return not any(isinstance(array, Counting) for array in self.arrays)

    def row_numbers(
        self, turn: Turn, start: int, period: int | None, row_bytes: float | None = None
    ) -> Iterator[Array | Whole | None]:
        """Like `joined_blocks`, but gives only the numbers of each block's rows.

        Without `row_bytes`, no rows are to be copied, so a block may be `Whole`.
        """
        most = max(1, int(BLOCK_BYTES / (row_bytes or 8)) // self._size)
        left, order = period or math.inf, self.order
        plain = order.inner if isinstance(order, Permuted) else order
        may_be_whole = not row_bytes and all(
            plain == Order(array.shape[0]) == Order(self._length) for array in self.arrays
        )
        for inner_turn, batch in _passes(self._stage, turn, start):
            first = batch * self._size
            is_whole = may_be_whole and not first and self._length <= left * self._size
            rows = None if is_whole else order.begin(inner_turn)
            while first < self._length:
                if rows is None:
                    last = int(self._length)
                    yield Whole(
                        order.seeds.draw(inner_turn) if isinstance(order, Permuted) else None
                    )
                else:
                    last = int(min(first + min(most, left) * self._size, self._length))
                    yield rows(first, last)
                first, left = last, left + (first - last) // self._size
                if period and not left:
                    left = period
                    yield None

    def blocks(self, turn: Turn, start: int, period: int | None) -> Iterator[Block | None]:
        row_bytes = _ROW_OVERHEAD + sum(
            8 if isinstance(a, Counting) else _converted_bytes(a) / max(a.shape[0], 1)
            for a in self.arrays
        )
        for rows in self.row_numbers(turn, start, period, row_bytes):
            if not isinstance(rows, np.ndarray):
                yield None
                continue
            is_run = self.is_stored and (np.diff(rows) == 1).all()
            picked = slice(rows[0], rows[-1] + 1) if is_run else rows
            arrays = tuple(array[picked] for array in self.arrays)
            yield Block(arrays, self.batch_size, functools.partial(_in_rows, rows))


def _passes(stage: Stage, turn: Turn, start: int) -> Iterator[tuple[Turn, int]]:
    """The turn and the first batch of each pass over the rows of a table."""
    if isinstance(stage, Prefetch):
        yield from _passes(stage.inner, turn, start)
    elif not isinstance(stage, Repeat):
        yield turn, start
    elif stage.length:
        for inner_turn, inner_start in stage.turns(turn, start, stage.inner.length):
            yield from _passes(stage.inner, inner_turn, inner_start)


def _in_rows(rows: Array, message: str) -> str:
    if found := _ROW.search(message):
        return _ROW.sub(f"row {rows[int(found[1])]}", message, 1)
    return f"in a block of {len(rows)} rows, {message}"
