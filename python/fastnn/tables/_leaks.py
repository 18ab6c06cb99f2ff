"""Finds columns that alone nearly determine the target, as one derived from it would."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._device import Array
from fastnn.tables._encoding import used, width
from fastnn.tables._targets import Target

_MOST_ROWS = 5000
_LEAST_PAIRS = 20
_UNEXPLAINED = 0.04


def find_leaks(features: Array, preprocessing: dict[str, Any], target: Target) -> list[str]:
    """Those whose neighbouring rows differ in the target far less than any two rows do."""
    rows = np.random.default_rng(0).permutation(len(features))[:_MOST_ROWS]
    y = target.values[rows]
    if target.classes is None:
        y = np.searchsorted(np.sort(y), y).astype(np.float64)  # ranks, which no outlier sways
        chance = 2 * y.var()
    else:
        chance = 1 - np.sum((np.bincount(y) / len(y)) ** 2)
    leaks, start = [], 0
    for rule in used(preprocessing):
        block = features[rows, start : (start := start + width(rule))]
        x = block @ np.arange(1, block.shape[1] + 1) if "categories" in rule else block[:, 0]
        order = np.argsort(x, kind="stable")
        steps = np.diff(y[order])
        if "categories" in rule:
            steps = steps[np.diff(x[order]) == 0]
        errors = steps**2 if target.classes is None else steps != 0
        if len(steps) >= _LEAST_PAIRS and errors.mean() < _UNEXPLAINED * chance:
            leaks.append(rule["name"])
    return leaks
