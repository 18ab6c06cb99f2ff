"""A stack of layers on a device: building it, its weights, and running it without a loss."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from fastnn import _cpu, _report
from fastnn._arrays import (
    FLOAT32,
    FLOAT64,
    clean,
    native_precision,
    numeric,
    owned,
    require_device,
    whole_number,
)
from fastnn._device import CPU, Array, Device, device_of, get_device
from fastnn._examples import Examples, read_features
from fastnn._graph import Graph
from fastnn.layers import Input, Layer, Shape, assign_weights

_Self = TypeVar("_Self", bound="Stack")
_Method = TypeVar("_Method", bound=Callable[..., Any])

# Each use of randomness draws from its own stream of the model's seed.
WEIGHT_STREAM, SHUFFLE_STREAM, SPLIT_STREAM = range(3)


def builds(method: _Method) -> _Method:
    """Marks a method that may build the model, so that bad first data leaves it unbuilt."""

    @functools.wraps(method)
    def call(self: Stack, *arguments: Any, **options: Any) -> Any:
        if self._graph is not None:
            return method(self, *arguments, **options)
        unbuilt = [layer for layer in self._layers if not layer.weights]
        try:
            return method(self, *arguments, **options)
        except ValueError:
            self._unbuild(unbuilt)
            raise

    return cast(_Method, call)


class Stack:
    def __init__(
        self,
        layers: Iterable[Layer] | None,
        name: str,
        seed: int | None,
        device: str | None,
        dtype: DTypeLike | None,
        precision: str | None,
    ):
        layers = list(layers or ())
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
        self._gradients: list[Array] = []
        self._tape: tuple[_cpu.Network, list[Array], Device, Shape] | None = None
        self._extend(layers)

    @property
    def layers(self) -> list[Layer]:
        """The layers, without an `Input`."""
        return list(self._layers)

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
        """The live weight arrays: each Dense layer's kernel, then its bias."""
        parameters = []
        for layer in self._layers:
            if layer.weights:
                if layer._device is not self._device:
                    raise ValueError(
                        f"layer {layer.name!r} is on {layer._device.name}, but this model is on "
                        f"{self.device}: call to({layer._device.name!r}) on it too"
                    )
                parameters += layer.weights
        return parameters

    weights = parameters

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (None, *self._built_graph().input_shape)

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        return (None, *self._built_graph().output_shape)

    @property
    def gradients(self) -> list[Array]:
        """One array for each of `parameters`, overwritten by `backward`."""
        if not self._gradients:
            self._gradients = [self._device.zeros(p.shape, p.dtype) for p in self.parameters]
        return list(self._gradients)

    def add(self, layer: Layer) -> None:
        """Appends a layer."""
        self._extend([layer])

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

    def build(self, input_shape: Sequence[int | None]) -> None:
        """Creates the weights. As in Keras, `input_shape` starts with the batch axis."""
        sizes = [whole_number(size, "each size after the batch axis") for size in input_shape[1:]]
        if not sizes:
            raise ValueError(f"input_shape starts with the batch axis: (None, {input_shape[0]})")
        self._adopt(self._graph_for(tuple(sizes)))

    def get_weights(self) -> list[Array]:
        """NumPy copies of `parameters`."""
        self._require_weights()
        return [weight for layer in self._layers for weight in layer.get_weights()]

    def set_weights(self, weights: Sequence[Array]) -> None:
        """Copies `weights`, a list like that of `get_weights`, into the model."""
        self._require_weights()
        assign_weights(self.parameters, weights)

    def count_params(self) -> int:
        self._require_weights()
        return sum(layer.count_params() for layer in self._layers)

    def summary(self, print_fn: Callable[[str], object] = print) -> None:
        """Prints each layer's output shape and number of parameters."""
        print_fn(_report.summary(self.name, self._layers, self._built_graph().shapes[1:]))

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
            self._device, self._gradients, self._tape = target, [], None
        for layer, arrays in zip(self._layers, weights, strict=True):
            layer.weights, layer._device = arrays, target
        if self._graph is not None:
            self._graph = self._plan(self._layers, self._graph.input_shape)
        return self

    def predict(self, x: Array, batch_size: int | None = None, verbose: int | str = 0) -> Array:
        """The outputs for the rows of `x`, on the device that holds `x`.

        `batch_size` and `verbose` are accepted as in Keras, and change nothing.
        """
        graph = self._graph
        if graph is not None and graph.is_flat_on_cpu:
            result = _cpu.try_predict(graph.whole, self.parameters, x)
            if result is not None:
                return result
        return self._predict_any(x)

    @builds
    def _predict_any(self, x: Array) -> Array:
        examples, graph = self._read(x)
        device, home = self._device, examples.home
        result = home.empty((len(examples), graph.outputs), self._dtype)
        done = 0
        with device:
            for chunk, _ in examples.chunks(device, row_bytes=graph.outputs * result.itemsize):
                part = result[done : done + len(chunk)]
                out = part if home is device else device.empty(part.shape, part.dtype)
                self._infer(graph.whole.predict, examples, chunk, out)
                if out is not part:
                    part[...] = device.download(out)
                done += len(chunk)
        return result.reshape(done, *graph.output_shape)

    def __call__(self, x: Array, training: bool = False) -> Array:
        return self.predict(x)

    @builds
    def forward(self, x: Array, training: bool = False, logits: bool = False) -> Array:
        """Equals `predict`, and keeps what `backward` needs.

        With `logits`, it stops before a final softmax or sigmoid.
        """
        self._tape = None
        examples, graph = self._read(x)
        device, rows = self._device, len(examples)
        network = graph.logits if logits else graph.whole
        with device:
            values = [device.empty((rows, width), self._dtype) for width in network.widths()]
            self._infer(network.forward, examples, examples.copy_to(device), values, 0)
            self._tape = network, values, examples.home, (rows, *graph.output_shape)
            return examples.home.take(values[-1].copy()).reshape(rows, *graph.output_shape)

    def backward(self, grad: Array) -> Array:
        """Overwrites `gradients`, and returns the gradient at the last `forward`'s input.

        `grad` is the gradient at what that call returned.
        """
        if self._tape is None or self._graph is None:
            raise RuntimeError("backward needs a call to forward first")
        network, values, home, shape = self._tape
        device, source = self._device, device_of(grad)
        if source is not CPU:
            require_device(device, grad, "grad")
        with device:
            grad = numeric(source, grad, "grad")
            if grad.shape != shape:
                raise ValueError(f"grad has shape {grad.shape}, but forward returned {shape}")
            result = device.empty(values[0].shape, self._dtype)
            if shape[0]:
                grad = device.take(clean(grad, self._dtype)).reshape(values[-1].shape)
                network.backward(
                    device.place(), self.parameters, values, grad, self.gradients, result, 0
                )
            else:
                for gradient in self.gradients:
                    gradient[...] = 0
            return home.take(result).reshape(shape[0], *self._graph.input_shape)

    def __getstate__(self) -> dict[str, Any]:
        shape = self._graph and self._graph.input_shape
        return {**self.__dict__, "_graph": shape, "_tape": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _gradients=owned(state["_gradients"]))
        self._graph = state["_graph"] and self._plan(self._layers, state["_graph"])

    def _move_state(self, target: Device, parameters: list[Array]) -> None:
        """Moves whatever else follows the parameters, which are about to become `parameters`."""

    def _infer(
        self, entry: Callable[..., Any], examples: Examples, chunk: Examples, *rest: Any
    ) -> None:
        if len(chunk):
            status = entry(self._device.place(), self.parameters, chunk.native_features(), *rest)[0]
            if status == "bad_features":
                raise examples.bad_features(self._dtype)

    def _read(self, x: Array) -> tuple[Examples, Graph]:
        examples = read_features(x, self._device, self._dtype)
        graph = self._graph_for(examples.shape)
        self._adopt(graph)
        return examples, graph

    def _plan(self, layers: Sequence[Layer], shape: Shape) -> Graph:
        return Graph(layers, shape, self._device, self._dtype, self._precision)

    def _graph_for(self, shape: Shape) -> Graph:
        """The graph for examples of `shape`. The model is unchanged until it adopts it."""
        if self._graph is None:
            return self._plan(self._layers, shape)
        self._graph.require_input(shape)
        return self._graph

    def _adopt(self, graph: Graph, layers: Sequence[Layer] | None = None) -> None:
        if graph is self._graph:
            return
        layers = self._layers if layers is None else layers
        weighted = [
            pair for pair in zip(layers, graph.shapes, strict=False) if pair[0]._has_weights
        ]
        for position, (layer, shape) in enumerate(weighted):
            layer._build(shape, (WEIGHT_STREAM, position, self._seed), self._device, self._dtype)
        self._graph, self._gradients, self._tape = graph, [], None

    def _unbuild(self, layers: Sequence[Layer]) -> None:
        self._graph, self._gradients = None, []
        for layer in layers:
            layer.weights = []

    def _built_graph(self) -> Graph:
        if self._graph is None:
            raise _not_built()
        return self._graph

    def _require_weights(self) -> None:
        if any(layer._has_weights and not layer.weights for layer in self._layers):
            raise _not_built()


def _not_built() -> ValueError:
    return ValueError("the model is not built yet: start it with Input(shape), or give it data")
