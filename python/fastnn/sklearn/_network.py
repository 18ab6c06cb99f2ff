"""The `Sequential` behind an estimator, and its starting weights."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastnn._arrays import DType
from fastnn._device import Array
from fastnn.layers import Dense, Dropout, Input, Layer
from fastnn.models import Sequential

_OUTPUTS = {"identity": "linear", "logistic": "sigmoid", "softmax": "softmax", "exp": "exponential"}


class Design(NamedTuple):
    """All that shapes a network, but for the sizes of its weights."""

    activation: str
    out_activation: str
    """By scikit-learn's name."""
    dropout: float


def starting_weights(
    widths: Sequence[int], activation: str, random: np.random.RandomState
) -> list[Array]:
    """Each layer's kernel and bias: the numbers that scikit-learn draws from the same state."""
    weights = []
    for inputs, units in itertools.pairwise(widths):
        limit = math.sqrt((2 if activation == "sigmoid" else 6) / (inputs + units))
        weights += [random.uniform(-limit, limit, shape) for shape in ((inputs, units), units)]
    return weights


def build(design: Design, weights: Sequence[Array], dtype: DType, seed: int) -> Sequential:
    """A model on the CPU with copies of `weights`."""
    shapes = [np.shape(kernel) for kernel in weights[::2]]
    if {len(shape) for shape in shapes} != {2}:
        raise ValueError(f"coefs_ needs a matrix for each layer, but has the shapes {shapes}")
    layers: list[Layer] = [Input(shapes[0][:1])]
    for _, units in shapes[:-1]:
        layers.append(Dense(units, design.activation, kernel_initializer="zeros"))
        if design.dropout:
            layers.append(Dropout(design.dropout))
    layers.append(Dense(shapes[-1][1], _OUTPUTS[design.out_activation], kernel_initializer="zeros"))
    model = Sequential(layers, seed=seed, dtype=dtype)
    model.set_weights(weights)
    return model


def rebuild(model: Sequential, design: Design, weights: Sequence[Array]) -> Sequential:
    """A new model, whose shuffling and dropout go on from those of `model`."""
    new = build(design, weights, model._dtype, model.seed)
    new._epochs_trained, new._draws = model._epochs_trained, model._draws
    return new


def twin_on(device: str, model: Sequential) -> Sequential:
    """A model that predicts as `model` does, which stays where it is."""
    layers = [Input(model._built_graph().input_shape), *map(copy.copy, model.layers)]
    return Sequential(layers, seed=model.seed).to(device)
