"""Calls the user's loss function, and checks what it returns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastnn import _cpu
from fastnn._arrays import DType, numeric
from fastnn._device import Array, device_of
from fastnn._examples import Examples
from fastnn.losses import Loss


class OwnLoss:
    """The user's loss on batches of `chunk`, which is on the model's device."""

    def __init__(
        self, loss: Loss, chunk: Examples, batch_size: int, shape: tuple[int, ...], dtype: DType
    ):
        self._loss, self._chunk, self._shape = loss, chunk, shape
        device, size = chunk.home, min(batch_size, len(chunk))
        self._rows = device.empty((size,), np.int64)
        self._predictions = device.empty((size, math.prod(shape)), dtype)
        self._gradient = device.empty(self._predictions.shape, dtype)
        self.has_failed = False
        """Whether the latest call raised, so that its step was not taken."""

    def native(self) -> tuple[Any, Array, Array, Array]:
        """The `own_loss` argument of `Network.train`."""
        return self._step, self._rows, self._predictions, self._gradient

    def total(self, network: _cpu.Network, parameters: list[Array]) -> float:
        """The sum of the loss over the chunk's rows, whose features are known to be good."""
        chunk, device, size, total = self._chunk, self._chunk.home, len(self._rows), 0.0
        order = device.take(np.arange(len(chunk))) if chunk.subset is None else chunk.subset
        for first in range(0, len(chunk), size):
            rows = order[first : first + size]
            out = self._predictions[: len(rows)]
            network.predict(device.place(), parameters, chunk.features[rows], out)
            total += self._call(rows)[0] * len(rows)
        return total

    def _step(self, count: int) -> float:
        self.has_failed = True
        mean, gradient = self._call(self._rows[:count])
        out, isfinite = self._gradient[:count], self._chunk.home.xp.isfinite
        with np.errstate(over="ignore"):
            out[...] = gradient
        if not isfinite(out).all():
            if math.isfinite(mean) and isfinite(self._predictions[:count]).all():
                raise FloatingPointError("the loss function returned a gradient that is not finite")
            mean = math.nan
        self.has_failed = False
        return mean

    def _call(self, rows: Array) -> tuple[float, Array]:
        """The weighted mean loss of `rows`, whose predictions are ready, and its gradient."""
        chunk, count = self._chunk, len(rows)
        targets: Array = chunk.targets
        shape = (count, *self._shape)
        result = self._loss(targets[rows], self._predictions[:count].reshape(shape).copy())
        value, gradient = self._checked(result, shape)
        gradient = gradient.reshape(count, -1) / value.size
        if chunk.weights is not None:
            if not value.ndim:
                raise ValueError(
                    "sample_weight and class_weight need each row's loss, but the loss function "
                    "returned one number. Return an array of the rows' losses, and the gradient "
                    "of its sum"
                )
            weights = chunk.weights[rows][:, None]
            value, gradient = value.reshape(count, -1) * weights, gradient * weights
        return float(value.sum(dtype=np.float64)) / value.size, gradient

    def _checked(self, result: object, shape: tuple[int, ...]) -> tuple[Array, Array]:
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                "a loss function must return (value, gradient), since fastnn does not "
                f"differentiate it, but this one returned {type(result).__name__}"
            )
        value, gradient = (
            numeric(device_of(part), part, f"the loss function's {name}")
            for part, name in zip(result, ("value", "gradient"), strict=True)
        )
        if value.shape not in ((), shape[:1], (shape[0], 1), shape):
            raise ValueError(
                f"the loss function returned a value of shape {value.shape}, but it must be one "
                f"number, one for each row {shape[:1]}, or one for each output {shape}"
            )
        if gradient.shape != shape:
            raise ValueError(
                f"the loss function returned a gradient of shape {gradient.shape}, "
                f"but y_pred has shape {shape}"
            )
        take = self._chunk.home.take
        return take(value) if value.ndim else value, take(gradient)
