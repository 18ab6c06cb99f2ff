"""Small helpers that Keras scripts expect."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._arrays import FLOAT32, numeric, whole_number
from fastnn._device import CPU
from fastnn._targets import class_labels

__all__ = ["to_categorical"]


def to_categorical(x: ArrayLike, num_classes: int | None = None) -> NDArray[np.float32]:
    """One-hot float32 rows for the class numbers `x`. A last axis of length 1 is replaced."""
    values = numeric(CPU, x, "x")
    shape = values.shape[:-1] if values.ndim > 1 and values.shape[-1] == 1 else values.shape
    if num_classes is None:
        num_classes = int(values.max(initial=0, where=np.isfinite(values))) + 1
    classes = whole_number(num_classes, "num_classes")
    rows = np.zeros((values.size, classes), FLOAT32)
    if values.size:
        rows[np.arange(values.size), class_labels(CPU, values.reshape(-1), classes)] = 1
    return rows.reshape(*shape, classes)
