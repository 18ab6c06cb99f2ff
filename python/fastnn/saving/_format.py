"""Every name that appears in a model file, and what it stands for.

Files outlive the code. A string in the tables below never changes its meaning, and none is removed.
A class that renames an argument keeps the field, through `Kind.arguments`.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fastnn import layers, losses, optimizers, regularizers
from fastnn._device import Array
from fastnn.layers import Layer, Shape
from fastnn.optimizers import schedules

VERSION = 2
METADATA_KEY = "fastnn"
TENSOR_TYPES = {"float32": "F32", "float64": "F64"}

LEAK = 0.2
"""The slope below zero that "leaky_relu" stands for."""

OWN = "own"
"""The kind of a loss or a schedule that is the user's code. Its only field is "name"."""


@dataclass(frozen=True)
class Kind:
    type: type[Any]
    fields: str = ""
    """The description's fields, with spaces between them."""
    arguments: Mapping[str, str] = field(default_factory=dict)
    """The constructor's argument for a field or a statistic, where it has another name."""
    weights: Callable[[Any, Shape], dict[str, Shape]] = lambda layer, shape: {}
    """The names and shapes of a layer's weights, in order, for an input shape."""
    statistics: tuple[str, ...] = ()
    """A layer's arguments that are stored as float64 tensors, unless they are None."""
    slots: tuple[str, ...] = ()
    """The names of the arrays that an optimizer may keep for each weight, in order."""

    def argument(self, name: str) -> str:
        return self.arguments.get(name, name)


def _dense_weights(layer: layers.Dense, shape: Shape) -> dict[str, Shape]:
    kernel: dict[str, Shape] = {"kernel": (shape[-1], layer.units)}
    return {**kernel, "bias": (layer.units,)} if layer.use_bias else kernel


def _layer(type: type[Layer], fields: str = "", **options: Any) -> Kind:
    return Kind(type, f"name trainable {fields}", **options)


def _optimizer(type: type[optimizers.Optimizer], fields: str, *slots: str) -> Kind:
    return Kind(type, f"learning_rate global_clipnorm {fields}", slots=slots)


_PERIODIC = "initial_learning_rate decay_steps decay_rate staircase"
_MOMENTS = "first_moment", "second_moment"

KINDS: dict[str, dict[str, Kind]] = {
    "layer": {
        "activation": _layer(layers.Activation, "activation"),
        "dense": _layer(
            layers.Dense,
            "units activation use_bias initializer regularizer",
            arguments={"initializer": "kernel_initializer", "regularizer": "kernel_regularizer"},
            weights=_dense_weights,
        ),
        "dropout": _layer(layers.Dropout, "rate"),
        "embedding": _layer(
            layers.Embedding,
            "input_dim output_dim columns initializer regularizer",
            arguments={
                "initializer": "embeddings_initializer",
                "regularizer": "embeddings_regularizer",
            },
            weights=lambda layer, shape: {"embeddings": (layer.input_dim, layer.output_dim)},
        ),
        "flatten": _layer(layers.Flatten),
        "layer_normalization": _layer(
            layers.LayerNormalization,
            "axis epsilon",
            weights=lambda layer, shape: {"gamma": shape[-1:], "beta": shape[-1:]},
        ),
        "normalization": _layer(
            layers.Normalization,
            "axis invert method transform columns",
            statistics=("mean", "variance", "minimum", "maximum"),
        ),
        "rescaling": _layer(layers.Rescaling, "scale offset"),
        "reshape": _layer(layers.Reshape, "target_shape"),
        "softmax": _layer(layers.Softmax),
    },
    "regularizer": {
        "l1": Kind(regularizers.L1, "l1"),
        "l2": Kind(regularizers.L2, "l2"),
        "l1_l2": Kind(regularizers.L1L2, "l1 l2"),
    },
    "loss": {
        "binary_crossentropy": Kind(losses.BinaryCrossentropy, "from_logits"),
        "cross_entropy": Kind(losses.CrossEntropy, "from_logits"),
        "huber": Kind(losses.Huber, "delta"),
        "mae": Kind(losses.MeanAbsoluteError),
        "mse": Kind(losses.MeanSquaredError),
        "perceptron": Kind(losses.Perceptron),
        "poisson": Kind(losses.Poisson),
    },
    "optimizer": {
        "adam": _optimizer(optimizers.Adam, "beta_1 beta_2 epsilon", *_MOMENTS),
        "adamw": _optimizer(optimizers.AdamW, "beta_1 beta_2 epsilon weight_decay", *_MOMENTS),
        "rmsprop": _optimizer(optimizers.RMSprop, "rho epsilon", "second_moment"),
        "sgd": _optimizer(optimizers.SGD, "momentum nesterov", "velocity"),
    },
    "schedule": {
        "cosine": Kind(
            schedules.CosineDecay,
            "initial_learning_rate decay_steps alpha warmup_target warmup_steps",
        ),
        "exponential": Kind(schedules.ExponentialDecay, _PERIODIC),
        "inverse_time": Kind(schedules.InverseTimeDecay, _PERIODIC),
        "piecewise_constant": Kind(schedules.PiecewiseConstantDecay, "boundaries values"),
        "polynomial": Kind(
            schedules.PolynomialDecay, "initial_learning_rate decay_steps end_learning_rate power"
        ),
        "warmup": Kind(schedules.Warmup, "learning_rate warmup_steps"),
    },
}

NESTED = {"regularizer": "regularizer", "learning_rate": "schedule"}
"""The fields that may hold another description, and its family."""

FLAGS = {"trainable", "use_bias", "invert", "from_logits", "nesterov", "staircase"}
"""The fields that are true or false. The constructors check all others."""


def layer_tensor(position: int, name: str) -> str:
    return f"layers.{position}.{name}"


def slot_tensor(slot: str, weight: str) -> str:
    return f"optimizer.{slot}.{weight}"


def tensor_checksum(array: Array) -> int:
    """Of a NumPy array in C order."""
    return zlib.crc32(array)


def text_checksum(text: str) -> int:
    """Of a description's text up to its last field, which holds the result."""
    return zlib.crc32(text.rpartition('"checksum"')[0].encode())


def sealed(text: str) -> str:
    """A description's text, with the right value in that field."""
    return f"{text.rpartition(':')[0]}: {text_checksum(text)}}}"


class Missing:
    """Stands for the user's loss or schedule in a model that was loaded without it."""

    def __init__(self, family: str, name: str):
        self.family, self.__name__ = family, name

    def __call__(self, *arguments: object) -> Any:
        raise RuntimeError(
            f"this model was saved with your own {self.family} {self.__name__!r}, and a file holds "
            f"no code: give it again, as nn.load(path, {self.family}=...)"
        )
