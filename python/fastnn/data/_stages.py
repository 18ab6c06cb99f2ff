"""The steps of a pipeline that work on any stream of elements."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from fastnn.data._elements import (
    Element,
    TensorSpec,
    as_leaf,
    columns,
    each,
    leaves,
    own_leaf,
    row_count,
    row_spec,
    rows_of,
    spec_of,
    stack,
    stack_padded,
)
from fastnn.data._orders import Seeds, Turn, repeated_length

Stream: TypeAlias = Generator[Element, None, None]


class Stage:
    """Whoever opens a stream closes it, which closes the streams and threads behind it."""

    length: float | None = None
    """The number of elements: infinite if there is no end, and None if only reading can tell."""
    is_batched: bool | None = None
    """None where the user's code makes the elements."""
    is_indexed = False
    """Whether the elements can be read in any order."""
    inputs: tuple[Stage, ...] = ()

    def read(self, turn: Turn, start: int = 0) -> Stream:
        """One pass, without its first `start` elements."""
        raise NotImplementedError

    def lend(self, turn: Turn, start: int = 0) -> Stream:
        """Like `read`, for a reader that copies each element before it asks for the next."""
        return self.read(turn, start)

    def read_batches(self, turn: Turn, start: int, size: int, drop_remainder: bool) -> Stream:
        with closing(_groups(self.read(turn, start), size, drop_remainder)) as groups:
            for group in groups:
                yield each(stack, columns(group))

    def spec(self) -> Element:
        """Judged by the first element, unless a stage knows better."""
        with closing(self.read(Turn(0, 0))) as elements:
            for element in elements:
                return each(spec_of, element)
        raise ValueError("an empty dataset has no element_spec")

    def has(self, kind: type[Stage]) -> bool:
        return isinstance(self, kind) or any(stage.has(kind) for stage in self.inputs)

    def shuffled(self, buffer_size: int, seeds: Seeds) -> Stage:
        return BufferShuffle(self, buffer_size, seeds)

    def batched(self, size: int, drop_remainder: bool) -> Stage:
        return Batch(self, size, drop_remainder)

    def window(self, offset: int, count: float) -> Stage:
        return Window(self, offset, count)

    def repeated(self, count: float) -> Stage:
        return Repeat(self, count)


class Step(Stage):
    """A stage with one input, which it resembles unless it says otherwise."""

    def __init__(self, inner: Stage):
        self.inner, self.inputs = inner, (inner,)
        self.length, self.is_batched = inner.length, inner.is_batched

    def spec(self) -> Element:
        return self.inner.spec()


class Zip(Stage):
    def __init__(self, stages: Element):
        self._stages, self.inputs = stages, tuple(leaves(stages))
        lengths = [stage.length for stage in self.inputs if stage.length is not None]
        self.length = min(lengths) if len(lengths) == len(self.inputs) else None
        answers = {stage.is_batched for stage in self.inputs}
        self.is_batched = answers.pop() if len(answers) == 1 else None

    def read(self, turn: Turn, start: int = 0) -> Stream:
        with ExitStack() as cleanup:
            branches = map(turn.branch, itertools.count())
            streams = each(
                lambda stage: cleanup.enter_context(closing(stage.read(next(branches), start))),
                self._stages,
            )
            try:
                while True:
                    yield each(next, streams)
            except StopIteration:
                return

    def spec(self) -> Element:
        return each(lambda stage: stage.spec(), self._stages)


def call(function: Callable[..., Any], element: Element) -> Any:
    """As in tf.data, a plain tuple is spread over the arguments."""
    return function(*element) if type(element) is tuple else function(element)


