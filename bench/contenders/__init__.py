"""One adapter for each library. It has a method for each kind of work that the library can do.

    op(row)                                    a function that runs the kernel
    predict, evaluate(row, x, y)               a function from NumPy arrays to NumPy results
    fit, train_on_batch, own_loop(row, x, y)   a Trainer whose run is one shuffled epoch
    fit_many(row, x, y)                        a Trainer whose run trains every network afresh
    fit_recipe(recipe, x, y, weights, cleanup) a function that runs an epoch, and one that predicts
    adam_step(parameter, gradient, rate)       a function that updates `parameter` in place

Its `estimators` names a module with MLPClassifier and MLPRegressor. Other networks start from
`row.workload.weights()`.
"""

import importlib
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Adapter(NamedTuple):
    package: str  # also the name of the adapter's module
    class_name: str
    suites: str = ""  # those that it can enter, if not all


_EPOCHS = "training random threads startup shared import"
ADAPTERS = {
    "fastnn": Adapter("fastnn", "Fastnn"),
    "fastnn-plain": Adapter("fastnn", "FastnnPlain", "costs"),
    "jax": Adapter("jax", "Jax", f"{_EPOCHS} kernels many features survey"),
    "jax-vmap": Adapter("jax", "JaxVmap", "many"),
    "keras": Adapter("keras", "Keras", f"{_EPOCHS} survey"),
    "numpy": Adapter("numpy", "Numpy", "kernels import survey"),
    "onnxruntime": Adapter("onnxruntime", "OnnxRuntime", "predict import survey"),
    "sklearn": Adapter(
        "sklearn", "Sklearn", "training threads startup shared import sparse estimators survey"
    ),
    "torch": Adapter(
        "torch", "Torch", f"{_EPOCHS} kernels predict steps subnormals features survey"
    ),
    "torch-graph": Adapter("torch", "TorchGraph", "training"),
}


class Trainer(NamedTuple):
    run: Callable[[], object]
    weights: Callable[[], list[np.ndarray]]


class Contender:
    def __init__(self, name, device):
        self.name, self.package = name, ADAPTERS[name].package
        self.device, self.on_gpu = device, device != "cpu"
        self.threads = len(os.sched_getaffinity(0))

    def select(self, row):
        """Applies the process-wide settings that `row` needs."""

    def wait(self, result):
        """Returns when the work that gave `result` has finished."""

    def to_numpy(self, result):
        return np.asarray(result)

    def evaluate(self, row, x, y):
        predict, rows = self.predict(row, x, y), np.arange(len(y))

        def run():
            probabilities = predict()
            loss = -np.log(probabilities[rows, y]).mean()
            return loss, (probabilities.argmax(axis=1) == y).mean()

        return run


def load(name, device):
    package, adapter, _ = ADAPTERS[name]
    return getattr(importlib.import_module(f"{__name__}.{package}"), adapter)(name, device)
