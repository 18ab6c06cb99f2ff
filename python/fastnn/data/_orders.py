"""Which rows of a table a pass reads and in what order, and where a shuffle gets its seed."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnn import _cpu
from fastnn._device import Array

Rows: TypeAlias = Callable[[int, int], Array]
"""Gives the row numbers for the positions of a pass from `first` up to `last`."""


class Turn(NamedTuple):
    """Fixes every shuffle of one pass. Without a number, each shuffle counts its own passes."""

    seed: int = 0
    """For the shuffles that have none."""
    number: int | None = None

    def branch(self, index: int) -> Turn:
        """For an input of a stage, so that no two shuffles without a seed are alike."""
        return self if self.number is None else Turn(_mix(self.seed, index), self.number)

    def repetition(self, index: int, count: float) -> Turn:
        if self.number is None:
            return self
        return Turn(self.seed, self.number * (1 if count == math.inf else int(count)) + index)


@functools.lru_cache(maxsize=256)
def _mix(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0])


class Seeds:
    """The seeds of one shuffle, pass after pass."""

    def __init__(self, seed: int | None, reshuffle: bool):
        # A fixed order is the same in every run, so a split by `take` and `skip` can be resumed.
        self._follows_turn = seed is None and reshuffle
        self._own = (
            int.from_bytes(os.urandom(8), "little") if self._follows_turn else _mix(seed or 0)
        )
        self._reshuffle = reshuffle
        self._passes = itertools.count()

    def draw(self, turn: Turn) -> int:
        if not self._reshuffle:
            return self._own
        if turn.number is None:
            return (self._own + next(self._passes)) % 2**64
        return ((turn.seed if self._follows_turn else self._own) + turn.number) % 2**64


@dataclass(frozen=True)
class Order:
    """Rows 0 to `length`, as they are stored."""

    length: float

    def begin(self, turn: Turn) -> Rows:
        return np.arange


@dataclass(frozen=True)
class Listed(Order):
    rows: Array

    def begin(self, turn: Turn) -> Rows:
        return lambda first, last: self.rows[first:last]


@dataclass(frozen=True)
class Window(Order):
    inner: Order
    offset: int

    def begin(self, turn: Turn) -> Rows:
        rows = self.inner.begin(turn)
        return lambda first, last: rows(first + self.offset, last + self.offset)


@dataclass(frozen=True)
class Permuted(Order):
    """The shuffle that `fit` gives arrays. It is computed per position, so it needs no memory."""

    inner: Order
    seeds: Seeds

    def begin(self, turn: Turn) -> Rows:
        count = int(self.length)
        positions = functools.partial(_cpu.shuffled, count, self.seeds.draw(turn))
        if type(self.inner) is Order:
            return positions
        rows = self.inner.begin(turn.branch(0))(0, count)
        return lambda first, last: rows[positions(first, last)]


@dataclass(frozen=True)
class PermutedBatches(Order):
    """Shuffles whole batches of `size` rows. A short one stays last."""

    inner: Order
    seeds: Seeds
    size: int

    def begin(self, turn: Turn) -> Rows:
        count, seed = int(self.length) // self.size, self.seeds.draw(turn)
        batches = np.append(_cpu.shuffled(count, seed, 0, count) if count else [], count)
        starts = batches.astype(np.int64) * self.size
        rows = self.inner.begin(turn.branch(0))(0, int(self.length))

        def positions(first: int, last: int) -> Array:
            batch, offset = np.divmod(np.arange(first, last), self.size)
            return rows[starts[batch] + offset]

        return positions


@dataclass(frozen=True)
class Cycled(Order):
    inner: Order
    count: float

    def begin(self, turn: Turn) -> Rows:
        size = int(self.inner.length)

        @functools.lru_cache(maxsize=1)
        def cycle(index: int) -> Rows:
            return self.inner.begin(turn.repetition(index, self.count))

        def rows(first: int, last: int) -> Array:
            parts = [
                cycle(index)(max(first - index * size, 0), min(last - index * size, size))
                for index in (range(first // size, -(-last // size)) if first < last else ())
            ]
            return np.concatenate([np.empty(0, np.int64), *parts])

        return rows


def repeated_length(length: float, count: float) -> float:
    return length * count if length and count else 0
