"""The `fastnn` command."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

import fastnn as nn
from fastnn import _cpu
from fastnn._device import get_device
from fastnn.datasets.idx import Splits

_DATA_SETS: dict[str, Callable[[], Splits]] = {
    "mnist": nn.datasets.mnist.load_data,
    "fashion-mnist": nn.datasets.fashion_mnist.load_data,
    "digits": nn.datasets.digits.load_data,
}
_OPTIMIZERS = {"adam": nn.Adam, "sgd": nn.SGD}
_EPOCHS = 5
_DIGITS_EPOCHS = 40  # an epoch of the digits has a fortieth of MNIST's steps


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except BrokenPipeError:  # as in `fastnn train | head`; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ArithmeticError, ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        _say(f"error: {str(error) or type(error).__name__}")
        return 1
    return 0


def _say(message: str) -> None:
    print("fastnn:", *message.splitlines(), file=sys.stderr)


def _train(arguments: argparse.Namespace) -> None:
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
    model = nn.Sequential(
        [
            nn.Flatten(),
            nn.Rescaling(1 / (largest or 1)),
            *(nn.Dense(units, "relu") for units in arguments.hidden),
            nn.Dense(len(classes), "softmax"),
        ],
        seed=arguments.seed,
        device=arguments.device,
    )
    make_optimizer = _OPTIMIZERS[arguments.optimizer]
    optimizer = make_optimizer() if arguments.lr is None else make_optimizer(arguments.lr)
    model.compile(optimizer=optimizer, loss="cross_entropy", metrics=["accuracy"])

    widths = "-".join(map(str, [x_train[0].size, *arguments.hidden, len(classes)]))
    place = f"cpu ({_cpu.get_isa()})" if arguments.device == "cpu" else arguments.device
    print(f"training {widths} on {name} ({len(x_train):,} images), {place}", flush=True)
    start = time.perf_counter()
    model.fit(
        x_train,
        np.searchsorted(classes, y_train),
        epochs=arguments.epochs or (_DIGITS_EPOCHS if name == "digits" else _EPOCHS),
        batch_size=arguments.batch_size,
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
            _say(f"MNIST is unavailable, so training on scikit-learn's digits: {error}")
            return _load("digits")
    if name in _DATA_SETS:
        return name, _DATA_SETS[name]()
    if not name or not Path(name).expanduser().is_dir():
        raise ValueError(f"{name!r} is neither a folder nor one of {', '.join(_DATA_SETS)}")
    return name, nn.datasets.idx.load_data(name)


def _info(_arguments: argparse.Namespace) -> None:
    from fastnn._gpu import describe

    note = "" if _cpu.has_openmp else " (built without OpenMP, so single-threaded)"
    print(f"version: {nn.__version__}")
    print(f"instruction set: {_cpu.get_isa()} (supported: {', '.join(_cpu.supported_isas())})")
    print(f"threads: {nn.get_num_threads()}{note}")
    print(f"data folder: {nn.datasets.data_folder()}")
    print(f"gpu: {describe()}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _say(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastnn", description="Train dense neural networks.")
    parser.add_argument("--version", action="version", version=f"fastnn {nn.__version__}")
    commands = parser.add_subparsers(required=True, metavar="{train,info}")

    about = "train an image classifier and print its test accuracy"
    train = commands.add_parser("train", help=about, description=about)
    train.set_defaults(run=_train)
    option = train.add_argument
    option(
        "data",
        nargs="?",
        help=f"{', '.join(_DATA_SETS)}, or a folder of IDX files named as MNIST's are "
        "(default: mnist, or digits where MNIST cannot be had)",
    )
    option(
        "--hidden",
        type=_widths,
        default=[128],
        metavar="N[,N...]",
        help="widths of the relu layers, or 0 for none (default: 128)",
    )
    option(
        "--epochs",
        type=_count,
        metavar="N",
        help=f"passes over the data (default: {_EPOCHS}; {_DIGITS_EPOCHS} for digits)",
    )
    option("--batch-size", type=_count, default=32, metavar="N", help="rows a step (default: 32)")
    option(
        "--optimizer", type=str.lower, choices=_OPTIMIZERS, default="adam", help="(default: adam)"
    )
    option("--lr", type=_rate, help="learning rate (default: 0.001 for adam, 0.01 for sgd)")
    option("--seed", type=_seed, default=0, metavar="N", help="of weights and order (default: 0)")
    option("--device", default="cpu", help="cpu, cuda or cuda:N (default: cpu)")

    about = "show the version, instruction set, threads, data folder and GPU"
    commands.add_parser("info", help=about, description=about).set_defaults(run=_info)
    return parser


def _whole_number(text: str, least: int, most: int) -> int:
    if not (text.strip().isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


def _count(text: str) -> int:
    return _whole_number(text, 1, 2**31 - 1)


def _seed(text: str) -> int:
    return _whole_number(text, 0, 2**63 - 1)


def _widths(text: str) -> list[int]:
    return [] if text == "0" else [_count(width) for width in text.split(",")]


def _rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
