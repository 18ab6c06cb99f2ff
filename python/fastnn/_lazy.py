"""Tells which inputs must be read a block at a time, without importing `fastnn.data`."""

from __future__ import annotations

import mmap
import sys

import numpy as np

from fastnn._arrays import DType, feature_dtype, is_clean
from fastnn._device import CPU, Array, Device

MOST_CONVERTED = 1 << 22
"""The entries of a memory map that may be converted at once."""


def is_dataset(x: object) -> bool:
    module = None if type(x) is np.ndarray else sys.modules.get("fastnn.data")
    return module is not None and isinstance(x, module.Dataset)


def needs_blocks(
    device: Device, dtype: DType, x: Array, y: Array = None, weights: Array = None
) -> bool:
    """Whether reading these whole would copy a large memory map."""
    if _is_large_map(x):
        is_matrix = x.ndim <= 2 or x[0].flags.c_contiguous
        is_readable = is_clean(x, feature_dtype(x.dtype, dtype), strided=True)
        if not (device is CPU and is_matrix and is_readable):
            return True
    for array in y, weights:
        # Even what is read in place takes a few bytes for each row to check.
        if _is_large_map(array) and not (
            device is CPU and is_clean(array, dtype) and len(array) <= MOST_CONVERTED
        ):
            return True
    return False


def _is_large_map(array: object) -> bool:
    if not isinstance(array, np.ndarray) or array.size <= MOST_CONVERTED:
        return False
    while isinstance(array, (np.ndarray, memoryview)):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)
