"""The fully connected layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn import _initializers, regularizers
from fastnn._activations import activation_name
from fastnn._arrays import DType, whole_number
from fastnn._device import Array
from fastnn.layers._base import Layer, Operation, Setting, Shape, penalty
from fastnn.layers._elementwise import activate, require_choice


class Dense(Layer):
    """`activation(x @ kernel + bias)` over the last axis. The bias starts at zero.

    Args:
        kernel_initializer: A name such as "glorot_uniform", "he_normal" or "zeros".
        kernel_regularizer: `L1`, `L2`, `L1L2`, or "l1", "l2" or "l1_l2".
    """

    kernel_regularizer = Setting(regularizers.get)

    _arguments = ("units", "activation", "use_bias", "kernel_initializer", "kernel_regularizer")
    _has_weights = True

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        *,
        use_bias: bool = True,
        kernel_initializer: str = "glorot_uniform",
        kernel_regularizer: regularizers.Regularizer | str | None = None,
        **options: Any,
    ):
        super().__init__(**options)
        self.units = whole_number(units, "units")
        self.activation = activation_name(activation)
        self.use_bias = bool(use_bias)
        _initializers.get(kernel_initializer)
        self.kernel_initializer = kernel_initializer
        self.kernel_regularizer = kernel_regularizer
        require_choice(self.activation, self.units)

    @property
    def kernel(self) -> Array:
        """The live array of shape (inputs, units)."""
        return self._weight(0)

    @property
    def bias(self) -> Array | None:
        return self._weight(1) if self.use_bias else None

    def _takes_one_number(self) -> bool:
        return len(self.kernel) == 1 if self.weights else super()._takes_one_number()

    def _output_shape(self, shape: Shape) -> Shape:
        self._require_built_width(shape)
        return (*shape[:-1], self.units)

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        positions, factors = math.prod(shape[:-1]), penalty(self.kernel_regularizer)
        product = ("add_dense", self.units, self.use_bias, positions, not self._trainable, factors)
        return [product, *activate(self.activation, positions)]

    def _starting_weights(self, shape: Shape, seed: Sequence[int], dtype: DType) -> list[Array]:
        draw = _initializers.get(self.kernel_initializer)
        kernel = draw(np.random.default_rng(seed), shape[-1], self.units)
        return [kernel, np.zeros(self.units, dtype)] if self.use_bias else [kernel]
