"""`fastnn train` on a set of images."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import fastnn as nn
from fastnn import _cpu
from fastnn._device import get_device
from fastnn.cli._console import say
from fastnn.datasets.idx import Splits

DATA_SETS: dict[str, Callable[[], Splits]] = {
    "mnist": nn.datasets.mnist.load_data,
    "fashion-mnist": nn.datasets.fashion_mnist.load_data,
    "digits": nn.datasets.digits.load_data,
}
OPTIMIZERS = {"adam": nn.Adam, "sgd": nn.SGD}
EPOCHS = 5
DIGITS_EPOCHS = 40  # an epoch of the digits has a fortieth of MNIST's steps


def train(arguments: argparse.Namespace) -> None:
    get_device(arguments.device)  # fail before a download, not after it
    start = time.perf_counter()
    name, ((x_train, y_train), (x_test, y_test)) = _load(arguments.data)
    loading = time.perf_counter() - start

    classes = np.union1d(y_train, y_test)
    if len(classes) < 2:
        raise ValueError(f"{name}: every label is {classes[0]}, so there is nothing to learn")
    largest = max(float(x_train.max()), -float(x_train.min()))
    if not math.isfinite(largest):
        raise ValueError(f"{name}: the training images hold NaN or infinity")
    hidden = [128] if arguments.hidden is None else arguments.hidden
    model = nn.Sequential(
        [
            nn.Flatten(),
            nn.Rescaling(1 / (largest or 1)),
            *(nn.Dense(units, "relu") for units in hidden),
            nn.Dense(len(classes), "softmax"),
        ],
        seed=arguments.seed,
        device=arguments.device,
    )
    make_optimizer = OPTIMIZERS[arguments.optimizer or "adam"]
    optimizer = make_optimizer() if arguments.lr is None else make_optimizer(arguments.lr)
    model.compile(optimizer=optimizer, loss="cross_entropy", metrics=["accuracy"])

    widths = "-".join(map(str, [x_train[0].size, *hidden, len(classes)]))
    place = f"cpu ({_cpu.get_isa()})" if arguments.device == "cpu" else arguments.device
    print(f"training {widths} on {name} ({len(x_train):,} images), {place}", flush=True)
    start = time.perf_counter()
    model.fit(
        x_train,
        np.searchsorted(classes, y_train),
        epochs=arguments.epochs or (DIGITS_EPOCHS if name == "digits" else EPOCHS),
        batch_size=arguments.batch_size or 32,
    )
    training = time.perf_counter() - start
    _, accuracy = model.evaluate(x_test, np.searchsorted(classes, y_test), verbose=0)
    print(f"test accuracy: {accuracy:.4f}")
    print(f"time: {training:.2f} s training, {loading:.2f} s loading")


def _load(name: str | None) -> tuple[str, Splits]:
    """The data set's name and its data. Only the default falls back to another."""
    if name is None:
        try:
            return _load("mnist")
        except (ImportError, OSError) as error:
            say(f"MNIST is unavailable, so training on scikit-learn's digits: {error}")
            return _load("digits")
    if name in DATA_SETS:
        return name, DATA_SETS[name]()
    if not name or not Path(name).expanduser().is_dir():
        raise ValueError(
            f"{name!r} is neither a folder nor one of {', '.join(DATA_SETS)}. "
            "For a table, name the column to predict with --target"
        )
    return name, nn.datasets.idx.load_data(name)
