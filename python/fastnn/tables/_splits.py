"""Seeded splits of the rows that keep the shares of the classes."""

from __future__ import annotations

import numpy as np

from fastnn._device import Array
from fastnn.tables._targets import Target


def folds(target: Target, count: int, seed: int) -> list[tuple[Array, Array]]:
    """The training rows and the held-out rows of each fold."""
    order = _dealing_order(target, seed)
    return [_parted(len(order), order[fold::count]) for fold in range(count)]


def hold_out(target: Target, share: float, seed: int) -> tuple[Array, Array]:
    """The training rows and the held-out rows. Every class keeps a row to train on."""
    order = _dealing_order(target, seed)
    is_held = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    if target.classes is not None:
        labels = target.values[order]
        is_kept = np.bincount(labels, ~is_held)[labels] > 0
        is_held &= is_kept | (np.diff(labels, prepend=-1) == 0)
    return _parted(len(order), order[is_held])


def _dealing_order(target: Target, seed: int) -> Array:
    order = np.random.default_rng(seed).permutation(len(target.values))
    if target.classes is None:
        return order
    return order[np.argsort(target.values[order], kind="stable")]


def _parted(rows: int, held: Array) -> tuple[Array, Array]:
    return np.delete(np.arange(rows), held), np.sort(held)
