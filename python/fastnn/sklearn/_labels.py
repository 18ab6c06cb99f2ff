"""Turns a classifier's labels into class numbers, in few passes over them."""

from __future__ import annotations

import numpy as np
from sklearn.preprocessing import LabelEncoder
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from fastnn._device import Array


def numbered(y: Array) -> tuple[Array, Array]:
    """The sorted labels that the vector `y` holds, and each row's position among them."""
    if y.dtype.kind in "iub" and y.min() >= 0 and y.max() <= len(y):  # counting beats sorting
        values = y.astype(np.int64, copy=False)
        is_found = np.bincount(values) > 0
        codes = values if is_found.all() else (np.cumsum(is_found) - 1)[values]
        return np.flatnonzero(is_found).astype(y.dtype), codes
    kind = y.dtype.kind
    if (kind == "f" and (y % 1).any()) or (kind == "O" and not isinstance(y[0], str)):
        check_classification_targets(y)
    encoder = LabelEncoder()
    codes = encoder.fit_transform(y)
    if encoder.classes_[-1] is None:  # where the encoder puts it
        raise ValueError(f"y is None in row {codes.argmax()}: leave out the rows without a label")
    return encoder.classes_, codes


def renumbered(found: Array, codes: Array, classes: Array) -> Array:
    """`codes`, which are positions in `found`, as positions in `classes`."""
    positions = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.tolist() if label not in positions]:
        raise ValueError(f"y has the labels {unknown}, but the classes are {classes.tolist()}")
    return np.array([positions[label] for label in found.tolist()])[codes]


def indicators(y: Array) -> Array:
    """The matrix `y` as a yes or no for each label."""
    kind = type_of_target(y, input_name="y")
    if kind != "multilabel-indicator":
        raise ValueError(
            f"Unknown label type: {kind}. A y with several columns needs 0 or 1 in each"
        )
    return y > 0