class Map(Step):
    def __init__(self, inner: Stage, function: Callable[..., Element]):
        super().__init__(inner)
        self._function = function
        self.is_batched, self.is_indexed = inner.is_batched or None, inner.is_indexed

    def read(self, turn: Turn, start: int = 0) -> Stream:
        # The function may fill the same array again, while a batch still holds it.
        return self._results(turn, start, own_leaf)

    def lend(self, turn: Turn, start: int = 0) -> Stream:
        return self._results(turn, start, as_leaf)

    def _results(self, turn: Turn, start: int, keep: Callable[[Any], Any]) -> Stream:
        with closing(self.inner.read(turn, start)) as elements:
            for element in elements:
                yield each(keep, call(self._function, element))

    def spec(self) -> Element:
        return each(_any_rows, Stage.spec(self)) if self.is_batched else Stage.spec(self)

    def shuffled(self, buffer_size: int, seeds: Seeds) -> Stage:
        if not self.is_indexed:
            return super().shuffled(buffer_size, seeds)
        return Map(self.inner.shuffled(buffer_size, seeds), self._function)

    def window(self, offset: int, count: float) -> Stage:
        return Map(self.inner.window(offset, count), self._function)

    def repeated(self, count: float) -> Stage:
        return Map(self.inner.repeated(count), self._function)


def _any_rows(spec: TensorSpec) -> TensorSpec:
    return replace(spec, shape=(None, *spec.shape[1:])) if spec.shape else spec


class Filter(Step):
    def __init__(self, inner: Stage, predicate: Callable[..., object]):
        super().__init__(inner)
        self._predicate = predicate
        self.length = inner.length if inner.length in (0, math.inf) else None

    def read(self, turn: Turn, start: int = 0) -> Stream:
        with closing(self.inner.read(turn)) as elements:
            kept = (element for element in elements if call(self._predicate, element))
            yield from itertools.islice(kept, start, None)


class Cache(Step):
    """Keeps the first pass that is read to its end. Any shuffle before it has one fixed order."""

    _kept: list[Element] | None = None

    def read(self, turn: Turn, start: int = 0) -> Stream:
        if self._kept is not None:
            for element in itertools.islice(self._kept, start, None):
                yield each(own_leaf, element)
            return
        kept = []
        with closing(self.inner.read(Turn(0, 0))) as elements:
            for element in elements:
                kept.append(each(own_leaf, element))
                if len(kept) > start:
                    yield element
        self._kept = kept


def window_length(length: float, offset: int, count: float) -> float:
    return min(max(length - offset, 0), count)


class Window(Step):
    def __init__(self, inner: Stage, offset: int, count: float):
        super().__init__(inner)
        self._offset, self._count = offset, count
        if inner.length is not None:
            self.length = window_length(inner.length, offset, count)

    def read(self, turn: Turn, start: int = 0) -> Stream:
        count = None if self._count == math.inf else max(int(self._count) - start, 0)
        with closing(self.inner.read(turn, self._offset + start)) as elements:
            yield from itertools.islice(elements, count)


class Repeat(Step):
    def __init__(self, inner: Stage, count: float):
        super().__init__(inner)
        self.count = count
        if inner.length is not None:
            self.length = repeated_length(inner.length, count)
        elif count in (0, math.inf):
            self.length = count

    def read(self, turn: Turn, start: int = 0) -> Stream:
        size = self.inner.length
        if start and size is None and self.count == math.inf:
            # Counting one pass is quicker than reading through all those that `start` skips.
            with closing(self.inner.read(Turn(0, 0))) as elements:
                size = sum(1 for _ in itertools.islice(elements, start + 1))
        with closing(self._passes(turn, start if size else 0, size)) as elements:
            yield from itertools.islice(elements, 0 if size else start, None)

    def _passes(self, turn: Turn, start: int, size: float | None) -> Stream:
        for inner_turn, inner_start in self.turns(turn, start, size):
            is_empty = not inner_start
            with closing(self.inner.read(inner_turn, inner_start)) as elements:
                for element in elements:
                    is_empty = False
                    yield element
            if is_empty:
                return

    def turns(self, turn: Turn, start: int, size: float | None) -> Iterator[tuple[Turn, int]]:
        """The turn and the start of each pass that follows `start`, where one has `size`."""
        index, start = divmod(start, int(size)) if size and size != math.inf else (0, start)
        while index < self.count:
            yield turn.repetition(index, self.count), start
            index, start = index + 1, 0

    def shuffled(self, buffer_size: int, seeds: Seeds) -> Stage:
        if self.count != math.inf:
            return super().shuffled(buffer_size, seeds)
        return Repeat(self.inner.shuffled(buffer_size, seeds), self.count)


