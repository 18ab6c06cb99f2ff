"""Layers without weights that keep their input's shape."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from fastnn._activations import activation_name
from fastnn._arrays import DType, real_number
from fastnn.layers._base import Layer, Operation, Setting, Shape


class Rescaling(Layer):
    """`x * scale + offset`."""

    _arguments = ("scale", "offset")

    def __init__(self, scale: float, offset: float = 0.0, **options: Any):
        super().__init__(**options)
        self.scale = real_number(scale, "scale")
        self.offset = real_number(offset, "offset")

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        return [("add_rescaling", self.scale, self.offset)]


class Activation(Layer):
    """Applies the activation of that name. Softmax works over the last axis."""

    _arguments: ClassVar[tuple[str, ...]] = ("activation",)

    def __init__(self, activation: str | None, **options: Any):
        super().__init__(**options)
        self.activation = activation_name(activation)

    def _output_shape(self, shape: Shape) -> Shape:
        require_choice(self.activation, shape[-1])
        return shape

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        return activate(self.activation, math.prod(shape[:-1]))


class Softmax(Activation):
    """Turns logits into probabilities, over the last axis."""

    _arguments = ()

    def __init__(self, **options: Any):
        super().__init__("softmax", **options)


class Dropout(Layer):
    """In training, zeroes each entry with probability `rate`, and divides the rest by `1 - rate`.

    The model's seed fixes which. Outside training it does nothing.
    """

    rate = Setting(lambda rate: real_number(rate, "rate", 0, 1))

    _arguments = ("rate",)

    def __init__(self, rate: float, **options: Any):
        super().__init__(**options)
        self.rate = rate

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        return [("add_dropout", self.rate)]


def activate(activation: str, positions: int) -> list[Operation]:
    if activation == "linear":
        return []
    if activation == "softmax":
        return [("add_softmax", positions)]
    return [("add_activation", activation)]


def require_choice(activation: str, units: int) -> None:
    if activation == "softmax" and units == 1:
        raise ValueError("softmax over one unit is always 1: use sigmoid, or two units")
