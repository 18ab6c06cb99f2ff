"""Layers fitted to an input shape: their shapes, and the native networks that run them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastnn import _cpu, _endings
from fastnn._arrays import DType, dtype_name, first_where
from fastnn._device import CPU, Array, Device
from fastnn.layers import Dense, Dropout, Embedding, Layer
from fastnn.layers._base import Operation, Shape

if TYPE_CHECKING:
    from fastnn._examples import Examples

_SCAN_ELEMENTS = 1 << 22


class Graph:
    """Holds no weights and changes no layer.

    Networks are made on first use, and again after a layer's settings have changed.
    """

    def __init__(
        self, layers: Sequence[Layer], shape: Shape, device: Device, dtype: DType, precision: str
    ):
        self._layers = tuple(layers)
        self._device, self._dtype, self._precision = device, dtype, precision
        self.shapes = [shape]
        """The input's shape, then each layer's output shape."""
        self.has_dropout = False
        for layer in layers:
            if self.has_dropout and isinstance(layer, Embedding):
                raise ValueError("Dropout would change the ids: put it after the Embedding")
            self.has_dropout |= isinstance(layer, Dropout)
            layer._require_dtype(dtype)
            self.shapes.append(layer._output_shape(self.shapes[-1]))
        self.input_shape, self.output_shape = shape, self.shapes[-1]
        self.inputs, self.outputs = math.prod(shape), math.prod(self.output_shape)
        self.is_on_cpu = device is CPU

        self._latest_change = Layer._latest_change
        self._revisions = [layer._revision for layer in layers]
        self._forget()

    def _forget(self) -> None:
        self._listed: list[Operation] = []
        self._starts: list[int] = []
        self._whole: _cpu.Network | None = None
        self._networks: dict[object, _cpu.Network] = {}
        self._trainable_with: set[str] = set()

    def _catch_up(self) -> None:
        latest, revisions = Layer._latest_change, [layer._revision for layer in self._layers]
        if revisions != self._revisions:
            self._forget()
        self._latest_change, self._revisions = latest, revisions

    @property
    def whole(self) -> _cpu.Network:
        """The network that predicts."""
        if self._whole is None or self._latest_change is not Layer._latest_change:
            self._whole = self.network(False, False)
        return self._whole

    def network(self, training: bool, logits: bool) -> _cpu.Network:
        """`training` includes dropout, and `logits` leaves out a final softmax or sigmoid."""
        if self._latest_change is not Layer._latest_change:
            self._catch_up()
        network = self._networks.get((training, logits))
        if network is None:
            left_out = _endings.PROBABILITIES if logits else ()
            network = self._networks[training, logits] = self._ending_before(left_out, training)
        return network

    def network_for(self, loss: str, training: bool = False) -> _cpu.Network:
        """The network whose output `loss` is computed from. Raises if they do not go together."""
        if self._latest_change is not Layer._latest_change:
            self._catch_up()
        training = training and self.has_dropout
        network = self._networks.get((loss, training))
        if network is None:
            if loss == "cross_entropy":
                self._require_classes()
            _endings.require_suitable(self._operations(), loss)
            left_out = _endings.LEFT_OUT.get(loss, ())
            network = self._networks[loss, training] = self._ending_before(left_out, training)
        return network

    def require_trainable(self, loss: str) -> None:
        """Raises unless `loss` can train every layer that is not frozen, and there is one."""
        if self._latest_change is Layer._latest_change and loss in self._trainable_with:
            return
        self.network_for(loss, True)
        weighted = [i for i, layer in enumerate(self._layers) if layer._has_weights]
        trained = [i for i in weighted if self._layers[i].trainable]
        if weighted and not trained:
            raise ValueError(
                "the model has no weights to train, as all are frozen: set a layer's trainable"
            )
        first = len(self._operations(trained[0])) if trained else None
        _endings.require_learning(self._operations(), first, loss)
        self._trainable_with.add(loss)

    def require_input(self, shape: Shape) -> None:
        expected = self.input_shape
        if shape != expected and (*shape, 1) != expected and shape != (*expected, 1):
            advice = ". Pass a single example as x[None]" if shape in ((1,), expected[1:]) else ""
            raise ValueError(
                f"each row of x has shape {shape}, but the model takes rows of shape {expected}"
                + advice
            )

    @property
    def flatten_advice(self) -> str:
        """To end an error about the output's shape, where a missing Flatten may be the cause."""
        if len(self.output_shape) > 1:
            for layer, shape in zip(self._layers, self.shapes, strict=False):
                if isinstance(layer, Dense) and len(shape) > 1:
                    return (
                        f". Layer {layer.name!r} gets examples of shape {shape}, and Dense works "
                        "on the last axis only: put Flatten() before it"
                    )
        return ""

    def explain_bad_features(self, examples: Examples, parameters: Sequence[Array]) -> ValueError:
        """The error for a native call that ended in "bad_features" with these `parameters`."""
        demanding = [i for i, layer in enumerate(self._layers) if layer._demand]
        if not demanding:
            return examples.bad_features(self._dtype)
        step = max(1, _SCAN_ELEMENTS // max(map(math.prod, self.shapes)))
        for position in demanding:
            layer, operations = self._layers[position], self._operations(position)
            network = self._make(_endings.without_dropout(operations))
            used = parameters[: sum(len(earlier.weights) for earlier in self._layers[:position])]
            for first in range(0, len(examples.features), step):
                inputs = self._run(network, used, examples.features[first : first + step])
                if inputs is None:
                    return examples.bad_features(self._dtype)
                refused = layer._refused(inputs.reshape(-1, *self.shapes[position]))
                if refused.any():
                    row, column = first_where(CPU, refused.reshape(inputs.shape))
                    source = "the layers before it make" if operations else "it gets"
                    value = str(inputs[row, column]).removesuffix(".0")
                    return ValueError(
                        f"layer {layer.name!r} cannot take row {first + row} of {examples.name}: "
                        f"{source} {value} at column {column}, but {layer._demand}"
                    )
        layer = self._layers[demanding[-1]]
        return ValueError(
            f"in training, the layers before {layer.name!r} gave it a value that it cannot take, "
            f"as Dropout can: {layer._demand}"
        )

    def _run(self, network: _cpu.Network, parameters: Sequence[Array], rows: Array) -> Array | None:
        """The outputs as a NumPy array, or None if a feature is not finite."""
        device = self._device
        with device:
            out = device.empty((len(rows), network.widths()[-1]), self._dtype)
            status = network.predict(device.place(), parameters, device.take(rows), out)[0]
            return device.download(out) if status == "ok" else None

    def _require_classes(self) -> None:
        if len(self.output_shape) > 1:
            raise ValueError(
                "cross-entropy needs one row of outputs, with one for each class, but the model's "
                f"output has shape {self.output_shape}{self.flatten_advice}"
            )
        if self.outputs < 2:
            raise ValueError(
                "cross-entropy needs one output for each class, so at least two, "
                f"but the model's output has shape {self.output_shape}. For two classes, end with "
                "Dense(2, 'softmax'), or use Dense(1, 'sigmoid') and 'binary_crossentropy'"
            )

    def _operations(self, layer_count: int = -1) -> list[Operation]:
        """Those of the first layers, or of all, with dropout."""
        if not self._starts:
            listed, starts = [], [0]
            for layer, shape in zip(self._layers, self.shapes, strict=False):
                listed += layer._operations(shape, self._dtype)
                starts.append(len(listed))
            self._listed, self._starts = listed, starts
        return self._listed[: self._starts[layer_count]]

    def _ending_before(self, left_out: Sequence[str], training: bool) -> _cpu.Network:
        operations = _endings.before_final(self._operations(), left_out)
        drops = training and self.has_dropout
        key = "operations", len(operations), drops  # so that equal networks are made once
        if key not in self._networks:
            if self.has_dropout and not training:
                operations = _endings.without_dropout(operations)
            self._networks[key] = self._make(operations)
        return self._networks[key]

    def _make(self, operations: Sequence[Operation]) -> _cpu.Network:
        device = self._device
        network: _cpu.Network = device.native.Network(
            self.inputs, dtype_name(self._dtype), self._precision
        )
        for method, *arguments in operations:
            if np.ndarray in map(type, arguments):
                arguments = [device.keep(a) if type(a) is np.ndarray else a for a in arguments]
            getattr(network, method)(*arguments)
        return network
