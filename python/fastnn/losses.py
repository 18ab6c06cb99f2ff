"""Losses for `compile`. A string names each of them too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from fastnn import ops
from fastnn._config import Configured, positive_number
from fastnn._device import Array

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "CrossEntropy",
    "CustomLoss",
    "Huber",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Perceptron",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "get",
]

LossFunction: TypeAlias = Callable[[Array, Array], tuple[Any, Array]]


class Loss(Configured):
    """The base of all losses. A subclass of your own defines `__call__` as `CustomLoss` states.

    Args:
        name: A label for `get_config`, as in Keras. The attribute `name` is always the formula's.
    """

    name = "own"
    delta = 0.0
    _label: str | None = None

    def __init__(self, *, name: str | None = None):
        self._label = name

    def __init_subclass__(cls) -> None:
        # Otherwise the native formula of its base would silently stand in for the user's.
        if cls.__module__ != __name__ and {"__call__", "call"} & set(vars(cls)):
            cls.name = Loss.name

    def __call__(self, y_true: Array, y_pred: Array) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(y_true, y_pred)")

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if self._label is None:
            config.pop("name", None)
        return config

    def _argument(self, name: str) -> Any:
        return self._label if name == "name" else super()._argument(name)


class _OfLogits(Loss):
    def __init__(self, from_logits: bool = False, *, name: str | None = None):
        super().__init__(name=name)
        self.from_logits = bool(from_logits)

    def _logits(self, y_pred: Array) -> Array:
        if not self.from_logits:
            raise ValueError(
                "cross-entropy is computed from logits: pass them, and from_logits=True"
            )
        return y_pred


class CrossEntropy(_OfLogits):
    """Softmax cross-entropy, with integer, one-hot or soft labels.

    In a model it is always computed from logits: a final softmax or sigmoid is left out, and any
    other output is taken as logits. `from_logits` matters only when the loss is called directly.
    """

    name = "cross_entropy"

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.softmax_cross_entropy(self._logits(y_pred), y_true)


CategoricalCrossentropy = SparseCategoricalCrossentropy = CrossEntropy


class BinaryCrossentropy(_OfLogits):
    """The mean cross-entropy of outputs that each answer yes or no, with targets from 0 to 1.

    In a model it is always computed from logits: a final sigmoid is left out, and any other output
    is taken as logits. `from_logits` matters only when the loss is called directly.
    """

    name = "binary_crossentropy"

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.binary_crossentropy(self._logits(y_pred), y_true)


class Perceptron(Loss):
    """The mean of `(step(z) - y) * z`, for targets 0 or 1. A final `step` is left out of z."""

    name = "perceptron"

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.perceptron(y_pred, y_true)


class MeanSquaredError(Loss):
    """The mean of the squared differences, over rows and outputs."""

    name = "mse"

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.mse(y_pred, y_true)


class MeanAbsoluteError(Loss):
    """The mean of the absolute differences, over rows and outputs."""

    name = "mae"

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.mae(y_pred, y_true)


class Huber(Loss):
    """The mean of half the squared difference, which beyond `delta` goes on as a straight line."""

    name = "huber"

    def __init__(self, delta: float = 1.0, *, name: str | None = None):
        super().__init__(name=name)
        self.delta = positive_number(delta, "delta")

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.huber(y_pred, y_true, self.delta)


class Poisson(Loss):
    """The mean of `rate - count * log(rate + 1e-7)`, where the model predicts the rate."""

    name = "poisson"

    def __call__(self, y_true: Array, y_pred: Array) -> Array:
        return ops.poisson(y_pred, y_true)


class CustomLoss(Loss):
    """Your own `function(y_true, y_pred)`, which returns `(value, gradient)` for a batch.

    `value` is the batch's mean loss, or an array with a loss for each row or for each output, of
    which the mean is taken. `gradient` is that of `value`'s sum, at `y_pred`.
    """

    def __init__(self, function: LossFunction):
        self.function = function

    def __call__(self, y_true: Array, y_pred: Array) -> tuple[Any, Array]:
        return self.function(y_true, y_pred)


_BY_NAME: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropy,
    "categorical_crossentropy": CrossEntropy,
    "sparse_categorical_crossentropy": CrossEntropy,
    "binary_crossentropy": BinaryCrossentropy,
    "bce": BinaryCrossentropy,
    "perceptron": Perceptron,
    "mse": MeanSquaredError,
    "mean_squared_error": MeanSquaredError,
    "mae": MeanAbsoluteError,
    "mean_absolute_error": MeanAbsoluteError,
    "huber": Huber,
    "poisson": Poisson,
}


def get(loss: Loss | LossFunction | str | None) -> Loss:
    """`loss` itself, the loss of that name, or a function as a `CustomLoss`."""
    if isinstance(loss, Loss):
        if loss.name != type(loss).name or loss.name not in (Loss.name, *_BY_NAME):
            raise ValueError(f"a loss's name selects its formula, so it cannot be {loss.name!r}")
        return loss
    if isinstance(loss, str) and loss.lower() in _BY_NAME:
        return _BY_NAME[loss.lower()]()
    if callable(loss) and not isinstance(loss, type):
        return CustomLoss(loss)
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise ValueError(f"the loss must be an object, not a class: pass {loss.__name__}()")
    raise ValueError(
        f"unknown loss {loss!r}; choose from {', '.join(_BY_NAME)}, an object such as Huber(), "
        "or a function of y_true and y_pred that returns value and gradient"
    )
