"""Small models, and rows that are dealt out to the ranks."""

from fractions import Fraction

import numpy as np
from mpi4py import MPI

import fastnn as nn
from fastnn._device import to_host

COMM = MPI.COMM_WORLD
RANK, SIZE = COMM.rank, COMM.size
IS_LAST = RANK == SIZE - 1
QUIET = {"verbose": 0, "comm": COMM}

ROWS = 50
_rng = np.random.default_rng(0)
X = _rng.normal(size=(ROWS, 5))
LABELS = X[:, :3].argmax(axis=1)
VALUES = np.tanh(X[:, :3] + X[:, 2:])
WEIGHTS = _rng.uniform(0, 2, ROWS)

UNEVEN = {2: (31, 19), 3: (9, 28, 13)}[SIZE]
LOPSIDED = {2: (2, 48), 3: (47, 1, 2)}[SIZE]
FIRST_EMPTY = {2: (0, 50), 3: (0, 21, 29)}[SIZE]
LAST_EMPTY = {2: (50, 0), 3: (50, 0, 0)}[SIZE]


def owners(sizes):
    """The rank of each row, such that the ranks' batches add up to consecutive rows."""
    merged = sorted(
        (Fraction(j, size), rank) for rank, size in enumerate(sizes) for j in range(size)
    )
    return np.array([rank for _, rank in merged])


def mine(sizes=UNEVEN):
    return np.flatnonzero(owners(sizes) == RANK)


def make(device, optimizer="adam", loss="cross_entropy", *, first=(), metrics=(), **options):
    layers = options.pop("layers", None) or [*first, nn.Dense(7, "tanh"), nn.Dense(3)]
    model = nn.Sequential(layers, **{"seed": 1, "dtype": "float64", "device": device, **options})
    model.compile(optimizer, loss, list(metrics))
    return model


def state(model):
    """Everything that training changes."""
    slots = [to_host(array).copy() for slot in model.optimizer._slots for array in slot]
    counts = model.optimizer.iterations, model.optimizer.learning_rate, model._epochs_trained
    return [*model.get_weights(), *slots, np.array([*counts, model._draws, model.seed])]


def bits(model):
    return [array.tobytes() for array in state(model)]


def assert_same_everywhere(*values):
    assert COMM.allgather(values) == [values] * SIZE


def assert_close(found, wanted, tolerance=1e-10):
    assert len(found) == len(wanted)
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, tolerance, tolerance, equal_nan=False)
