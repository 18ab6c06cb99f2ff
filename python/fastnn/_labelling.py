"""Checks targets and weights against a loss, and adds them to examples."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fastnn import _cpu, ops
from fastnn._arrays import DType, clean, first_where, numeric, real_number, require_device
from fastnn._device import CPU, Array, Device, device_of
from fastnn._examples import Examples
from fastnn._scores import Metrics
from fastnn._targets import class_labels, classes_of, match_targets

_INT64 = np.dtype(np.int64)
_PROBABILITY = (0, 1, "a probability, from 0 to 1")
_RANGES = {
    "cross_entropy": _PROBABILITY,
    "binary_crossentropy": _PROBABILITY,
    "poisson": (0, math.inf, "a count or a rate, at least 0"),
}
_TAKE_ANY_NUMBER = ("mse", "mae", "huber")


def add_targets(
    examples: Examples,
    y: object,
    shape: tuple[int, ...],
    dtype: DType,
    loss: str,
    metrics: Metrics,
    *,
    may_defer: bool = False,
) -> None:
    """Checks `y` against outputs of `shape`, and keeps it.

    The targets become int64 labels or a matrix. For an own loss they keep their axes. With
    `may_defer`, a scan that a training loss makes needless is left to `check_deferred`.
    """
    rows = len(examples.features)
    if rows == 0:
        raise ValueError("x has no rows")
    if y is None:
        raise TypeError("y is needed: the labels or targets for the rows of x")
    if metrics.names_an_accuracy:
        metrics.require_kind(loss, math.prod(shape))
    device = _device_beside(examples, y, "y")
    with device:
        targets = numeric(device, y, "y")
        if targets.shape[:1] != (rows,) and (targets.ndim or loss == "own"):
            raise ValueError(
                f"x has {rows} rows, but y has {len(targets) if targets.ndim else 'none'}: targets "
                f"of shape {targets.shape} do not match predictions of shape {(rows, *shape)}"
            )
        if loss == "own":
            targets = _own_targets(device, targets, (rows, *shape), dtype, metrics)
        else:
            targets = match_targets(device, targets, (rows, *shape), dtype, loss)
        if targets.dtype.kind == "f":
            matrix = targets.reshape(rows, -1)
            examples.defers_targets = may_defer and loss in _TAKE_ANY_NUMBER
            if not examples.defers_targets:
                _check_values(device, matrix, loss)
            targets = targets if loss == "own" else matrix
    examples.targets = examples.home.take(targets)


def check_deferred(examples: Examples | None, loss: str) -> None:
    if examples is not None and examples.defers_targets:
        with examples.home:
            _check_values(examples.home, examples.targets, loss)


def add_weights(examples: Examples, sample_weight: object, dtype: DType) -> None:
    """Checks a weight for each row, and keeps them."""
    rows = len(examples.features)
    device = _device_beside(examples, sample_weight, "sample_weight")
    with device:
        given = numeric(device, sample_weight, "sample_weight")
        if given.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"sample_weight needs one number for each of the {rows} rows of x, "
                f"but has shape {given.shape}"
            )
        weights = clean(given, dtype).reshape(rows)
        if not (float(weights.min()) >= 0 and float(weights.max()) < math.inf):
            (row,) = first_where(device, ~((weights >= 0) & (weights < math.inf)))
            raise ValueError(
                f"sample_weight holds {given[row].item()} at row {row}, "
                f"but every weight must be at least 0 and finite in {dtype}"
            )
    examples.weights = examples.home.take(weights)


def weighted_by_class(
    examples: Examples, class_weight: Mapping[int, float], outputs: int, dtype: DType, loss: str
) -> Examples:
    """`examples`, with each row's weight multiplied by its class's, which is 1 if not given."""
    home, count = examples.home, max(outputs, 2)
    table = _class_table(class_weight, count, dtype)
    with home:
        classes = classes_of(examples.targets, loss)
        if classes is None:
            raise ValueError(
                "class_weight needs one class for each row, as under cross-entropy, or under a "
                "binary loss with one output. Pass sample_weight instead"
            )
        weights = home.take(table)[class_labels(home, classes, count)]
        if examples.weights is not None:
            weights *= examples.weights
    return replace(examples, weights=weights)


def _class_table(class_weight: Mapping[int, float], count: int, dtype: DType) -> Array:
    if not isinstance(class_weight, Mapping):
        raise TypeError(
            "class_weight must be a dict from class numbers to weights, such as {0: 1, 1: 5}, "
            f"not {type(class_weight).__name__}"
        )
    table = np.ones(count, dtype)
    for label, weight in class_weight.items():
        if not isinstance(label, (numbers.Real, np.bool_)) or label not in range(count):
            raise ValueError(
                f"class_weight names the class {label!r}, but the classes are 0 to {count - 1}"
            )
        largest = float(np.finfo(dtype).max)
        table[int(label)] = real_number(weight, f"class_weight[{label}]", 0, largest)
    return table


def _device_beside(examples: Examples, array: object, name: str) -> Device:
    device = device_of(array)
    if device is not CPU and examples.home is not CPU:
        require_device(examples.home, array, name)
    return device


def _own_targets(
    device: Device, targets: Array, shape: tuple[int, ...], dtype: DType, metrics: Metrics
) -> Array:
    """The user's function gives targets their meaning, so only metrics restrict their shape."""
    if shape in (targets.shape, (*targets.shape, 1)) or targets.shape == (*shape, 1):
        return clean(targets, dtype).reshape(shape)  # so that nothing broadcasts by accident
    if not metrics.names:
        return clean(targets, dtype if targets.dtype.kind == "f" else _INT64)
    if metrics.errors or len(shape) != 2 or targets.size != len(targets):
        raise ValueError(
            f"the metrics cannot compare targets of shape {targets.shape} with predictions of "
            f"shape {shape}. With your own loss, only accuracy takes class numbers"
        )
    return class_labels(device, targets.reshape(-1), shape[1]).reshape(targets.shape)


def _check_values(device: Device, targets: Array, loss: str) -> None:
    if loss not in _RANGES and loss != "perceptron" and _cpu.try_are_below([targets], math.inf):
        return
    low, high = float(targets.min()), float(targets.max())
    least, most, rule = _RANGES.get(loss, (low, high, ""))
    if not (math.isfinite(low) and math.isfinite(high)):
        bad, rule = ~device.xp.isfinite(targets), f"finite in {targets.dtype}"
    elif low < least or high > most:
        bad = (targets < least) | (targets > most)
    elif loss == "perceptron" and (bad := (targets != 0) & (targets != 1)).any():
        rule = "0 or 1"
    else:
        if loss == "cross_entropy":
            _check_sums(device, targets)
        return
    row, column = first_where(device, bad)
    raise ValueError(
        f"y holds {targets[row, column].item()} at row {row}, column {column}, "
        f"but every target must be {rule}"
    )


def _check_sums(device: Device, targets: Array) -> None:
    sums = ops.matmul(targets, device.take(np.ones(targets.shape[1], targets.dtype)))
    bad = abs(sums - 1) > 0.05  # room for probabilities that were rounded to two places
    if bad.any():
        (row,) = first_where(device, bad)
        raise ValueError(
            f"row {row} of y adds up to {sums[row].item():g}, but cross-entropy needs one class "
            "for each row, or probabilities that add up to 1. For several labels in a row, use "
            "binary_crossentropy"
        )
