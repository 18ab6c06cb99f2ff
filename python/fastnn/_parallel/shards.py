"""Each rank's own rows, and their places in the order of all rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastnn._arrays import batch_size_or
from fastnn._device import Array
from fastnn._examples import Examples, held_count, set_aside
from fastnn._feeds import Data, Feed, Feeds
from fastnn._lazy import is_dataset
from fastnn._parallel.channel import Channel
from fastnn._parallel.description import require_equal
from fastnn._structure import SPLIT_STREAM

if TYPE_CHECKING:
    from fastnn.data import Dataset
    from fastnn.models import Sequential


def places(sizes: Sequence[int], rank: int) -> Array:
    """Where each row of `rank` stands once shards of these sizes are merged evenly.

    Row j of n goes by j / n, and ties by rank. That undoes `x[rank::size]`.
    """
    count = sizes[rank]
    rows = np.arange(count, dtype=np.int64)
    found = rows.copy()
    for other, size in enumerate(sizes):
        if size and count and other != rank:
            found += (rows * size + count - (other > rank)) // count
    return found


class ShardFeeds(Feeds):
    """Feeds of this rank's rows, if it has any. Their other figures are those of all ranks."""

    def __init__(self, model: Sequential, channel: Channel):
        super().__init__(model)
        self._channel = channel

    def training(
        self,
        data: Data,
        batch_size: int | None,
        steps: int | None,
        shuffle: bool,
        class_weight: Mapping[int, float] | None,
        fraction: float,
    ) -> tuple[Feed, Examples | Dataset | None]:
        model, size, held = self._model, batch_size_or(batch_size), None
        options = {"batch_size": size, "shuffle": bool(shuffle), "validation_split": fraction}
        weights = dict(class_weight) if isinstance(class_weight, Mapping) else None
        require_equal(self._channel, {**options, "class_weight": weights})
        _refuse_streams(data, steps, "steps_per_epoch")
        examples = None if _has_no_rows(data) else self._read(*data).moved_to(model._device)
        sizes = self._sizes(examples, "x")
        self._splits = bool(fraction)
        if fraction:
            examples, held = self._split(examples, sizes, fraction, shuffle)
        if examples is not None:
            examples = model._weighted_by_class(examples, self.graph, class_weight)
        return self._feed(examples, size, "x"), held

    def validation(
        self, given: Any, held: Examples | Dataset | None, batch_size: int, steps: int | None
    ) -> Feed | None:
        """A rank without `validation_data` counts as one that has none of its rows."""
        if not any(self._channel.gather(given is not None)):
            _refuse_streams((None, None, None), steps, "validation_steps")
            if not self._splits:
                return None
            return self._feed(held if isinstance(held, Examples) else None, batch_size, "x")
        return super().validation(([], []) if given is None else given, held, batch_size, steps)

    def _measured(
        self, data: Data, batch_size: int, steps: int | None, name: str, context: str = ""
    ) -> Feed:
        _refuse_streams(data, steps, name)
        examples = None if _has_no_rows(data) else self._read_whole(data, context)
        return self._feed(examples, batch_size, "validation_data" if context else "x")

    def _split(
        self, examples: Examples | None, sizes: list[int], fraction: float, shuffle: bool
    ) -> list[Examples | None]:
        """Each rank holds out its part of the share, which in a small shard may be all or none."""
        rank, total = self._channel.rank, sum(sizes)
        count = int((places(sizes, rank) >= total - held_count(total, fraction)).sum())
        if examples is None or count == 0:
            return [examples, None]
        seed = (SPLIT_STREAM, self._model._seed, rank) if shuffle else None
        strata = examples.strata(self._loss) if shuffle else None
        return [
            replace(examples, subset=examples.home.take(subset)) if len(subset) else None
            for subset in set_aside(len(examples), count, seed, strata)
        ]

    def _feed(self, examples: Examples | None, batch_size: int, name: str) -> Feed:
        rows, stream = sum(self._sizes(examples, name)), () if examples is None else (examples,)
        return Feed(lambda: stream, min(batch_size, rows), rows, -(-rows // batch_size))

    def _sizes(self, examples: Examples | None, name: str) -> list[int]:
        """The rows of each rank. One without any learns the graph from the others."""
        graph = getattr(self, "graph", self._model._graph)
        found = self._channel.gather((len(examples or ()), graph and graph.input_shape))
        if not any(rows for rows, _ in found):
            raise ValueError(f"{name} has no rows on any rank")
        self.graph = graph or self._model._graph_for(next(shape for _, shape in found if shape))
        require_equal(self._channel, {"the shape of a row of x": self.graph.input_shape})
        return [rows for rows, _ in found]


def _has_no_rows(data: Data) -> bool:
    """Anything else, such as an empty x beside targets, is left for the usual checks."""
    return all(a is None or np.shape(a)[:1] == (0,) for a in data) and data[0] is not None


def _refuse_streams(data: Data, steps: int | None, name: str) -> None:
    if is_dataset(data[0]):
        raise TypeError(
            "a Dataset cannot be used with comm, which cuts each batch among the ranks: "
            "give each rank its rows as arrays, sparse matrices or memory maps"
        )
    if steps is not None:
        raise ValueError(f"{name} cannot be used with comm: pass only the rows to visit")
