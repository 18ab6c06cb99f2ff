"""Losses and their gradients."""

from __future__ import annotations

from fastnn import _cpu
from fastnn._arrays import clean, real_number
from fastnn._device import Array
from fastnn._targets import match_targets
from fastnn.ops._operands import operands, produce


def _loss(
    loss: str,
    predictions: Array,
    targets: Array,
    out: Array | None,
    slope: bool,
    delta: float = 1.0,
) -> Array:
    objective = loss, delta, False, False
    one_class = loss == "cross_entropy" and getattr(predictions, "shape", ())[-1:] == (1,)
    is_plain = out is None and not one_class
    result = _cpu.try_loss(objective, predictions, targets, slope) if is_plain else None
    if result is None:
        result = _loss_of_any(objective, predictions, targets, out, slope)
    return result if slope or out is not None else result[()]


def _loss_of_any(
    objective: tuple[str, float, bool, bool],
    predictions: Array,
    targets: Array,
    out: Array | None,
    slope: bool,
) -> Array:
    loss = objective[0]
    if targets is None:
        raise TypeError("the targets must be an array, not None")
    device, dtype, (values, targets) = operands(predictions=predictions, targets=targets)
    if values.size == 0 or values.ndim == 0:
        raise ValueError(f"a loss needs at least one row and column, not shape {values.shape}")
    if loss == "cross_entropy" and values.shape[-1] == 1:
        raise ValueError(
            f"logits of shape {values.shape} have one class, whose softmax is always 1: "
            "use two outputs, or binary_crossentropy"
        )
    if loss == "cross_entropy" and (targets.dtype.kind != "f" or targets.shape != values.shape):
        dtype = operands(predictions=values)[1]  # class labels do not widen the result
    with device:
        values = clean(values, dtype)
        targets = match_targets(device, targets, values.shape, dtype, loss)

        def kernel(result: Array) -> None:
            mean, gradient = (None, result) if slope else (result, None)
            device.native.loss(device.place(), objective, values, targets, mean, gradient)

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


def mae(predictions: Array, targets: Array, *, out: Array | None = None) -> Array:
    """The mean of `abs(predictions - targets)`."""
    return _loss("mae", predictions, targets, out, slope=False)


def mae_backward(predictions: Array, targets: Array, *, out: Array | None = None) -> Array:
    """The gradient of `mae` at `predictions`. It is 0 where they equal the targets."""
    return _loss("mae", predictions, targets, out, slope=True)


def huber(
    predictions: Array, targets: Array, delta: float = 1.0, *, out: Array | None = None
) -> Array:
    """The mean of `error ** 2 / 2` up to `delta`, then `delta * (abs(error) - delta / 2)`."""
    return _loss("huber", predictions, targets, out, slope=False, delta=_checked(delta))


def huber_backward(
    predictions: Array, targets: Array, delta: float = 1.0, *, out: Array | None = None
) -> Array:
    """The gradient of `huber` at `predictions`."""
    return _loss("huber", predictions, targets, out, slope=True, delta=_checked(delta))


def _checked(delta: float) -> float:
    if real_number(delta, "delta") <= 0:
        raise ValueError(f"delta must be above 0, not {delta}")
    return float(delta)


def poisson(rates: Array, counts: Array, *, out: Array | None = None) -> Array:
    """The mean of `rates - counts * log(rates + 1e-7)`. A rate below -1e-7 gives NaN."""
    return _loss("poisson", rates, counts, out, slope=False)


def poisson_backward(rates: Array, counts: Array, *, out: Array | None = None) -> Array:
    """The gradient of `poisson` at `rates`."""
    return _loss("poisson", rates, counts, out, slope=True)


def binary_crossentropy(logits: Array, labels: Array, *, out: Array | None = None) -> Array:
    """The mean of `-labels * log(p) - (1 - labels) * log(1 - p)`, where `p = sigmoid(logits)`."""
    return _loss("binary_crossentropy", logits, labels, out, slope=False)


def binary_crossentropy_backward(
    logits: Array, labels: Array, *, out: Array | None = None
) -> Array:
    """The gradient of `binary_crossentropy` at `logits`."""
    return _loss("binary_crossentropy", logits, labels, out, slope=True)


def perceptron(logits: Array, labels: Array, *, out: Array | None = None) -> Array:
    """The mean of `(step(logits) - labels) * logits`, for labels of 0 or 1."""
    return _loss("perceptron", logits, labels, out, slope=False)


def perceptron_backward(logits: Array, labels: Array, *, out: Array | None = None) -> Array:
    """The gradient of `perceptron` at `logits`: `step(logits) - labels`, over their count."""
    return _loss("perceptron", logits, labels, out, slope=True)
