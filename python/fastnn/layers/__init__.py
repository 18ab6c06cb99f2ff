"""Layers. Each describes its work and holds its weights; a model runs them."""

from fastnn.layers._base import Layer
from fastnn.layers._base import Shape as Shape
from fastnn.layers._base import assign_weights as assign_weights
from fastnn.layers._dense import Dense
from fastnn.layers._elementwise import Activation, Dropout, Rescaling, Softmax
from fastnn.layers._embedding import Embedding
from fastnn.layers._layer_normalization import LayerNormalization
from fastnn.layers._normalization import Normalization
from fastnn.layers._shaping import Flatten, Input, Reshape

__all__ = [
    "Activation",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "Input",
    "Layer",
    "LayerNormalization",
    "Normalization",
    "Rescaling",
    "Reshape",
    "Softmax",
]
