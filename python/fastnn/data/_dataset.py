"""The public face of a pipeline: it checks arguments, and chains stages."""

from __future__ import annotations

import builtins
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from fastnn._arrays import whole_number
from fastnn._columns import column_names
from fastnn.data import _stages
from fastnn.data._elements import Element, TensorSpec, each, leaves
from fastnn.data._orders import Order, Seeds, Turn
from fastnn.data._prefetch import Prefetch
from fastnn.data._reshuffles import Part, Reshuffle, require_apart, require_fixed_order
from fastnn.data._slices import Counting, SliceBatches, Slices, slices_of, zipped
from fastnn.data._sources import Constant, Generated
from fastnn.data._tfrecord import Records

AUTOTUNE = -1
"""Leaves a size to the library."""

_AUTOMATIC_PREFETCH = 8

Path = str | os.PathLike[str]


class Dataset:
    """A recipe for a sequence of elements, which is followed anew in each pass.

    An element is a NumPy array, a SciPy sparse matrix, or a tuple or dict of elements. A list is
    one array. Each method returns a new dataset, and reads nothing until that is iterated.
    """

    def __init__(self, stage: _stages.Stage, *sources: Dataset):
        if not isinstance(stage, _stages.Stage):
            raise TypeError("make a Dataset with a method such as Dataset.from_tensor_slices")
        self._stage = stage
        self._reshuffles: tuple[Part, ...] = sum((s._reshuffles for s in sources), ())
        self._columns: tuple[str, ...] | None = sources[0]._columns if sources else None
        """The features' names, where they come from a data frame and no `map` has had them."""

    def _named_as(self, element: Element) -> Dataset:
        self._columns = column_names(element[0] if isinstance(element, tuple) else element)
        return self

    def _with_parts(self, change: Callable[[Part], Part]) -> Dataset:
        self._reshuffles = tuple(map(change, self._reshuffles))
        return self

    def _to_read(self) -> _stages.Stage:
        for part in self._reshuffles:
            part.note_read()
        return self._stage

    def _require_fixed_order(self) -> None:
        require_fixed_order(self._reshuffles)

    @staticmethod
    def from_tensors(tensors: Element) -> Dataset:
        """One element."""
        return Dataset(Constant(tensors))._named_as(tensors)

    @staticmethod
    def from_tensor_slices(tensors: Element) -> Dataset:
        """One element for each row. Arrays and memory maps are not copied."""
        return Dataset(slices_of(tensors))._named_as(tensors)

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Element]],
        *,
        args: Sequence[Any] | None = None,
        output_signature: Element | None = None,
        output_types: None = None,
        output_shapes: None = None,
    ) -> Dataset:
        """What `generator(*args)` yields. It is called once for each pass.

        Args:
            output_signature: A `TensorSpec` for each array, which fixes its shape and dtype.
        """
        if output_types is not None or output_shapes is not None:
            raise TypeError(
                "leave out output_types and output_shapes, or pass output_signature in their "
                "place: a TensorSpec(shape, dtype) for each array"
            )
        if not callable(generator):
            raise TypeError(
                "from_generator needs a function that it can call for each pass: pass the "
                f"generator function itself, not a {type(generator).__name__}"
            )
        if output_signature is not None and not all(
            isinstance(spec, TensorSpec) for spec in leaves(output_signature)
        ):
            raise TypeError("output_signature must be a TensorSpec, or a tuple or dict of them")
        function = functools.partial(generator, *(() if args is None else args))
        return Dataset(Generated(function, output_signature))

    @staticmethod
    def from_tfrecord(
        filenames: Path | Iterable[Path],
        compression_type: str | None = None,
        *,
        features: Iterable[str] | None = None,
    ) -> Dataset:
        """Each `tf.train.Example` as a dict of vectors: float32, int64, or objects that are bytes.

        Args:
            compression_type: None or "GZIP".
            features: The names to keep, which every record must have. By default all.
        """
        paths = [filenames] if isinstance(filenames, (str, os.PathLike)) else filenames
        names = [features] if isinstance(features, str) else list(features or ())
        return Dataset(Records([os.fspath(path) for path in paths], compression_type, names))

    @staticmethod
    def range(*bounds: int) -> Dataset:
        """The numbers of Python's `range`, as int64."""
        numbers = builtins.range(*bounds)
        return Dataset(Slices(Counting(numbers), Order(len(numbers))))

    @staticmethod
    def zip(*datasets: Any) -> Dataset:
        """The elements of several datasets side by side, until the shortest ends.

        It takes them as arguments, or as one tuple or dict.
        """
        structure = datasets[0] if len(datasets) == 1 else datasets
        parts = leaves(structure)
        if not parts or not all(isinstance(part, Dataset) for part in parts):
            raise TypeError("zip needs datasets, or one tuple or dict of them")
        require_apart(part._reshuffles for part in parts)
        stage = zipped(each(lambda part: part._stage, structure))
        return Dataset(stage, *parts)._with_parts(Part.branched)

    def map(
        self,
        map_func: Callable[..., Element],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """`map_func` of each element. The parts of a tuple are its separate arguments.

        `num_parallel_calls` and `deterministic`, accepted as in tf.data, change nothing.
        """
        return Dataset(_stages.Map(self._stage, _function(map_func, "map")), self)._named_as(None)

    def filter(self, predicate: Callable[..., object]) -> Dataset:
        """The elements for which `predicate`, called like the function of `map`, is true."""
        return Dataset(_stages.Filter(self._stage, _function(predicate, "filter")), self)

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset:
        """The elements in a random order.

        Rows of arrays are shuffled completely, without a buffer. Other elements are drawn from a
        buffer of the next `buffer_size`. Without a seed, `fit` uses the model's.
        """
        buffer_size = whole_number(buffer_size, "buffer_size")
        seed = None if seed is None else whole_number(seed, "seed", 0)
        if buffer_size == 1:
            return self
        seeds = Seeds(seed, reshuffle_each_iteration)
        result = Dataset(self._stage.shuffled(buffer_size, seeds), self)._with_parts(Part.branched)
        if reshuffle_each_iteration:
            result._reshuffles += (Part(Reshuffle(seed is not None)),)
        return result

    def batch(
        self, batch_size: int, drop_remainder: bool = False, num_parallel_calls: int | None = None
    ) -> Dataset:
        """Stacks each `batch_size` elements along a new first axis."""
        size = whole_number(batch_size, "batch_size")
        return Dataset(self._stage.batched(size, drop_remainder), self)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Like `batch`, for arrays of different sizes, which it pads at their ends.

        Args:
            padded_shapes: A shape for each array. A size of None is the largest in the batch.
            padding_values: One value, or one for each array. By default zero.
        """
        size = whole_number(batch_size, "batch_size")
        stage = _stages.PaddedBatch(
            self._stage, size, drop_remainder, padded_shapes, padding_values
        )
        return Dataset(stage, self)

    def unbatch(self) -> Dataset:
        """The rows of each element."""
        return Dataset(_stages.Unbatch(self._stage), self)

    def cache(self) -> Dataset:
        """Keeps the elements in memory, from the first pass that reaches the end."""
        if self._stage.length == math.inf:
            raise ValueError("a dataset without end cannot be cached: put cache before repeat")
        if isinstance(self._stage, (Slices, SliceBatches)) and not self._reshuffles:
            return self  # these are stored already
        return Dataset(_stages.Cache(self._stage), self)._with_parts(Part.cached)

    def take(self, count: int) -> Dataset:
        """The first `count` elements, or with -1 all."""
        return self._window(0, _count(count))

    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements, or with -1 none."""
        skipped = _count(count)
        return self.take(0) if skipped == math.inf else self._window(int(skipped), math.inf)

    def _window(self, offset: int, count: float) -> Dataset:
        result = Dataset(self._stage.window(offset, count), self)
        return result._with_parts(lambda part: part.cut(offset))

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes, or without a count no end of them."""
        stage = self._stage.repeated(math.inf if count is None else _count(count))
        return Dataset(stage, self)._with_parts(Part.repeated)

    def prefetch(self, buffer_size: int) -> Dataset:
        """Makes up to `buffer_size` elements ahead of their use, in a thread."""
        size = whole_number(buffer_size, "buffer_size", AUTOTUNE)
        if size == 0:
            return self
        size = _AUTOMATIC_PREFETCH if size == AUTOTUNE else size
        return Dataset(Prefetch(self._stage, size), self)

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Element], Any]) -> Any:
        """The last of `state = reduce_func(state, element)`."""
        if self._stage.length == math.inf:
            raise ValueError("reduce would never finish: the dataset repeats without end")
        with closing(self._to_read().read(Turn())) as elements:
            return functools.reduce(reduce_func, elements, initial_state)

    @functools.cached_property
    def element_spec(self) -> Element:
        """A `TensorSpec` for each array. It may read the first element to find out."""
        return self._stage.spec()

    def cardinality(self) -> int:
        """The length, or as in tf.data -1 if there is no end and -2 if it is unknown."""
        length = self._stage.length
        return -2 if length is None else -1 if length == math.inf else int(length)

    def as_numpy_iterator(self) -> Iterator[Element]:
        return iter(self)

    def __iter__(self) -> Iterator[Element]:
        return self._to_read().read(Turn())

    def __len__(self) -> int:
        length = self._stage.length
        if length is None:
            raise TypeError("the length of this dataset is unknown until it has been read")
        if length == math.inf:
            raise TypeError("this dataset has no length: it repeats without end")
        return int(length)

    def __bool__(self) -> bool:
        return True

    def __array__(self, *arguments: object, **options: object) -> Any:
        raise TypeError(
            "an array is needed here, not a Dataset: iterate over it, and pass each batch"
        )

    def __repr__(self) -> str:
        length = self._stage.length
        known = "unknown length" if length is None else f"length {length}"
        return f"<Dataset {'without end' if length == math.inf else f'of {known}'}>"


def _count(count: int) -> float:
    return math.inf if whole_number(count, "count", -1) == -1 else int(count)


def _function(function: Callable[..., Any], method: str) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{method} needs a function, not {function!r}")
    return function
