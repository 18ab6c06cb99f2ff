"""Dense neural networks on hand-written CPU and CUDA kernels, with a Keras-like interface."""

import importlib
from typing import TYPE_CHECKING

from fastnn import _runtime, datasets, layers, losses, models, ops, optimizers, regularizers, utils
from fastnn._runtime import get_num_threads, set_num_threads
from fastnn.layers import (
    Activation,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    Input,
    LayerNormalization,
    Normalization,
    Rescaling,
    Reshape,
    Softmax,
)
from fastnn.losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CrossEntropy,
    Huber,
    MeanAbsoluteError,
    MeanSquaredError,
    Perceptron,
    Poisson,
    SparseCategoricalCrossentropy,
)
from fastnn.models import Sequential
from fastnn.optimizers import SGD, Adam, AdamW, RMSprop
from fastnn.regularizers import L1, L1L2, L2
from fastnn.utils import to_categorical

if TYPE_CHECKING:
    from fastnn import callbacks, data
    from fastnn import metrics as metrics
    from fastnn import plot as plot
    from fastnn import saving as saving
    from fastnn import sklearn as sklearn
    from fastnn import tables as tables
    from fastnn.callbacks import (
        Callback,
        EarlyStopping,
        LambdaCallback,
        LearningRateScheduler,
        ModelCheckpoint,
        ReduceLROnPlateau,
        StopAtThreshold,
        StopAtVanishingGradient,
        TensorBoard,
    )
    from fastnn.data import Dataset, TensorSpec
    from fastnn.saving import load

__version__ = "0.1.0"

# A star import leaves out the modules that need optional packages.
__all__ = [
    "L1",
    "L1L2",
    "L2",
    "SGD",
    "Activation",
    "Adam",
    "AdamW",
    "BinaryCrossentropy",
    "Callback",
    "CategoricalCrossentropy",
    "CrossEntropy",
    "Dataset",
    "Dense",
    "Dropout",
    "EarlyStopping",
    "Embedding",
    "Flatten",
    "Huber",
    "Input",
    "LambdaCallback",
    "LayerNormalization",
    "LearningRateScheduler",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "ModelCheckpoint",
    "Normalization",
    "Perceptron",
    "Poisson",
    "RMSprop",
    "ReduceLROnPlateau",
    "Rescaling",
    "Reshape",
    "Sequential",
    "Softmax",
    "SparseCategoricalCrossentropy",
    "StopAtThreshold",
    "StopAtVanishingGradient",
    "TensorBoard",
    "TensorSpec",
    "callbacks",
    "data",
    "datasets",
    "get_num_threads",
    "layers",
    "load",
    "losses",
    "models",
    "ops",
    "optimizers",
    "regularizers",
    "set_num_threads",
    "to_categorical",
    "utils",
]

# These modules, and their names in __all__, are imported on first use.
_LATER = ("callbacks", "data", "saving", "metrics", "plot", "sklearn", "tables")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _LATER:
            return importlib.import_module(f"fastnn.{name}")
        for module in map(__getattr__, _LATER if name in __all__ else ()):
            if name in module.__all__:
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module 'fastnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_runtime.configure()
