"""Losses for `compile`. A string names each of them too."""

from __future__ import annotations

from fastnn import ops
from fastnn._device import Array

__all__ = [
    "CategoricalCrossentropy",
    "CrossEntropy",
    "Loss",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
    "get",
]


class Loss:
    """The base of all losses."""

    name: str


class CrossEntropy(Loss):
    """Softmax cross-entropy, with integer, one-hot or soft labels.

    In a model it is always computed from logits: a final softmax or sigmoid is left out, and any
    other output is taken as logits. `from_logits` matters only when the loss is called directly.
    """

    name = "cross_entropy"

    def __init__(self, from_logits: bool = False):
        self.from_logits = from_logits

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        if not self.from_logits:
            raise ValueError(
                "cross-entropy is computed from logits: pass them, and from_logits=True"
            )
        return ops.softmax_cross_entropy(y_pred, y_true)


CategoricalCrossentropy = SparseCategoricalCrossentropy = CrossEntropy


class MeanSquaredError(Loss):
    """The mean of the squared differences, over rows and outputs."""

    name = "mse"

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.mse(y_pred, y_true)


_BY_NAME: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropy,
    "categorical_crossentropy": CrossEntropy,
    "sparse_categorical_crossentropy": CrossEntropy,
    "mse": MeanSquaredError,
    "mean_squared_error": MeanSquaredError,
}


def get(loss: Loss | str) -> Loss:
    """`loss` itself, or the loss of that name."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss.lower() not in _BY_NAME:
        raise ValueError(f"unknown loss {loss!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[loss.lower()]()
