"""Losses and their gradients."""

from __future__ import annotations

from fastnn import _cpu
from fastnn._arrays import clean
from fastnn._device import Array
from fastnn._targets import match_targets
from fastnn.ops._operands import operands, produce


def _loss(loss: str, predictions: Array, targets: Array, out: Array | None, slope: bool) -> Array:
    result = (
        _cpu.try_loss((loss, 1, False, False), predictions, targets, slope) if out is None else None
    )
    if result is None:
        result = _loss_of_any(loss, predictions, targets, out, slope)
    return result if slope or out is not None else result[()]


def _loss_of_any(
    loss: str, predictions: Array, targets: Array, out: Array | None, slope: bool
) -> Array:
    if targets is None:
        raise TypeError("the targets must be an array, not None")
    device, dtype, (values, targets) = operands(predictions=predictions, targets=targets)
    if values.size == 0 or values.ndim == 0:
        raise ValueError(f"a loss needs at least one row and column, not shape {values.shape}")
    if loss == "cross_entropy" and (targets.dtype.kind != "f" or targets.shape != values.shape):
        dtype = operands(predictions=values)[1]  # class labels do not widen the result
    with device:
        values = clean(values, dtype)
        targets = match_targets(device, targets, values.shape, dtype, loss)

        def kernel(result: Array) -> None:
            mean, gradient = (None, result) if slope else (result, None)
            device.native.loss(
                device.place(), (loss, 1, False, False), values, targets, mean, gradient
            )

        shape = values.shape if slope else ()
        return produce(device, shape, dtype, out, (values, targets), kernel, in_place=True)


def softmax_cross_entropy(logits: Array, labels: Array, *, out: Array | None = None) -> Array:
    """The mean over rows of `-sum(labels * log(softmax(logits)))`.

    `labels` holds one class number for each row, or has the shape of `logits` (one-hot or soft).
    """
    return _loss("cross_entropy", logits, labels, out, slope=False)


def softmax_cross_entropy_backward(
    logits: Array, labels: Array, *, out: Array | None = None
) -> Array:
    """The gradient of `softmax_cross_entropy` at `logits`."""
    return _loss("cross_entropy", logits, labels, out, slope=True)


def mse(predictions: Array, targets: Array, *, out: Array | None = None) -> Array:
    """The mean of `(predictions - targets) ** 2`. Shapes may differ only by a last axis of 1."""
    return _loss("mse", predictions, targets, out, slope=False)


def mse_backward(predictions: Array, targets: Array, *, out: Array | None = None) -> Array:
    """The gradient of `mse` at `predictions`."""
    return _loss("mse", predictions, targets, out, slope=True)
