"""Layers fitted to an input shape: their shapes, and the native networks that run them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fastnn import _cpu
from fastnn._arrays import DType, dtype_name
from fastnn._device import CPU, Device
from fastnn.layers import Layer, Operation, Shape

_PROBABILITIES = (("add_softmax", 1), ("add_activation", "sigmoid"))


class Graph:
    """Holds no weights and changes no layer."""

    def __init__(
        self, layers: Sequence[Layer], shape: Shape, device: Device, dtype: DType, precision: str
    ):
        self.shapes = [shape]
        """The input's shape, then each layer's output shape."""
        for layer in layers:
            self.shapes.append(layer._output_shape(self.shapes[-1]))
        self.input_shape, self.output_shape = shape, self.shapes[-1]
        self.inputs, self.outputs = math.prod(shape), math.prod(self.output_shape)

        self.is_flat_on_cpu = len(shape) == 1 and device is CPU

        def network(operations: Sequence[Operation]) -> _cpu.Network:
            built: _cpu.Network = device.native.Network(self.inputs, dtype_name(dtype), precision)
            for method, *arguments in operations:
                getattr(built, method)(*arguments)
            return built

        operations = [operation for layer in layers for operation in layer._operations()]
        self.whole = network(operations)
        self.logits = self.whole
        """The network without its final softmax or sigmoid."""
        if operations and operations[-1] in _PROBABILITIES:
            self.logits = network(operations[:-1])
        self._obstacle = _obstacle_to_training(operations)

    def require_input(self, shape: Shape) -> None:
        expected = self.input_shape
        if shape != expected and (*shape, 1) != expected and shape != (*expected, 1):
            advice = ". Pass a single example as x[None]" if shape in ((1,), expected[1:]) else ""
            raise ValueError(
                f"each row of x has shape {shape}, but the model takes rows of shape {expected}"
                + advice
            )

    def network_for(self, loss: str) -> _cpu.Network:
        """The network whose output `loss` is computed from."""
        if loss != "cross_entropy":
            return self.whole
        if len(self.output_shape) != 1 or self.outputs < 2:
            raise ValueError(
                "cross-entropy needs one output for each class, so at least two, "
                f"but the model's output has shape {self.output_shape}. "
                "For two classes, end with Dense(2, 'softmax')"
            )
        return self.logits

    def require_trainable(self) -> None:
        if self._obstacle:
            raise ValueError(self._obstacle)


def _obstacle_to_training(operations: Sequence[Operation]) -> str | None:
    names = [operation[0] for operation in operations]
    if "add_dense" not in names:
        return "the model has no weights to train"
    if ("add_activation", "step") in operations[names.index("add_dense") :]:
        return (
            "the step activation has no slope, so the layers before it could never learn: "
            "train with sigmoid in its place"
        )
    return None
