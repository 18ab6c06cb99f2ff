"""Dense neural networks on hand-written CPU and CUDA kernels, with a Keras-like interface."""

import importlib

from fastnn import _runtime, datasets, layers, losses, models, ops, optimizers, utils
from fastnn._runtime import get_num_threads, set_num_threads
from fastnn.layers import *
from fastnn.losses import *
from fastnn.models import Sequential
from fastnn.optimizers import *
from fastnn.utils import to_categorical

__version__ = "0.1.0"

_HOMES = {
    "L1": "regularizers",
    "L2": "regularizers",
    "L1L2": "regularizers",
    "Dataset": "data",
    "TensorSpec": "data",
    "load": "saving",
}


def __getattr__(name: str) -> object:
    if name in ("regularizers", "callbacks", "data", "plot", "metrics"):
        return importlib.import_module(f"fastnn.{name}")
    if (
        name
        in (
            "Callback",
            "LambdaCallback",
            "StopAtThreshold",
            "StopAtVanishingGradient",
            "LearningRateScheduler",
            "EarlyStopping",
            "ReduceLROnPlateau",
            "ModelCheckpoint",
            "TensorBoard",
        )
        or name in _HOMES
    ):
        return getattr(importlib.import_module(f"fastnn.{_HOMES.get(name, 'callbacks')}"), name)
    raise AttributeError(name)


_runtime.configure()
