"""The settings of each update rule."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from fastnn._arrays import real_number
from fastnn.optimizers._base import Optimizer, Settings
from fastnn.optimizers.schedules import LearningRate

# A smaller epsilon is flushed to zero in float32, and a zero gradient then gives 0 / 0.
_SMALLEST_EPSILON = 1e-30


class _Setting:
    """An attribute that must stay a number from `low` up to but not including `high`."""

    def __init__(self, low: float, high: float = math.inf):
        self._limits = low, high

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, optimizer: Optimizer, value: float) -> None:
        vars(optimizer)[self._name] = real_number(value, self._name, *self._limits)

    if TYPE_CHECKING:  # without it, Python reads the number straight from the instance

        def __get__(self, optimizer: Optimizer, owner: type) -> float: ...


class SGD(Optimizer):
    """Gradient descent, with optional momentum: `v = momentum * v + g; w -= learning_rate * v`."""

    momentum = _Setting(0, 1)

    def __init__(
        self,
        learning_rate: LearningRate = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        *,
        global_clipnorm: float | None = None,
    ):
        super().__init__(learning_rate, global_clipnorm)
        self.momentum = momentum
        self.nesterov = bool(nesterov)

    def _settings(self) -> Settings:
        rule = "sgd" if self.momentum == 0 else "nesterov" if self.nesterov else "momentum"
        return rule, self.momentum, 0.0, 0.0, 0.0


class RMSprop(Optimizer):
    """`v = rho * v + (1 - rho) * g**2; w -= learning_rate * g / (sqrt(v) + epsilon)`."""

    rho = _Setting(0, 1)
    epsilon = _Setting(_SMALLEST_EPSILON)

    def __init__(
        self,
        learning_rate: LearningRate = 1e-3,
        rho: float = 0.9,
        *,
        epsilon: float = 1e-8,
        global_clipnorm: float | None = None,
    ):
        super().__init__(learning_rate, global_clipnorm)
        self.rho = rho
        self.epsilon = epsilon

    def _settings(self) -> Settings:
        return "rmsprop", 0.0, self.rho, self.epsilon, 0.0


class Adam(Optimizer):
    """Adam, by Kingma and Ba. `epsilon` is added after the bias correction."""

    beta_1 = _Setting(0, 1)
    beta_2 = _Setting(0, 1)
    epsilon = _Setting(_SMALLEST_EPSILON)

    def __init__(
        self,
        learning_rate: LearningRate = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        global_clipnorm: float | None = None,
    ):
        super().__init__(learning_rate, global_clipnorm)
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon

    def _settings(self) -> Settings:
        return "adam", self.beta_1, self.beta_2, self.epsilon, 0.0


class AdamW(Adam):
    """Adam, after multiplying each parameter by `1 - learning_rate * weight_decay`."""

    weight_decay = _Setting(0)

    def __init__(
        self,
        learning_rate: LearningRate = 1e-3,
        weight_decay: float = 0.004,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        global_clipnorm: float | None = None,
    ):
        super().__init__(learning_rate, beta_1, beta_2, epsilon, global_clipnorm=global_clipnorm)
        self.weight_decay = weight_decay

    def _settings(self) -> Settings:
        return "adamw", self.beta_1, self.beta_2, self.epsilon, self.weight_decay


_BY_NAME: dict[str, type[SGD | RMSprop | Adam]] = {
    "sgd": SGD,
    "adam": Adam,
    "adamw": AdamW,
    "rmsprop": RMSprop,
}


def get(optimizer: Optimizer | str) -> Optimizer:
    """`optimizer` itself, or a new optimizer of that name with its defaults."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str) or optimizer.lower() not in _BY_NAME:
        raise ValueError(f"unknown optimizer {optimizer!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[optimizer.lower()]()
