"""Dense neural networks on hand-written CPU and CUDA kernels, with a Keras-like interface."""

from fastnn import _runtime, datasets, layers, losses, models, ops, optimizers, utils
from fastnn._runtime import get_num_threads, set_num_threads
from fastnn.layers import Activation, Dense, Flatten, Input, Rescaling, Softmax
from fastnn.losses import (
    CategoricalCrossentropy,
    CrossEntropy,
    MeanSquaredError,
    SparseCategoricalCrossentropy,
)
from fastnn.models import Sequential
from fastnn.optimizers import SGD, Adam
from fastnn.utils import to_categorical

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Activation",
    "Adam",
    "CategoricalCrossentropy",
    "CrossEntropy",
    "Dense",
    "Flatten",
    "Input",
    "MeanSquaredError",
    "Rescaling",
    "Sequential",
    "Softmax",
    "SparseCategoricalCrossentropy",
    "datasets",
    "get_num_threads",
    "layers",
    "losses",
    "models",
    "ops",
    "optimizers",
    "set_num_threads",
    "to_categorical",
    "utils",
]

_runtime.configure()
