"""Writes a model's `predict` as an ONNX graph."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import fastnn
from fastnn import layers
from fastnn._arrays import FLOAT32, DType
from fastnn._device import Array
from fastnn._structure import Structure
from fastnn.layers import Shape
from fastnn.saving._atomic import FilePath, write_atomically
from fastnn.saving._format import LEAK

try:
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ImportError("export_onnx needs onnx, which the extra 'all' installs") from error

# Those of ONNX 1.8: the first in which Softmax works on one axis of an input of any rank.
_OPSET, _IR_VERSION = 13, 7
_MOST_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the nodes
_OPERATORS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "exponential": "Exp"}


def export(model: Structure, path: FilePath) -> None:
    shapes = model._built_graph().shapes
    graph, value = _Builder(np.dtype(model.dtype)), "input"
    for position, (layer, shape) in enumerate(zip(model.layers, shapes, strict=False)):
        graph.scope = f"{position}_{layer._default_name}"
        value = _translate(layer, graph, value, shape)
    graph.nodes.append(helper.make_node("Identity", [value], ["output"], "output"))

    first, last = (
        helper.make_tensor_value_info(name, _type(graph.dtype), ["batch", *shape])
        for name, shape in (("input", shapes[0]), ("output", shapes[-1]))
    )
    whole = helper.make_model(
        helper.make_graph(
            graph.nodes, str(model.name) or "model", [first], [last], graph.constants
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fastnn",
        producer_version=fastnn.__version__,
    )
    write_atomically(path, whole.SerializeToString())


class _Builder:
    """Collects nodes and constants. A value is known by its name."""

    def __init__(self, dtype: DType):
        self.dtype, self.scope = dtype, ""
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._bytes = 0

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node. An input is a value's name, an array, or a float in the model's dtype."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        name = f"{self.scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=_type(dtype))

    def reshape(self, x: str, shape: Shape) -> str:
        return self("Reshape", x, np.array([0, *shape], np.int64))  # 0 keeps the batch size

    def _constant(self, value: Array | float) -> str:
        array = np.array(value, self.dtype) if isinstance(value, float) else value
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise ValueError("the model's weights pass the 2 GiB that one ONNX file can hold")
        name = f"{self.scope}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _log1p(graph: _Builder, x: str) -> str:
    total = graph("Add", x, 1.0)
    lost = graph("Sub", x, graph("Sub", total, 1.0))
    return graph("Add", graph("Log", total), graph("Div", lost, total))


def _activate(graph: _Builder, x: str, activation: str) -> str:
    # ONNX Runtime has no float64 LeakyRelu, Elu, Softplus or Erf, and 1.15 fuses x * Sigmoid(x)
    # into an operator that has no float64 either.
    is_single = graph.dtype == FLOAT32
    match activation:
        case "linear":
            return x
        case "softmax":
            return graph("Softmax", x, axis=-1)
        case "step":
            steps = graph.cast(graph("GreaterOrEqual", x, 0.0), graph.dtype)
            return graph("Where", graph("Equal", x, x), steps, x)  # which keeps NaN
        case "silu" if is_single:
            return graph("Mul", x, graph("Sigmoid", x))
        case "silu":
            return graph("Div", x, graph("Add", graph("Exp", graph("Neg", x)), 1.0))
        case "leaky_relu" if is_single:
            return graph("LeakyRelu", x, alpha=LEAK)
        case "leaky_relu":
            return graph("Max", x, graph("Mul", x, LEAK))
        case "elu" | "softplus" if is_single:
            return graph(activation.title(), x)
        case "elu":
            return graph("Max", x, graph("Sub", graph("Exp", graph("Min", x, 0.0)), 1.0))
        case "softplus":
            small = graph("Exp", graph("Neg", graph("Abs", x)))
            return graph("Add", graph("Max", x, 0.0), _log1p(graph, small))
        case "gelu":
            scaled = graph("Div", x, math.sqrt(2))
            erf = graph("Erf", scaled if is_single else graph.cast(scaled, FLOAT32))
            erf = erf if is_single else graph.cast(erf, graph.dtype)
            return graph("Mul", graph("Mul", x, 0.5), graph("Add", erf, 1.0))
    return graph(_OPERATORS[activation], x)


@functools.singledispatch
def _translate(layer: object, graph: _Builder, x: str, shape: Shape) -> str:
    """Adds the nodes of a layer that gets `x`, with examples of `shape`. Returns its output."""
    raise TypeError(f"there is no ONNX form of the layer {type(layer).__name__}")


@_translate.register
def _dense(layer: layers.Dense, graph: _Builder, x: str, shape: Shape) -> str:
    kernel, *bias = layer.get_weights()
    product = graph("MatMul", x, kernel)
    return _activate(graph, graph("Add", product, *bias) if bias else product, layer.activation)


@_translate.register
def _activation(layer: layers.Activation, graph: _Builder, x: str, shape: Shape) -> str:
    return _activate(graph, x, layer.activation)


@_translate.register
def _dropout(layer: layers.Dropout, graph: _Builder, x: str, shape: Shape) -> str:
    return x


@_translate.register(layers.Flatten)
@_translate.register(layers.Reshape)
def _reshape(layer: layers.Layer, graph: _Builder, x: str, shape: Shape) -> str:
    return graph.reshape(x, layer._output_shape(shape))


@_translate.register
def _rescaling(layer: layers.Rescaling, graph: _Builder, x: str, shape: Shape) -> str:
    return graph("Add", graph("Mul", x, float(layer.scale)), float(layer.offset))


@_translate.register
def _normalization(layer: layers.Normalization, graph: _Builder, x: str, shape: Shape) -> str:
    center, scale, chosen = layer._table(shape, graph.dtype)
    if layer.transform:
        changed = (
            _log1p(graph, x) if layer.transform == "log1p" else graph(layer.transform.title(), x)
        )
        x = changed if chosen.all() else graph("Where", chosen != 0, changed, x)
    return graph("Mul", graph("Sub", x, center), scale)


@_translate.register
def _layer_norm(layer: layers.LayerNormalization, graph: _Builder, x: str, shape: Shape) -> str:
    gamma, beta = layer.get_weights()
    last = [len(shape)]
    centered = graph("Sub", x, graph("ReduceMean", x, axes=last))
    variance = graph("ReduceMean", graph("Mul", centered, centered), axes=last)
    deviation = graph("Sqrt", graph("Add", variance, float(layer.epsilon)))
    return graph("Add", graph("Mul", graph("Div", centered, deviation), gamma), beta)


@_translate.register
def _embedding(layer: layers.Embedding, graph: _Builder, x: str, shape: Shape) -> str:
    is_id, last = layer._is_id(shape[-1:]), len(shape)
    columns, size = np.flatnonzero(is_id), layer.output_dim
    ids = x if layer.columns is None else graph("Gather", x, columns, axis=last)
    # Cast would cut a fraction off, and Gather count a negative id from the end. Past the end of
    # the table, they are errors, as in predict.
    is_whole = graph("Equal", graph("Floor", graph("Abs", ids)), ids)
    rows = graph.cast(graph("Where", is_whole, ids, float(layer.input_dim)), np.int64)
    vectors = graph("Gather", layer.get_weights()[0], rows, axis=0)
    if layer.columns is None:
        return vectors

    vectors = graph.reshape(vectors, (*shape[:-1], len(columns) * size))
    starts = shape[-1] + (is_id.cumsum() - 1) * size
    order = [starts[i] + np.arange(size) if is_id[i] else [i] for i in range(shape[-1])]
    return graph("Gather", graph("Concat", x, vectors, axis=last), np.concatenate(order), axis=last)
