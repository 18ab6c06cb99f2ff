"""Scaling features by fixed statistics of the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastnn._arrays import FLOAT64, DType, first_where, numeric
from fastnn._claims import changes
from fastnn._columns import column_names, in_order
from fastnn._device import CPU, Array, to_host
from fastnn.layers._base import Layer, Operation, Shape, chosen_columns, column_list, indices
from fastnn.layers._statistics import Statistics, blocks

_NOISE = 1e-13  # the relative spread that rounding in float64 can leave in a constant
_METHODS = {"zscore": ("mean", "variance"), "minmax": ("minimum", "maximum")}
_TRANSFORMS: dict[str | None, tuple[Callable[[Array], Array], str]] = {
    None: (np.asarray, "values must be finite"),
    "log": (np.log, "transform='log' needs finite values above 0 ('log1p' also takes 0)"),
    "log1p": (np.log1p, "transform='log1p' needs finite values above -1"),
    "sqrt": (np.sqrt, "transform='sqrt' needs finite values of at least 0"),
}


class Normalization(Layer):
    """Shifts and scales features by statistics that `adapt` measures, or that are given.

    A feature that does not vary is only shifted.

    Args:
        axis: The axes, counting the batch axis as 0, along which each entry has its own
            statistics. None gives all features the same.
        invert: Undoes the scaling instead, as for a last layer that predicts in the targets' units.
        method: "zscore" gives `(x - mean) / sqrt(variance)`, and "minmax" gives
            `(x - minimum) / (maximum - minimum)`.
        transform: "log", "log1p" or "sqrt" is applied first. The statistics are of its results.
        columns: The columns of the last axis to work on. The others pass through.
    """

    _is_adapted = False
    _arguments = (
        *("axis", "mean", "variance", "invert"),
        *("method", "transform", "columns", "minimum", "maximum"),
    )

    def __init__(
        self,
        axis: Iterable[int] | int | None = -1,
        mean: Array | None = None,
        variance: Array | None = None,
        invert: bool = False,
        *,
        method: str = "zscore",
        transform: str | None = None,
        columns: Iterable[int] | int | None = None,
        minimum: Array | None = None,
        maximum: Array | None = None,
        **options: Any,
    ):
        super().__init__(**options)
        if method not in _METHODS:
            raise ValueError(f"unknown method {method!r}; choose from {', '.join(_METHODS)}")
        if transform not in _TRANSFORMS:
            raise ValueError(f"unknown transform {transform!r}; choose from log, log1p, sqrt")
        if invert and transform:
            raise ValueError("invert=True cannot undo a transform")
        self.axis = () if axis is None else indices(axis, "axis")
        self.invert, self.method, self.transform = bool(invert), method, transform
        self.columns = column_list(columns)
        self._demand = f"{_TRANSFORMS[transform][1]}, and must stay finite when they are scaled"
        self._statistics: dict[str, Array] = {}
        given = {"mean": mean, "variance": variance, "minimum": minimum, "maximum": maximum}
        if names := tuple(name for name, value in given.items() if value is not None):
            if names != _METHODS[method]:
                raise ValueError(
                    f"method={method!r} takes both {' and '.join(_METHODS[method])}, or neither, "
                    f"but got {' and '.join(names)}"
                )
            self._statistics = self._checked(given)

    @property
    def mean(self) -> Array | None:
        """Like `variance`, `minimum` and `maximum`: read-only, and None until it is known."""
        return self._statistic("mean")

    @property
    def variance(self) -> Array | None:
        return self._statistic("variance")

    @property
    def minimum(self) -> Array | None:
        return self._statistic("minimum")

    @property
    def maximum(self) -> Array | None:
        return self._statistic("maximum")

    def adapt(self, data: Any, *, steps: int | None = None) -> None:
        """Measures the statistics of `data`, in place of any earlier ones.

        `data` is what this layer will get: an array of any kind, an iterable of batches, or a
        `Dataset`, of which it reads at most `steps` batches.
        """
        statistics, shape, done = None, None, 0
        known = self._frame[1] if self._frame else ()
        if set(known) == set(column_names(data) or ()):  # later layers may have learnt that order
            data = in_order(data, known or None)
        with np.errstate(all="ignore"):
            for block in blocks(data, steps):
                if statistics is None:
                    shape = block.shape[1:]
                    kept = self._kept_axes(shape)
                    statistics = Statistics(tuple(a for a in range(block.ndim) if a not in kept))
                elif block.shape[1:] != shape:
                    raise ValueError(
                        f"row {done} of the data has shape {block.shape[1:]}, "
                        f"but those before it have shape {shape}"
                    )
                statistics.add(self._transformed(block, done))
                done += len(block)
        if statistics is None:
            raise ValueError("adapt needs at least one row")
        self._take(self._checked(statistics.results()), shape, column_names(data))

    @changes
    def _take(
        self, statistics: dict[str, Array], shape: Shape | None, names: tuple[str, ...] | None
    ) -> None:
        self._statistics, self._seen_shape, self._frame = (
            statistics,
            shape,
            (0, names) if names else None,
        )
        self._is_adapted = True
        self._changed()

    def _statistic(self, name: str) -> Array | None:
        values = self._statistics.get(name)
        return None if values is None else np.broadcast_to(values, values.shape)

    def _checked(self, statistics: dict[str, Array]) -> dict[str, Array]:
        """Copies of the two that the method uses."""
        checked = {}
        for name in _METHODS[self.method]:
            checked[name] = numeric(CPU, to_host(statistics[name]), name).astype(FLOAT64)
            if not np.isfinite(checked[name]).all():
                raise ValueError(f"the {name} of layer {self.name!r} is not finite")
        if self.method == "zscore" and (checked["variance"] < 0).any():
            raise ValueError("variance cannot be negative")
        if self.method == "minmax" and (checked["maximum"] < checked["minimum"]).any():
            raise ValueError("maximum cannot be below minimum")
        return checked

    def _transformed(self, block: Array, first_row: int) -> Array:
        """The chosen columns of a block that `adapt` was given, after the transform."""
        columns, (function, demand) = self._chosen(block.shape), _TRANSFORMS[self.transform]
        values = function(block[..., columns])
        if not np.isfinite(values).all():
            bad = np.zeros(block.shape, bool)
            bad[..., columns] = ~np.isfinite(values)
            row, column = first_where(CPU, bad.reshape(len(block), -1))
            raise ValueError(
                f"the data holds {block[row].flat[column]} at row {first_row + row}, "
                f"column {column}, but {demand}"
            )
        return values

    def _chosen(self, shape: Shape) -> Any:
        return chosen_columns(self.name, self.columns, shape[-1])

    def _kept_axes(self, shape: Shape) -> list[int]:
        """`axis` as positive numbers, for a batch of examples of `shape`."""
        if not all(0 < abs(axis) <= len(shape) for axis in self.axis):
            raise ValueError(
                f"layer {self.name!r} has axis={list(self.axis)}, but gets batches of shape "
                f"{(None, *shape)}, of which it can keep any axis but the first"
            )
        return sorted({axis % (len(shape) + 1) for axis in self.axis})

    def _spread_out(self, shape: Shape) -> list[Array]:
        """The statistics, shaped to broadcast over the chosen columns of examples of `shape`."""
        sizes = shape if self.columns is None else (*shape[:-1], len(self._chosen(shape)))
        kept = self._kept_axes(shape)
        needed = tuple(sizes[axis - 1] for axis in kept)
        padded = [size if axis in kept else 1 for axis, size in enumerate(sizes, 1)]
        for values in self._statistics.values():
            if values.shape not in ((), needed or (1,)):
                raise ValueError(
                    f"layer {self.name!r} has statistics of shape {values.shape}, but examples of "
                    f"shape {shape} need shape {needed}: adapt it to batches of what it will get"
                )
        return [v.reshape(padded) if v.ndim else v for v in self._statistics.values()]

    def _takes_one_number(self) -> bool:
        has_one = self.columns is None and any(v.shape == (1,) for v in self._statistics.values())
        return has_one or super()._takes_one_number()

    def _output_shape(self, shape: Shape) -> Shape:
        self._spread_out(shape)
        return shape

    def _table(self, shape: Shape, dtype: DType) -> Array:
        """Three arrays of `shape`: the centers, the scales, and 1 in the chosen columns."""
        if not self._statistics:
            raise ValueError(
                f"layer {self.name!r} has no statistics yet: call its adapt(x) first, "
                f"or give it {' and '.join(_METHODS[self.method])}"
            )
        center, other = self._spread_out(shape)
        table, columns = np.zeros((3, *shape), dtype), self._chosen(shape)
        table[1] = 1
        with np.errstate(over="ignore"):
            spread = np.sqrt(other) if self.method == "zscore" else other - center
            # A spread below the rounding error of the values would only magnify that error.
            is_shown = spread > np.finfo(dtype).eps * np.abs(center)
            if self._is_adapted and not is_shown.all():
                self._refuse_lost(center[~is_shown], spread[~is_shown], dtype)
            spread = np.where(is_shown, spread, 1.0)
            rows = (-center / spread, spread, 1) if self.invert else (center, 1 / spread, 1)
            for row, values in zip(table, rows, strict=True):
                row[..., columns] = values
        if not (np.isfinite(table).all() and table[1].min() >= np.finfo(dtype).tiny):
            raise ValueError(
                f"the statistics of layer {self.name!r} are beyond the range of {dtype}"
            )
        return table

    def _refuse_lost(self, centers: Array, spreads: Array, dtype: DType) -> None:
        """Raises where a spread that `dtype` cannot show is no mere rounding error of the data."""
        sizes = np.abs(centers)
        is_lost = (sizes * np.finfo(dtype).eps > 1) & (spreads > sizes * _NOISE)
        if is_lost.any():
            raise ValueError(
                f"layer {self.name!r} was adapted to a feature near {centers[is_lost][0]:g} that "
                f"varies by {spreads[is_lost][0]:g}, which {dtype} cannot show: subtract an "
                "offset from it, or give the model dtype='float64'"
            )

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        table = self._table(shape, dtype).reshape(3, -1)
        return [("add_normalization", table, self.transform or "none")]

    def _refused(self, inputs: Array) -> Array:
        center, scale, chosen = self._table(inputs.shape[1:], inputs.dtype)
        with np.errstate(all="ignore"):
            values = np.where(chosen, _TRANSFORMS[self.transform][0](inputs), inputs)
            return ~np.isfinite((values - center) * scale)
