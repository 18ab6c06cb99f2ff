"""The parameters that both estimators take, with their defaults and their checks."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastnn import _cpu
from fastnn._arrays import real_number, whole_number
from fastnn._config import positive_number

ACTIVATIONS = {"identity": "linear", "logistic": "sigmoid", "swish": "silu"} | {
    name: name for name in _cpu.activations if name != "step"
}
"""Our name for each that a hidden layer may have."""


class _Positional(BaseEstimator):  # type: ignore[misc]
    """Each estimator lists these as fields, in the order that scikit-learn gives them."""

    hidden_layer_sizes: Iterable[int] | int
    activation: str
    loss: Any


@dataclass(repr=False, eq=False, kw_only=True)
class Parameters(_Positional):
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 1e-3
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    device: str = "cpu"

    def _check_parameters(self) -> None:
        require_one_of(self.activation, "activation", ACTIVATIONS)
        require_one_of(self.solver, "solver", ("adam", "sgd", "lbfgs"))
        require_one_of(self.learning_rate, "learning_rate", ("constant", "invscaling", "adaptive"))
        for name in ("alpha", "power_t", "tol"):
            real_number(getattr(self, name), name, 0)
        for name in ("validation_fraction", "beta_1", "beta_2", "dropout"):
            real_number(getattr(self, name), name, 0, 1)
        for name in ("learning_rate_init", "epsilon"):
            positive_number(getattr(self, name), name)
        for name in ("max_iter", "max_fun"):
            whole_number(getattr(self, name), name)
        for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
            if not isinstance(getattr(self, name), (bool, np.bool_)):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.batch_size != "auto":
            whole_number(self.batch_size, "a batch_size other than 'auto'")
        if self.n_iter_no_change != math.inf:
            whole_number(self.n_iter_no_change, "n_iter_no_change")
        if self.momentum != 1:
            real_number(self.momentum, "momentum", 0, 1)
        if self.dropout and self.solver == "lbfgs":
            raise ValueError(
                "solver='lbfgs' needs the same loss each time it asks, which dropout prevents: "
                "use 'adam' or 'sgd'"
            )

    def _hidden_sizes(self) -> list[int]:
        given = self.hidden_layer_sizes
        sizes = given if isinstance(given, Iterable) else [given]
        return [whole_number(size, "each of hidden_layer_sizes") for size in sizes]


def require_one_of(value: object, name: str, choices: Collection[str], more: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}{more}")
