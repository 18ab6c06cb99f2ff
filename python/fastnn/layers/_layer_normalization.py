"""Scaling each example by its own statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn._arrays import DType, real_number
from fastnn._device import Array
from fastnn.layers._base import Layer, Operation, Shape, indices


class LayerNormalization(Layer):
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, over the last axis.

    `gamma` starts at one and `beta` at zero. `axis` can only name the last axis.
    """

    _arguments = ("axis", "epsilon")
    _has_weights = True

    def __init__(self, axis: Sequence[int] | int = -1, epsilon: float = 1e-3, **options: Any):
        super().__init__(**options)
        axes = indices(axis, "axis")
        if len(axes) != 1:
            raise _not_last(axis)
        self.axis = axes[0]
        # A smaller epsilon is flushed to zero in float32, and a constant row then gives 0 / 0.
        self.epsilon = real_number(epsilon, "epsilon", 1e-30)

    @property
    def gamma(self) -> Array:
        return self._weight(0)

    @property
    def beta(self) -> Array:
        return self._weight(1)

    def _output_shape(self, shape: Shape) -> Shape:
        if self.axis not in (-1, len(shape)):
            raise _not_last(self.axis)
        if shape[-1] == 1:
            raise ValueError(
                f"layer {self.name!r} gets shape {shape}, and one number less its own mean is "
                "always 0. To scale a feature by the data's statistics, use Normalization"
            )
        self._require_built_width(shape)
        return shape

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        positions = math.prod(shape[:-1])
        return [("add_layer_normalization", positions, self.epsilon, not self.trainable)]

    def _starting_weights(self, shape: Shape, seed: Sequence[int], dtype: DType) -> list[Array]:
        return [np.ones(shape[-1], dtype), np.zeros(shape[-1], dtype)]


def _not_last(axis: object) -> ValueError:
    return ValueError(
        f"LayerNormalization works over the last axis, not axis={axis}: "
        "put Flatten() or Reshape() before it"
    )
