"""Matches a loss's targets to its predictions, and tells their classes."""

from __future__ import annotations

import numpy as np

from fastnn._arrays import DType, clean, first_where
from fastnn._device import Array, Device

BINARY_LOSSES = ("binary_crossentropy", "perceptron")
_INT64 = np.dtype(np.int64)


class ShapeMismatch(ValueError):
    """Targets do not have a shape that goes with the predictions'."""


def match_targets(
    device: Device, targets: Array, shape: tuple[int, ...], dtype: DType, loss: str
) -> Array:
    """A vector of int64 labels, or a clean array of `shape`, the predictions' shape."""
    if targets.shape == shape:
        return clean(targets, dtype)
    if loss == "cross_entropy":
        if targets.shape in (shape[:-1], (*shape[:-1], 1)):
            return class_labels(device, targets.reshape(-1), shape[-1])
    elif (*targets.shape, 1) == shape or targets.shape == (*shape, 1):
        return clean(targets, dtype).reshape(shape)
    raise ShapeMismatch(
        f"targets of shape {targets.shape} do not match predictions of shape {shape}"
    )


def class_labels(device: Device, values: Array, classes: int) -> Array:
    """A vector of class numbers as int64, checked against the number of classes."""
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            labels = values.astype(_INT64)
        labels[labels != values] = -1
    else:
        labels = clean(values, _INT64)
    unsigned = labels.view(np.uint64)  # a negative label becomes a huge one
    if device.largest(unsigned) >= classes:
        (row,) = first_where(device, unsigned >= classes)
        raise ValueError(
            f"label {values[row].item()} in row {row} is not a class: with {classes} outputs, "
            f"labels are whole numbers from 0 to {classes - 1}"
        )
    return labels


def classes_of(targets: Array, loss: str) -> Array | None:
    """Each row's class number, where the checked `targets` give it one."""
    if targets.dtype.kind == "i":
        return targets.reshape(-1) if targets.size == len(targets) else None
    if loss == "cross_entropy":
        return targets.argmax(axis=1)
    if loss in BINARY_LOSSES and targets.shape[1] == 1:
        return (targets[:, 0] > 0.5).astype(_INT64)
    return None
