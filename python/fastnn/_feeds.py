"""Turns the data arguments of `fit` and `evaluate` into feeds: arrays whole, the rest in blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastnn._arrays import batch_size_or, whole_number
from fastnn._device import CPU, Array
from fastnn._examples import Examples, split_rows
from fastnn._graph import Graph
from fastnn._lazy import is_dataset, needs_blocks
from fastnn._stack import first_shuffle_seed
from fastnn._structure import SPLIT_STREAM

if TYPE_CHECKING:
    from fastnn.data import Dataset
    from fastnn.data._passes import Passes
    from fastnn.models import Sequential

Data = tuple[Any, Any, Any]
"""x, y and the rows' weights, as the user gave them."""

_IN_VALIDATION = "in validation_data, "


@dataclass(slots=True)
class Feed:
    """The rows of a pass."""

    stream: Callable[[], Iterable[Examples]]
    """Starts the pass."""
    batch_size: int
    """For examples that do not have their own."""
    rows: int | None
    steps: int | None
    """Both are None where they are not known beforehand."""
    whole: Examples | None = None
    """All the rows, where every pass gives them in one piece."""

    @staticmethod
    def of(examples: Examples, batch_size: int) -> Feed:
        rows, size = len(examples), min(batch_size, len(examples))
        return Feed(lambda: (examples,), size, rows, -(-rows // size), examples)


class Feeds:
    """The data of one call. Leaving it as a context ends the threads and files of its pipelines."""

    graph: Graph
    """The graph that suits the data, once some has been read."""

    def __init__(self, model: Sequential):
        self._model, self._loss = model, model._compiled()[1].name
        self._open: list[Passes] = []

    def __enter__(self) -> Feeds:
        return self

    def __exit__(self, *error: object) -> None:
        for passes in self._open:
            passes.close()

    def training(
        self,
        data: Data,
        batch_size: int | None,
        steps: int | None,
        shuffle: bool,
        class_weight: Mapping[int, float] | None,
        fraction: float,
    ) -> tuple[Feed, Examples | Dataset | None]:
        """The training feed, and the `fraction` of the rows that it leaves out."""
        model, held, size = self._model, None, batch_size_or(batch_size)
        seed = (SPLIT_STREAM, model._seed) if shuffle else None
        if is_dataset(data[0]):
            _refuse_with_dataset(data, batch_size=batch_size, validation_split=fraction or None)
            # The batches of an own loss may mean something, such as the results of one query.
            return self._epochs(data[0], steps, class_weight, shuffle and self._loss != "own"), None
        if steps is None and not needs_blocks(model._device, model._dtype, *data):
            # A target that is not finite then makes the first epoch's loss so.
            may_defer = not fraction and data[2] is None
            examples = self._read(*data, may_defer=may_defer).moved_to(model._device)
            if fraction:
                examples, held = examples.split(fraction, seed, self._loss)
            return Feed.of(model._weighted_by_class(examples, self.graph, class_weight), size), held

        from fastnn.data._passes import batches_of

        batches = functools.partial(batches_of, _labelled(data), size)
        if not fraction:
            return self._epochs(batches(shuffle), steps, class_weight), None
        strata = self._strata(batches()) if shuffle else None
        kept, left_out = split_rows(len(data[0]), fraction, seed, strata)
        return self._epochs(batches(shuffle, kept), steps, class_weight), batches(False, left_out)

    def validation(
        self, given: Any, held: Examples | Dataset | None, batch_size: int, steps: int | None
    ) -> Feed | None:
        """The feed of `validation_data`, or else of the rows that `training` left out."""
        if given is None:
            if steps is not None and held is not None:
                raise ValueError("validation_steps is for validation_data, not validation_split")
            if isinstance(held, Examples):
                return Feed.of(held, batch_size)
            return None if held is None else self._passes(held, None, "")
        if is_dataset(given):
            given = given, None
        elif not isinstance(given, (tuple, list)) or len(given) not in (2, 3):
            raise TypeError(
                "validation_data must be a pair (x, y), or (x, y, sample_weight), or a Dataset"
            )
        x, y, weights = (*given, None)[:3]
        return self._measured(
            (x, y, weights), batch_size, steps, "validation_steps", _IN_VALIDATION
        )

    def evaluation(self, data: Data, batch_size: int | None, steps: int | None) -> Feed:
        if is_dataset(data[0]):
            _refuse_with_dataset(data, batch_size=batch_size)
        return self._measured(data, batch_size_or(batch_size), steps, "steps")

    def _measured(
        self, data: Data, batch_size: int, steps: int | None, name: str, context: str = ""
    ) -> Feed:
        device, dtype = self._model._device, self._model._dtype
        if is_dataset(data[0]):
            return self._passes(data[0], steps, name, context)
        if steps is not None or needs_blocks(device, dtype, *data):
            from fastnn.data._passes import batches_of

            return self._passes(batches_of(_labelled(data), batch_size), steps, name, context)
        return Feed.of(self._read_whole(data, context), batch_size)

    def _read_whole(self, data: Data, context: str) -> Examples:
        if not context:
            return self._read(*data)
        try:
            examples = self._read(*data)
        except ValueError as error:
            raise ValueError(f"{context}{error}") from None
        examples.name = "the x of validation_data"
        return examples.moved_to(self._model._device)

    def _read(
        self,
        x: Array,
        y: Array,
        weights: Array | None = None,
        class_weight: Mapping[int, float] | None = None,
        may_defer: bool = False,
    ) -> Examples:
        model, graph = self._model, getattr(self, "graph", None)
        examples, self.graph = model._read_labelled(x, y, weights, graph, may_defer)
        if class_weight is None:
            return examples
        return model._weighted_by_class(examples, self.graph, class_weight)

    def _epochs(
        self,
        dataset: Dataset,
        steps: int | None,
        class_weight: Mapping[int, float] | None,
        must_mix: bool = False,
    ) -> Feed:
        """A feed whose order follows from the number of epochs that the model has trained."""
        from fastnn.data import Dataset
        from fastnn.data._passes import limited
        from fastnn.data._sorted import mixed, refuse_if_sorted

        model, first = self._model, self._model._epochs_trained
        if steps is None:
            dataset = limited(dataset, None, "steps_per_epoch")
        else:
            steps = whole_number(steps, "steps_per_epoch")
        if must_mix:
            dataset = Dataset(mixed(dataset._stage), dataset)
        passes = self._start(dataset, first, class_weight, steps)

        def stream() -> Iterable[Examples]:
            examples = passes.stream(model._epochs_trained)
            if must_mix and model._epochs_trained == first and not passes.is_well_shuffled:
                return refuse_if_sorted(examples, self._loss)
            return examples

        return Feed(stream, 1, passes.rows, passes.steps)

    def _passes(self, dataset: Dataset, steps: int | None, name: str, context: str = "") -> Feed:
        """A feed that gives the same rows every time."""
        from fastnn.data._passes import limited

        passes = self._start(limited(dataset, steps, name), 0, context=context)
        return Feed(lambda: passes.stream(0), 1, passes.rows, passes.steps)

    def _start(
        self,
        dataset: Dataset,
        epoch: int,
        class_weight: Mapping[int, float] | None = None,
        steps: int | None = None,
        context: str = "",
    ) -> Passes:
        from fastnn.data._passes import Passes

        model = self._model
        read = functools.partial(self._read, class_weight=class_weight)
        seed = first_shuffle_seed(model._seed)
        passes = Passes(dataset, read, model._device, model._dtype, seed, steps, context)
        self._open.append(passes)
        passes.open(epoch)
        return passes

    def _strata(self, dataset: Dataset) -> Array | None:
        keys = []
        for examples in self._passes(dataset, None, "").stream():
            if (found := examples.strata(self._loss)) is None:
                return None
            keys.append(found if examples.subset is None else found[:, CPU.take(examples.subset)])
        return np.concatenate(keys, axis=1)


def _labelled(data: Data) -> Data:
    if data[1] is None:
        raise TypeError("y is needed: the labels or targets for the rows of x")
    return data


def _refuse_with_dataset(data: Data, **others: object) -> None:
    remedies = {
        "y": "its elements must be (x, y)",
        "sample_weight": "its elements must be (x, y, sample_weight)",
        "batch_size": "its own batch() sets that",
        "validation_split": "pass another as validation_data, such as one made by take and skip",
    }
    for name, value in {"y": data[1], "sample_weight": data[2], **others}.items():
        if value is not None:
            raise ValueError(f"{name} cannot be given with a Dataset: {remedies[name]}")