class BufferShuffle(Step):
    """Each new element takes the place of one drawn from a buffer."""

    def __init__(self, inner: Stage, buffer_size: int, seeds: Seeds):
        super().__init__(inner)
        self._size, self._seeds = buffer_size, seeds

    def read(self, turn: Turn, start: int = 0) -> Stream:
        with closing(self._draw(turn)) as elements:
            yield from itertools.islice(elements, start, None)

    def _draw(self, turn: Turn) -> Stream:
        generator = random.Random(self._seeds.draw(turn))
        with closing(self.inner.read(turn.branch(0))) as elements:
            buffer = list(itertools.islice(elements, self._size))
            for element in elements:
                place = int(generator.random() * self._size)
                yield buffer[place]
                buffer[place] = element
        generator.shuffle(buffer)
        while buffer:
            yield buffer.pop()


class Batch(Step):
    def __init__(self, inner: Stage, size: int, drop_remainder: bool):
        super().__init__(inner)
        self.size, self.drop_remainder, self.is_batched = size, drop_remainder, True
        if inner.length is not None and inner.length != math.inf:
            self.length = (int(inner.length) + (0 if drop_remainder else size - 1)) // size

    def read(self, turn: Turn, start: int = 0) -> Stream:
        return self.inner.read_batches(turn, start * self.size, self.size, self.drop_remainder)

    def spec(self) -> Element:
        rows = self.size if self.drop_remainder else None
        return each(
            lambda spec: replace(spec, shape=(rows, *spec.shape[-1 if spec.sparse else 0 :])),
            self.inner.spec(),
        )


class PaddedBatch(Batch):
    def __init__(self, inner: Stage, size: int, drop_remainder: bool, shapes: Any, values: Any):
        super().__init__(inner, size, drop_remainder)
        self._shapes, self._values = shapes, values

    def read(self, turn: Turn, start: int = 0) -> Stream:
        elements = self.inner.read(turn, start * self.size)
        with closing(_groups(elements, self.size, self.drop_remainder)) as groups:
            for group in groups:
                yield stack_padded(group, self._shapes, self._values)

    def spec(self) -> Element:
        # The sizes that padding fixes are those that an empty element is padded to.
        specs = self.inner.spec()
        empty = each(lambda spec: np.zeros([0] * len(spec.shape)), specs)
        return each(self._padded_spec, super().spec(), stack_padded([empty], self._shapes, None))

    @staticmethod
    def _padded_spec(spec: TensorSpec, padded: Any) -> TensorSpec:
        sizes = (size or None for size in padded.shape[1:])
        return spec if spec.sparse else replace(spec, shape=(spec.shape[0], *sizes))


class Unbatch(Step):
    def __init__(self, inner: Stage):
        super().__init__(inner)
        self.length = inner.length if inner.length in (0, math.inf) else None
        self.is_batched = None

    def read(self, turn: Turn, start: int = 0) -> Stream:
        with closing(self.inner.read(turn)) as batches:
            rows = (row for batch in batches for row in self._rows(batch))
            yield from itertools.islice(rows, start, None)

    @staticmethod
    def _rows(batch: Element) -> Iterator[Element]:
        row_count(batch, "unbatch")
        return rows_of(batch)

    def spec(self) -> Element:
        return each(row_spec, self.inner.spec())


def _groups(elements: Stream, size: int, drop_remainder: bool) -> Stream:
    with closing(elements):
        while group := list(itertools.islice(elements, size)):
            if len(group) == size or not drop_remainder:
                yield group
