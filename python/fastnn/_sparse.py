"""SciPy sparse matrices as features. SciPy is never imported: a caller who has one already has."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fastnn._arrays import DType, clean, feature_dtype, numeric
from fastnn._device import CPU, Array


def is_sparse(x: object) -> bool:
    module = None if type(x) is np.ndarray else sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(x))


class SparseRows:
    """A checked matrix of compressed rows. Indexing gives dense rows."""

    def __init__(self, x: Any, model_dtype: DType):
        if x.ndim != 2:
            raise ValueError(f"a sparse x needs a row for each example, but has shape {x.shape}")
        self._matrix = matrix = x.tocsr()
        self.shape: tuple[int, int] = matrix.shape
        rows, width = self.shape
        if width > np.iinfo(np.int32).max:
            raise ValueError(f"a sparse x may have fewer than 2**31 columns, not {width}")
        self.dtype = feature_dtype(numeric(CPU, matrix.data, "x").dtype, model_dtype)

        # SciPy does not check these arrays by default, and the kernels index memory with them.
        starts, columns = clean(matrix.indptr, np.dtype(np.int64)), matrix.indices
        lengths = np.diff(starts)
        if (
            len(lengths) != rows
            or starts[0] != 0
            or lengths.min(initial=0) < 0
            or starts[-1] > min(len(columns), len(matrix.data))
        ):
            raise ValueError("the sparse x is damaged: its indptr does not describe its rows")
        if columns.min(initial=0) < 0 or columns.max(initial=-1) >= width:
            raise ValueError(
                f"the sparse x is damaged: it has column indices outside {width} columns"
            )

        values, columns = clean(matrix.data, self.dtype), clean(columns, np.dtype(np.int32))
        self.parts = values, columns, starts, width, int(lengths.max(initial=0))
        """As the native calls take them."""

    def __len__(self) -> int:
        return self.shape[0]

    def first_bad_row(self, dtype: DType) -> int:
        """The first row with an entry that is not finite in `dtype`, or else the row count."""
        values, _, starts = self.parts[:3]
        bad = np.flatnonzero(~np.isfinite(clean(values[: starts[-1]], dtype)))
        return int(np.searchsorted(starts, bad[0], "right")) - 1 if len(bad) else len(self)

    def __getitem__(self, rows: Array | slice) -> Array:
        return clean(self._matrix[rows].toarray(), self.dtype)
