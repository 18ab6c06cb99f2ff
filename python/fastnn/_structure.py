"""A model's layers on a device: adding them, building them, and their weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fastnn._arrays import FLOAT32, FLOAT64, native_precision, whole_number
from fastnn._claims import WRITE, changes, holding, reads
from fastnn._device import CPU, Array, Device, get_device
from fastnn._graph import Graph
from fastnn._summary import summary
from fastnn.layers import Input, Layer, Shape, assign_weights

_Self = TypeVar("_Self", bound="Structure")

# Each use of randomness draws from its own stream of the model's seed.
WEIGHT_STREAM, SHUFFLE_STREAM, SPLIT_STREAM, DROPOUT_STREAM = range(4)


class Structure:
    def __init__(
        self,
        layers: Iterable[Layer | Structure] | None,
        name: str,
        seed: int | None,
        device: str | None,
        dtype: DTypeLike | None,
        precision: str | None,
    ):
        layers = _unpacked(layers or ())
        built = next((item for item in layers if isinstance(item, Layer) and item.weights), None)
        if dtype is None:
            dtype = built.weights[0].dtype if built else FLOAT32
        self._dtype = np.dtype(dtype)
        if self._dtype not in (FLOAT32, FLOAT64):
            raise ValueError(f"dtype must be float32 or float64, not {self._dtype}")
        self._device = get_device(device) if device is not None else built._device if built else CPU
        self._precision = native_precision(precision, self._dtype)
        if seed is None:
            seed = int.from_bytes(os.urandom(4), "little")
        self._seed = whole_number(seed, "seed", 0)
        self.name = name
        self._layers: list[Layer] = []
        self._graph: Graph | None = None
        self._forget_passes()
        self._extend(layers)

    @property
    def layers(self) -> list[Layer]:
        """The layers, without an `Input`."""
        return list(self._layers)

    @property
    def _columns(self) -> tuple[str, ...] | None:
        """The names of the frame that the model learnt from. They go with its first layers."""
        for position, layer in enumerate(self._layers):
            if layer._frame and layer._frame[0] == position:
                return layer._frame[1]
            if layer._has_weights:
                break
        return None

    @_columns.setter
    def _columns(self, names: tuple[str, ...] | None) -> None:
        if names != self._columns and self._layers:
            position = next((i for i, layer in enumerate(self._layers) if layer._has_weights), 0)
            for layer in self._layers[:position]:
                layer._frame = None
            self._layers[position]._frame = (position, names) if names else None

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def dtype(self) -> str:
        return self._dtype.name

    @property
    def built(self) -> bool:
        return self._graph is not None

    @property
    def parameters(self) -> list[Array]:
        """The live weight arrays: each layer's in turn, frozen or not."""
        parameters = []
        for layer in self._layers:
            if weights := layer.weights:
                if layer._device is not self._device:
                    raise ValueError(
                        f"layer {layer.name!r} is on {layer._device.name}, but this model is on "
                        f"{self.device}: call to({layer._device.name!r}) on it too"
                    )
                parameters += weights
        return parameters

    weights = parameters

    @property
    def trainable_weights(self) -> list[Array]:
        return [weight for layer in self._layers for weight in layer.trainable_weights]

    trainable_variables = trainable_weights

    @property
    def non_trainable_weights(self) -> list[Array]:
        return [weight for layer in self._layers for weight in layer.non_trainable_weights]

    @property
    def trainable(self) -> bool:
        """Whether any layer is trainable. Setting it sets every layer's."""
        return not self._layers or any(layer.trainable for layer in self._layers)

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._layers:
            layer.trainable = value

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (None, *self._built_graph().input_shape)

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return (None, *self._built_graph().output_shape)

    @changes
    def add(self, layer: Layer | Structure) -> None:
        """Appends a layer, or the layers of another model."""
        self._extend(_unpacked([layer], is_first=not self._layers and self._graph is None))

    def _extend(self, added: Sequence[Layer]) -> None:
        layers, shape = list(self._layers), self._graph.input_shape if self._graph else None
        for layer in added:
            self._require_addable(layer, layers)
            if not layers and shape is None:
                shape = layer.input_shape
            elif isinstance(layer, Input):
                raise ValueError("Input must be the first layer")
            if not isinstance(layer, Input):
                layers.append(layer)
        if shape is not None:
            self._adopt(self._plan(layers, shape), layers)
        self._layers = layers

    def _require_addable(self, layer: Layer, layers: Sequence[Layer]) -> None:
        if not isinstance(layer, Layer):
            raise TypeError(f"a model is made of layers such as Dense(10), not {layer!r}")
        if layer.weights and (layer._device, layer.weights[0].dtype) != (self._device, self._dtype):
            raise ValueError(
                f"layer {layer.name!r} holds {layer.weights[0].dtype} weights on "
                f"{layer._device.name}, but the model is {self.dtype} on {self.device}"
            )
        if layer._has_weights and layer in layers:
            raise ValueError(f"layer {layer.name!r} is already in the model: make a new one")

    @changes
    def build(self, input_shape: Sequence[int | None]) -> None:
        """Creates the weights. As in Keras, `input_shape` starts with the batch axis."""
        sizes = [whole_number(size, "each size after the batch axis") for size in input_shape[1:]]
        if not sizes:
            raise ValueError(f"input_shape starts with the batch axis: (None, {input_shape[0]})")
        try:
            graph = self._graph_for(tuple(sizes))
        except ValueError:
            if self._graph is None:
                raise
            raise ValueError(
                f"the model is already built for {self.input_shape}, not {tuple(input_shape)}: "
                "input_shape starts with the batch axis"
            ) from None
        self._adopt(graph)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """The one layer that has this name, or the layer at this index of `layers`."""
        if (name is None) == (index is None):
            raise ValueError("pass either the name or the index of a layer")
        if index is not None:
            return self._layers[index]
        found = [layer for layer in self._layers if layer.name == name]
        if len(found) != 1:
            names = [layer.name for layer in self._layers]
            raise ValueError(f"{len(found)} layers are named {name!r}, among {names}")
        return found[0]

    @reads
    def get_weights(self) -> list[Array]:
        """NumPy copies of `parameters`."""
        self._require_weights()
        return [weight for layer in self._layers for weight in layer.get_weights()]

    @changes
    def set_weights(self, weights: Sequence[Array]) -> None:
        """Copies `weights`, a list like that of `get_weights`, into the model."""
        self._require_weights()
        assign_weights(self.parameters, weights)
        self._weights_were_set()

    def count_params(self) -> int:
        self._require_weights()
        return sum(layer.count_params() for layer in self._layers)

    def summary(self, print_fn: Callable[[str], object] = print) -> None:
        """Prints each layer's output shape and number of parameters."""
        if self._graph is None and self._layers and (shape := self._layers[0]._seen_shape):
            self.build((None, *shape))
        print_fn(summary(self.name, self._layers, self._built_graph().shapes[1:]))

    @changes
    def to(self: _Self, device: str) -> _Self:
        """Moves the weights, and any optimizer state, to "cpu", "cuda" or "cuda:N"."""
        target = get_device(device)
        # Everything is copied before anything is replaced, in case the device fills up.
        weights = [
            layer.weights if layer._device is target else [target.keep(w) for w in layer.weights]
            for layer in self._layers
        ]
        if target is not self._device:
            self._move_state(target, [weight for arrays in weights for weight in arrays])
            self._device = target
            self._forget_passes()
        for layer, arrays in zip(self._layers, weights, strict=True):
            layer.weights, layer._device = arrays, target
        if self._graph is not None:
            self._graph = self._plan(self._layers, self._graph.input_shape)
        return self

    def __getstate__(self) -> dict[str, Any]:
        shape = self._graph and self._graph.input_shape
        return {**self.__dict__, "_graph": shape}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._graph = state["_graph"] and self._plan(self._layers, state["_graph"])

    def _parts(self) -> list[object]:
        """What another thread may reach by another way than through this model."""
        return [*self._layers, *(weight for layer in self._layers for weight in layer.weights)]

    def _weights_were_set(self) -> None:
        """Drops whatever is known about their values."""

    def _forget_passes(self) -> None:
        """Drops whatever was computed from the present weights on the present device."""

    def _move_state(self, target: Device, parameters: list[Array]) -> None:
        """Moves whatever else follows the parameters, which are about to become `parameters`."""

    def _plan(self, layers: Sequence[Layer], shape: Shape) -> Graph:
        return Graph(layers, shape, self._device, self._dtype, self._precision)

    def _graph_for(self, shape: Shape) -> Graph:
        """The graph for examples of `shape`. The model is unchanged until it adopts it."""
        if self._graph is None:
            return self._plan(self._layers, shape)
        self._graph.require_input(shape)
        return self._graph

    def _adopt(self, graph: Graph, layers: Sequence[Layer] | None = None) -> None:
        if graph is not self._graph:
            layers = self._layers if layers is None else layers
            unbuilt = [layer for layer in layers if not layer.weights]
            holding(WRITE, (self, *unbuilt), self._build_layers, graph, layers)

    def _build_layers(self, graph: Graph, layers: Sequence[Layer]) -> None:
        weighted = [
            pair for pair in zip(layers, graph.shapes, strict=False) if pair[0]._has_weights
        ]
        for layer, _ in weighted:  # another model may have built it since it was added
            self._require_addable(layer, ())
        for position, (layer, shape) in enumerate(weighted):
            layer._build(shape, (WEIGHT_STREAM, position, self._seed), self._device, self._dtype)
        self._graph = graph
        self._forget_passes()

    def _unbuild(self, layers: Sequence[Layer]) -> None:
        self._graph = None
        self._forget_passes()
        for layer in layers:
            layer.weights = []

    def _built_graph(self) -> Graph:
        if self._graph is None:
            raise _not_built()
        return self._graph

    def _require_weights(self) -> None:
        if any(layer._has_weights and not layer.weights for layer in self._layers):
            raise _not_built()


def _unpacked(items: Iterable[Layer | Structure], is_first: bool = True) -> list[Layer]:
    """`items`, with each model among them replaced by its layers."""
    layers: list[Layer] = []
    for item in items:
        if not isinstance(item, Structure):
            layers.append(item)
            continue
        if item._graph is not None and is_first and not layers:
            layers.append(Input(item._graph.input_shape))
        layers += item._layers
    return layers


def _not_built() -> ValueError:
    return ValueError("the model is not built yet: start it with Input(shape), or give it data")
