"""Penalties on the size of weights, for `kernel_regularizer` and `embeddings_regularizer`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._arrays import FLOAT64, real_number
from fastnn._device import Array, to_host

__all__ = ["L1", "L1L2", "L2", "Regularizer", "get", "l1", "l1_l2", "l2"]


class Regularizer:
    """Adds `l1 * sum(abs(w)) + l2 * sum(w ** 2)` to the loss. Its factors never change."""

    _arguments: tuple[str, ...] = ("l1", "l2")

    def __init__(self, l1: float = 0.0, l2: float = 0.0):
        self._factors = real_number(l1, "l1", 0), real_number(l2, "l2", 0)

    @property
    def l1(self) -> float:
        return self._factors[0]

    @property
    def l2(self) -> float:
        return self._factors[1]

    def __call__(self, weights: Array) -> float:
        """The penalty on `weights`."""
        values = to_host(weights).astype(FLOAT64)
        return float(self.l1 * np.abs(values).sum() + self.l2 * np.square(values).sum())

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._arguments}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.get_config().items())
        return f"{type(self).__name__}({arguments})"


class L1(Regularizer):
    """`l1 * sum(abs(w))`, the lasso."""

    _arguments = ("l1",)

    def __init__(self, l1: float = 0.01):
        super().__init__(l1=l1)


class L2(Regularizer):
    """`l2 * sum(w ** 2)`, the ridge."""

    _arguments = ("l2",)

    def __init__(self, l2: float = 0.01):
        super().__init__(l2=l2)


class L1L2(Regularizer):
    """Both penalties: the elastic net."""


l1, l2 = L1, L2


def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    return L1L2(l1, l2)


def get(regularizer: Regularizer | str | None) -> Regularizer | None:
    """`regularizer` itself, or the one of that name with factors of 0.01."""
    if regularizer is None or isinstance(regularizer, Regularizer):
        return regularizer
    by_name = {"l1": L1(), "l2": L2(), "l1_l2": l1_l2(), "l1l2": l1_l2()}
    if not isinstance(regularizer, str) or regularizer.lower() not in by_name:
        raise ValueError(
            f"unknown regularizer {regularizer!r}; choose from l1, l2, l1_l2, "
            "or pass one such as L2(0.001)"
        )
    return by_name[regularizer.lower()]
