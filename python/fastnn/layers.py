"""Layers. Each describes its work and holds its weights; a model runs them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fastnn import _initializers
from fastnn._activations import activation_name
from fastnn._arrays import DType, clean, numeric, owned, real_number, whole_number
from fastnn._device import CPU, Array, Device, device_of, to_host

__all__ = ["Activation", "Dense", "Flatten", "Input", "Layer", "Rescaling", "Softmax"]

Shape: TypeAlias = tuple[int, ...]
"""The shape of one example, without the batch axis."""

Operation: TypeAlias = tuple[Any, ...]
"""The name of an `add_` method of the native Network, then its arguments."""


class Layer:
    """The base of all layers. `input_shape` on a model's first layer stands for an `Input`."""

    _has_weights = False

    def __init__(
        self,
        *,
        input_shape: Sequence[int] | None = None,
        input_dim: int | None = None,
        name: str | None = None,
    ):
        self.name = name or type(self).__name__.lower()
        shape = input_dim if input_shape is None else input_shape
        self.input_shape = None if shape is None else _shape(shape)
        self.weights: list[Array] = []
        """The live parameter arrays, once the layer is built."""
        self._device = CPU

    @property
    def trainable(self) -> bool:
        return True

    def get_weights(self) -> list[Array]:
        """NumPy copies of the weights."""
        return [np.array(to_host(weight)) for weight in self.weights]

    def set_weights(self, weights: Sequence[Array]) -> None:
        assign_weights(self.weights, weights)

    def count_params(self) -> int:
        return sum(weight.size for weight in self.weights)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, weights=owned(state["weights"]))

    def _output_shape(self, shape: Shape) -> Shape:
        """The shape that an input of `shape` becomes. Raises if the layer cannot take it."""
        return shape

    def _operations(self) -> list[Operation]:
        return []

    def _build(self, shape: Shape, seed: Sequence[int], device: Device, dtype: DType) -> None:
        """Creates the weights, unless they exist."""


class Input(Layer):
    """Fixes the shape of one example, so that a model builds at once."""

    def __init__(self, shape: Sequence[int] | int, *, name: str | None = None):
        super().__init__(input_shape=_shape(shape), name=name)


class Flatten(Layer):
    """Lays each example out as one row."""

    def _output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


class Rescaling(Layer):
    """`x * scale + offset`."""

    def __init__(self, scale: float, offset: float = 0.0, **options: Any):
        super().__init__(**options)
        self.scale = real_number(scale, "scale")
        self.offset = real_number(offset, "offset")

    def _operations(self) -> list[Operation]:
        return [("add_rescaling", self.scale, self.offset)]


class Activation(Layer):
    """Applies "relu", "sigmoid", "tanh", "step" or "softmax"."""

    def __init__(self, activation: str | None, **options: Any):
        super().__init__(**options)
        self.activation = activation_name(activation)

    def _output_shape(self, shape: Shape) -> Shape:
        if self.activation == "softmax":
            _require_rows("softmax", shape)
        _require_choice(self.activation, math.prod(shape))
        return shape

    def _operations(self) -> list[Operation]:
        return _activate(self.activation)


class Softmax(Activation):
    """Turns each row of logits into probabilities."""

    def __init__(self, **options: Any):
        super().__init__("softmax", **options)


class Dense(Layer):
    """`activation(x @ kernel + bias)`, with a kernel of shape (inputs, units) and a zero bias.

    `kernel_initializer` is "glorot_uniform", "glorot_normal", "he_uniform", "he_normal" or "zeros".
    """

    _has_weights = True

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        *,
        use_bias: bool = True,
        kernel_initializer: str = "glorot_uniform",
        **options: Any,
    ):
        super().__init__(**options)
        self.units = whole_number(units, "units")
        self.activation = activation_name(activation)
        self.use_bias = bool(use_bias)
        _initializers.get(kernel_initializer)
        self.kernel_initializer = kernel_initializer
        _require_choice(self.activation, self.units)

    def _output_shape(self, shape: Shape) -> Shape:
        _require_rows("Dense", shape)
        if self.weights and self.weights[0].shape[0] != shape[0]:
            raise ValueError(
                f"layer {self.name!r} was built for {self.weights[0].shape[0]} inputs, "
                f"but gets {shape[0]}"
            )
        return (self.units,)

    def _operations(self) -> list[Operation]:
        return [
            ("add_dense", self.units, self.use_bias, 1, False, (0, 0)),
            *_activate(self.activation),
        ]

    def _build(self, shape: Shape, seed: Sequence[int], device: Device, dtype: DType) -> None:
        if self.weights:
            return
        draw = _initializers.get(self.kernel_initializer)
        kernel = draw(np.random.default_rng(seed), shape[0], self.units)
        weights = [device.keep(kernel.astype(dtype))]
        if self.use_bias:
            weights.append(device.zeros((self.units,), dtype))
        self.weights, self._device = weights, device


def assign_weights(live: Sequence[Array], given: Sequence[Array]) -> None:
    """Copies `given` into `live`, or raises and changes nothing."""
    if len(given) != len(live):
        raise ValueError(f"expected {len(live)} weight arrays, but got {len(given)}")
    checked = []
    for i, (weight, value) in enumerate(zip(live, given, strict=True)):
        value = numeric(CPU, to_host(value), f"weights[{i}]")
        if value.shape != weight.shape:
            raise ValueError(f"weights[{i}] has shape {value.shape}, but {weight.shape} is needed")
        value = clean(value, weight.dtype)
        if not np.isfinite(value).all():
            raise ValueError(f"weights[{i}] holds values that are not finite in {weight.dtype}")
        checked.append(device_of(weight).take(value.copy()))  # as `given` may be live too
    for weight, value in zip(live, checked, strict=True):
        with device_of(weight):
            weight[...] = value


def _shape(shape: Sequence[int] | int) -> Shape:
    sizes = shape if isinstance(shape, Sequence) else (shape,)
    return tuple(whole_number(size, "each size in an input shape") for size in sizes) or (1,)


def _activate(activation: str) -> list[Operation]:
    if activation == "linear":
        return []
    return [("add_softmax", 1) if activation == "softmax" else ("add_activation", activation)]


def _require_rows(what: str, shape: Shape) -> None:
    if len(shape) != 1:
        raise ValueError(
            f"{what} needs each example as one row, but gets shape {shape}: put Flatten() before it"
        )


def _require_choice(activation: str, units: int) -> None:
    if activation == "softmax" and units == 1:
        raise ValueError("softmax over one unit is always 1: use sigmoid, or two units")
