"""A model's input rows: checked once, then handed to a device whole or in chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastnn import _cpu
from fastnn._arrays import DType, clean, feature_dtype, first_where, numeric, require_device
from fastnn._device import CPU, Array, Device, device_of
from fastnn._sparse import SparseRows, is_sparse
from fastnn._targets import BINARY_LOSSES, classes_of

_SCAN_ELEMENTS = 1 << 22
_MOST_EXPANDED_BYTES = 1 << 28
_MOST_STRATIFIED = 64  # labels of a row


@dataclass(slots=True)
class Examples:
    """All arrays are on `home`, which is the CPU or the model's device."""

    home: Device
    shape: tuple[int, ...]
    """The shape of one example."""
    features: Array | SparseRows
    targets: Array | None = None
    subset: Array | None = None
    """The row numbers to use, where that is not all rows."""
    name: str = "x"
    weights: Array | None = None
    """A factor on the loss of each row of `features`."""
    batch_size: int | None = None
    seed: int | None = None
    """Where a Dataset has settled the batches: their size, and any shuffle still to be done."""
    locate: Callable[[str], str] | None = None
    """Rewrites a message about a row, where these rows are a block of the user's data."""
    defers_targets: bool = False
    """Whether the targets are unscanned, so that one may be why a loss is not finite."""

    def __len__(self) -> int:
        return len(self.features if self.subset is None else self.subset)

    def native_features(self) -> object:
        features = self.features
        return features.parts if isinstance(features, SparseRows) else features

    def values(self) -> tuple[Array | None, ...]:
        """The arrays of all stored features, targets and weights."""
        features = self.features
        stored = features.parts[0] if isinstance(features, SparseRows) else features
        return stored, self.targets, self.weights

    def split(self, fraction: float, seed: Sequence[int] | None, loss: str) -> list[Examples]:
        """The training and the validation rows: a seeded sample, or without a seed the tail.

        The sample keeps the shares of the classes that `loss` sees in the targets.
        """
        keys = None if seed is None else self.strata(loss)
        subsets = split_rows(len(self), fraction, seed, keys)
        return [replace(self, subset=self.home.take(subset)) for subset in subsets]

    def strata(self, loss: str) -> Array | None:
        """Keys for `np.lexsort` that bring together the rows of a class, or of a set of labels."""
        targets: Array = self.targets
        with self.home:
            if loss in BINARY_LOSSES:
                return np.packbits(CPU.take(targets[:, :_MOST_STRATIFIED] > 0.5), axis=1).T[::-1]
            classes = classes_of(targets, loss)
            return None if classes is None else CPU.take(classes)[None]

    def moved_to(self, device: Device, row_bytes: int = 0) -> Examples:
        """These rows on `device`, or where they are if they would crowd it."""
        if device is self.home or len(self.features) > self._rows_that_fit(device, row_bytes):
            return self
        return self.copy_to(device)

    def chunks(
        self, device: Device, batch_size: int = 1, seed: int | None = None, row_bytes: int = 0
    ) -> Iterable[tuple[Examples, int | None]]:
        """Pieces on `device`, each with the seed that shuffles it.

        Together they give the batches that the whole would. Each row needs `row_bytes` more there.
        """
        whole = self.moved_to(device, row_bytes)
        if whole.home is device:
            return [(whole, seed)]
        return self._uploads(device, batch_size, seed, row_bytes)

    def _uploads(
        self, device: Device, batch_size: int, seed: int | None, row_bytes: int
    ) -> Iterator[tuple[Examples, None]]:
        count = len(self)
        size = max(1, int(self._rows_that_fit(device, row_bytes)) // 2 // batch_size) * batch_size
        for first in range(0, count, size):
            last = min(first + size, count)
            rows = (
                np.arange(first, last) if seed is None else _cpu.shuffled(count, seed, first, last)
            )
            if self.subset is not None:
                rows = self.subset[rows]
            targets, weights = (a if a is None else a[rows] for a in (self.targets, self.weights))
            piece = Examples(CPU, self.shape, self.features[rows], targets, weights=weights)
            yield piece.copy_to(device), None

    def bad_features(self, dtype: DType) -> ValueError:
        """The error for a native call that met a feature that is not finite."""
        step = max(1, _SCAN_ELEMENTS // self.features.shape[1])
        start = self.features.first_bad_row(dtype) if isinstance(self.features, SparseRows) else 0
        with self.home:
            for first in range(start, len(self.features), step):
                block = self.features[first : first + step]
                bad = ~self.home.xp.isfinite(clean(block, dtype))
                if bad.any():
                    row, column = first_where(self.home, bad)
                    return ValueError(
                        f"{self.name} holds {block[row, column].item()} at row {first + row}, "
                        f"column {column}, but every feature must be finite in {dtype}"
                    )
        return ValueError(f"the model's Rescaling makes a feature of {self.name} overflow {dtype}")

    def _rows_that_fit(self, device: Device, row_bytes: int) -> float:
        arrays = [a for a in (self.features, self.targets, self.weights) if a is not None]
        row_bytes += sum(a.dtype.itemsize * math.prod(a.shape[1:]) for a in arrays)
        room = device.free_bytes() / 2
        if isinstance(self.features, SparseRows):  # another device gets dense rows, a few at a time
            room = min(room, _MOST_EXPANDED_BYTES)
        return room / row_bytes

    def copy_to(self, device: Device) -> Examples:
        if device is self.home:
            return self
        arrays = (self.features[:], self.targets, self.subset, self.weights)
        features, targets, subset, weights = (a if a is None else device.take(a) for a in arrays)
        copy = Examples(device, self.shape, features, targets, subset, self.name, weights)
        copy.defers_targets = self.defers_targets
        return copy


def split_rows(
    rows: int, fraction: float, seed: Sequence[int] | None, strata: Array | None
) -> list[Array]:
    """The row numbers for `Examples.split`."""
    return set_aside(rows, held_count(rows, fraction), seed, strata)


def held_count(rows: int, fraction: float) -> int:
    held = round(rows * fraction)
    if not 0 < held < rows:
        raise ValueError(
            f"validation_split={fraction} of {rows} rows leaves no rows for "
            f"{'training' if held else 'validation'}"
        )
    return held


def set_aside(
    rows: int, held: int, seed: Sequence[int] | None, strata: Array | None
) -> list[Array]:
    """The numbers of the other rows, and of `held` of them, which is at least 1."""
    chosen = np.zeros(rows, bool)
    if seed is None:
        chosen[-held:] = True
    else:
        order = np.random.default_rng(seed).permutation(rows)
        if strata is not None:
            order = order[np.lexsort(strata[:, order])]
        # Even steps through rows that are grouped by class give each class its share.
        chosen[order[((np.arange(held) + 0.5) * (rows / held)).astype(np.int64)]] = True
    return [np.flatnonzero(mask).astype(np.int64, copy=False) for mask in (~chosen, chosen)]


def read_features(x: object, device: Device, dtype: DType) -> Examples:
    """`x` as a matrix in a dtype that the kernels gather from, without a copy where it is one."""
    if type(x) is not np.ndarray and isinstance(x, Iterator):
        raise TypeError(
            f"x cannot be a {type(x).__name__}: pass a function that makes it to "
            "Dataset.from_generator"
        )
    home = device_of(x)
    if home is not CPU:
        require_device(device, x, "x")
    array = SparseRows(x, dtype) if is_sparse(x) else numeric(home, x, "x")
    sizes = array.shape
    shape = sizes[1:] or (1,)
    if not sizes or 0 in shape:
        raise ValueError(f"x needs a row of features for each example, but has shape {sizes}")
    if isinstance(array, SparseRows):
        return Examples(home, shape, array)
    with home:
        array = clean(array, feature_dtype(array.dtype, dtype), strided=True)
        if array.ndim != 2:
            array = array.reshape(len(array), math.prod(shape))
    return Examples(home, shape, array)
