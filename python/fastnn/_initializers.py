"""Starting weights, by Keras's names and formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Initializer: TypeAlias = "Callable[[np.random.Generator, int, int], NDArray[np.float64]]"
"""Draws a kernel of shape (inputs, outputs)."""

# The standard deviation of a unit normal that is cut off at two deviations.
_TRUNCATED_DEVIATION = math.sqrt(
    1 - 4 * math.exp(-2) / math.sqrt(2 * math.pi) / math.erf(math.sqrt(2))
)


def _uniform(
    rng: np.random.Generator, shape: tuple[int, int], variance: float
) -> NDArray[np.float64]:
    limit = math.sqrt(3 * variance)
    return rng.uniform(-limit, limit, shape)


def _truncated_normal(
    rng: np.random.Generator, shape: tuple[int, int], variance: float
) -> NDArray[np.float64]:
    values = rng.standard_normal(shape)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(np.count_nonzero(outside))
    return values * (math.sqrt(variance) / _TRUNCATED_DEVIATION)


_BY_NAME: dict[str, Initializer] = {
    "glorot_uniform": lambda rng, n, m: _uniform(rng, (n, m), 2 / (n + m)),
    "glorot_normal": lambda rng, n, m: _truncated_normal(rng, (n, m), 2 / (n + m)),
    "he_uniform": lambda rng, n, m: _uniform(rng, (n, m), 2 / n),
    "he_normal": lambda rng, n, m: _truncated_normal(rng, (n, m), 2 / n),
    "uniform": lambda rng, n, m: rng.uniform(-0.05, 0.05, (n, m)),
    "normal": lambda rng, n, m: rng.normal(0, 0.05, (n, m)),
    "ones": lambda rng, n, m: np.ones((n, m)),
    "zeros": lambda rng, n, m: np.zeros((n, m)),
}
_BY_NAME |= {f"random_{name}": _BY_NAME[name] for name in ("uniform", "normal")}


def get(name: str) -> Initializer:
    if name not in _BY_NAME:
        raise ValueError(f"unknown initializer {name!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[name]
