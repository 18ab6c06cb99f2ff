"""Hands a Dataset, or arrays that must be read in blocks, to a model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fastnn._arrays import DType, whole_number
from fastnn._device import Array, Device
from fastnn._examples import Examples
from fastnn._lazy import needs_blocks
from fastnn.data._blocks import Block, Table, Whole, joined_blocks, require_batches
from fastnn.data._dataset import Dataset
from fastnn.data._elements import as_leaf
from fastnn.data._orders import Listed, Permuted, Turn
from fastnn.data._slices import Slices, slices_of
from fastnn.data._sources import Generated
from fastnn.data._stages import Repeat, Stage

_Result = TypeVar("_Result")


def batches_of(
    arrays: Iterable[Array], batch_size: int, shuffle: bool = False, subset: Array | None = None
) -> Dataset:
    """The batches that `fit` makes of x, y and any weights, or of a subset of their rows."""
    parts = tuple(as_leaf(array) for array in arrays if array is not None)
    shapes = [np.shape(part) for part in parts]
    if len({shape[:1] for shape in shapes}) > 1:
        raise ValueError(
            f"x, y and any weights need the same number of rows, but have the shapes {shapes}"
        )
    slices = slices_of(parts)
    rows = Dataset(slices if subset is None else Slices(parts, Listed(len(subset), subset)))
    return (rows.shuffle(2) if shuffle else rows).batch(batch_size)


def limited(dataset: Dataset, steps: int | None, name: str) -> Dataset:
    """One pass that ends."""
    if steps is not None:
        return Dataset(dataset._stage.window(0, whole_number(steps, name)), dataset)
    if dataset._stage.length == math.inf:
        raise ValueError(f"the dataset repeats without end: pass {name}, or leave out repeat()")
    return dataset


def _blocks(
    stage: Stage, turn: Turn, start: int, period: int | None, labelled: bool
) -> Generator[Block | None, None, None]:
    require_batches(stage)
    if table := Table.of(stage, labelled):
        yield from table.blocks(turn, start, period)
    else:
        yield from joined_blocks(stage, turn, start, period, labelled)


def _located(function: Callable[..., _Result], block: Block) -> _Result:
    try:
        return function(*block.arrays)
    except ValueError as error:
        raise ValueError(block.locate(str(error))) from None


def _empty() -> ValueError:
    return ValueError("the dataset is empty: check its filter, skip, take and drop_remainder")


def each_x(
    dataset: Dataset, function: Callable[[Array], _Result], seed: int = 0
) -> Generator[_Result, None, None]:
    """`function` of the features of one pass, a block of rows at a time."""
    is_empty = True
    with closing(_blocks(dataset._to_read(), Turn(seed, 0), 0, None, labelled=False)) as blocks:
        for block in filter(None, blocks):
            is_empty = False
            yield _located(function, block)
    if is_empty:
        raise _empty()


class Passes:
    """Checked examples for each epoch. Close it, to end the pipeline's threads and files.

    Args:
        read: Checks x, y and any weights.
        steps: The batches in an epoch. Each then goes on where the one before it ended.
        context: Starts each message about the data.
    """

    def __init__(
        self,
        dataset: Dataset,
        read: Callable[..., Examples],
        device: Device,
        dtype: DType,
        seed: int,
        steps: int | None = None,
        context: str = "",
    ):
        stage = dataset._to_read()
        require_batches(stage)
        # Only reading finds a place in what a generator yields, and that may have no end.
        self._can_resume = stage.length == math.inf or not stage.has(Generated)
        if steps and stage.length != math.inf:
            stage = Repeat(stage, math.inf)
        self._stage, self._read, self._seed = stage, read, seed
        self._period, self._context = steps, context
        self._table = table = Table.of(stage, labelled=True)
        self._whole: Examples | None = None
        if table and table.is_stored and not needs_blocks(device, dtype, *table.arrays):
            with suppress(ValueError):  # reading in blocks finds it again, if that row is in use
                self._whole = read(*table.arrays).moved_to(device)
        self.steps = steps or (None if stage.length is None else int(stage.length))
        self._source: Generator[Examples | None, None, None] | None = None
        self._pending: Iterator[Examples | None] = iter(())
        self._pending_epoch: int | None = None

    @property
    def rows(self) -> int | None:
        """The most that an epoch has, where that is known."""
        return self.steps * self._table.batch_size if self._table and self.steps else None

    @property
    def is_well_shuffled(self) -> bool:
        return self._table is not None and isinstance(self._table.order, Permuted)

    def open(self, epoch: int) -> None:
        """Reads and checks the epoch's first block, which `stream` then gives."""
        self.close()
        if self._period and self._can_resume:
            self._source = self._examples(Turn(self._seed, 0), epoch * self._period)
        else:
            self._source = self._examples(Turn(self._seed, epoch), 0)
        first = next(self._source, None)
        if first is None:
            raise ValueError(f"{self._context}{_empty()}")
        self._pending, self._pending_epoch = itertools.chain([first], self._source), epoch

    def stream(self, epoch: int) -> Iterator[Examples]:
        if epoch != self._pending_epoch:
            self.open(epoch)
        self._pending_epoch = None
        for examples in self._pending:
            if examples is None:
                self._pending_epoch = epoch + 1
                return
            yield examples

    def close(self) -> None:
        if self._source is not None:
            self._source.close()

    def _examples(self, turn: Turn, start: int) -> Generator[Examples | None, None, None]:
        if self._table and self._whole is not None:
            whole = replace(self._whole, batch_size=self._table.batch_size, locate=self._explain)
            for rows in self._table.row_numbers(turn, start, self._period):
                if isinstance(rows, Whole):
                    yield replace(whole, seed=rows.seed)
                else:
                    yield None if rows is None else replace(whole, subset=whole.home.take(rows))
            return
        with closing(_blocks(self._stage, turn, start, self._period, labelled=True)) as blocks:
            for block in blocks:
                yield None if block is None else self._checked(block)

    def _checked(self, block: Block) -> Examples:
        locate = block.locate
        block.locate = lambda message: self._explain(locate(message))
        examples = _located(self._read, block)
        examples.batch_size, examples.locate = block.batch_size, block.locate
        return examples

    def _explain(self, message: str) -> str:
        return self._context + message
