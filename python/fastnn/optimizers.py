"""Optimizers, with the update rules of `torch.optim`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from fastnn import _cpu
from fastnn._arrays import (
    FLOAT32,
    FLOAT64,
    clean,
    numeric,
    owned,
    real_number,
    require_device,
    writable,
)
from fastnn._device import CPU, Array, Device, device_of

__all__ = ["SGD", "Adam", "Optimizer", "get"]


class Optimizer:
    """The base of all optimizers. One belongs to the parameters that it first updates."""

    def __init__(self, learning_rate: float):
        self.learning_rate = learning_rate
        self.iterations = 0
        """The number of steps taken."""
        self._parameters: list[Array] = []
        self._slots: list[list[Array]] = []

    @property
    def learning_rate(self) -> float:
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._learning_rate = real_number(value, "learning_rate", 0)

    lr = learning_rate

    def step(self, parameters: Sequence[Array], gradients: Sequence[Array]) -> None:
        """Updates each array of `parameters` in place, from its entry of `gradients`."""
        if not isinstance(parameters, Sequence) or not isinstance(gradients, Sequence):
            raise TypeError("parameters and gradients must be lists of arrays")
        if len(parameters) != len(gradients) or not parameters:
            raise ValueError(f"got {len(parameters)} parameters and {len(gradients)} gradients")
        device = device_of(parameters[0])
        with device:
            pairs = [_checked_pair(device, p, gradients[i], i) for i, p in enumerate(parameters)]
            parameters, gradients = zip(*pairs, strict=True)
            slots = self._slots_for(parameters, device)
            step, place = self._next_step(), device.place()
            for parameter, gradient, *state in zip(parameters, gradients, *slots, strict=True):
                dense = clean(parameter, gradient.dtype)
                device.native.update(place, step, dense, gradient, 1, state)
                if dense is not parameter:
                    parameter[...] = dense
        self.iterations += 1

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _slots=[owned(slot) for slot in state["_slots"]])

    def _settings(self) -> tuple[str, float, float, float]:
        """The native rule's name, beta1, beta2 and epsilon."""
        raise NotImplementedError

    def _next_step(self) -> tuple[str, float, float, float, float, float, int]:
        rule, beta1, beta2, epsilon = self._settings()
        return rule, self._learning_rate, beta1, beta2, epsilon, 0, self.iterations

    def _owns(self, parameters: Sequence[Array]) -> bool:
        return len(parameters) == len(self._parameters) and (
            all(map(operator.is_, parameters, self._parameters))
            or list(map(_memory, parameters)) == list(map(_memory, self._parameters))
        )

    def _slots_for(self, parameters: Sequence[Array], device: Device) -> list[list[Array]]:
        """The state that the rule keeps: lists that run parallel to `parameters`."""
        if not self._parameters:
            self._parameters = list(parameters)
        elif not self._owns(parameters):
            raise ValueError(
                "this optimizer belongs to other parameters: make a new one for each model, "
                "and compile again after adding a layer"
            )
        count = _cpu.slot_count(self._settings()[0])
        while len(self._slots) < count:
            self._slots.append([device.zeros(p.shape, p.dtype.char) for p in parameters])
        return self._slots[:count]

    def _follow(self, parameters: list[Array], device: Device) -> None:
        """Moves the state to `device`, where the parameters' copies are `parameters`."""
        self._slots = [[device.keep(array) for array in slot] for slot in self._slots]
        self._parameters = parameters


class SGD(Optimizer):
    """Gradient descent, with optional momentum: `v = momentum * v + g; w -= learning_rate * v`."""

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.0, nesterov: bool = False):
        super().__init__(learning_rate)
        self.momentum = real_number(momentum, "momentum", 0, 1)
        self.nesterov = bool(nesterov)

    def _settings(self) -> tuple[str, float, float, float]:
        rule = "sgd" if self.momentum == 0 else "nesterov" if self.nesterov else "momentum"
        return rule, self.momentum, 0.0, 0.0


class Adam(Optimizer):
    """Adam, by Kingma and Ba. `epsilon` is added after the bias correction."""

    def __init__(
        self,
        learning_rate: float = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
    ):
        super().__init__(learning_rate)
        self.beta_1 = real_number(beta_1, "beta_1", 0, 1)
        self.beta_2 = real_number(beta_2, "beta_2", 0, 1)
        # A smaller epsilon is flushed to zero in float32, and a zero gradient then gives 0 / 0.
        self.epsilon = real_number(epsilon, "epsilon", 1e-30)

    def _settings(self) -> tuple[str, float, float, float]:
        return "adam", self.beta_1, self.beta_2, self.epsilon


_BY_NAME: dict[str, type[SGD | Adam]] = {"sgd": SGD, "adam": Adam}


def get(optimizer: Optimizer | str) -> Optimizer:
    """`optimizer` itself, or a new optimizer of that name with its defaults."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str) or optimizer.lower() not in _BY_NAME:
        raise ValueError(f"unknown optimizer {optimizer!r}; choose from {', '.join(_BY_NAME)}")
    return _BY_NAME[optimizer.lower()]()


def _checked_pair(device: Device, parameter: Array, gradient: Array, i: int) -> tuple[Array, Array]:
    if device is CPU and _cpu.is_plain_update(parameter, gradient):
        return parameter, gradient
    parameter = writable(device, parameter, f"parameters[{i}]")
    dtype = parameter.dtype if parameter.dtype.isnative else parameter.dtype.newbyteorder()
    if dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"parameters[{i}] must be float32 or float64, not {parameter.dtype}")
    name = f"gradients[{i}]"
    require_device(device, gradient, name)
    gradient = numeric(device, gradient, name)
    if gradient.shape != parameter.shape:
        raise ValueError(f"{name} has shape {gradient.shape}, its parameter {parameter.shape}")
    if device.xp.may_share_memory(gradient, parameter):
        gradient = gradient.copy()
    return parameter, clean(gradient, dtype)


def _memory(array: Array) -> tuple[object, ...]:
    """Equal for two views of the same elements."""
    interface = getattr(array, "__cuda_array_interface__", None) or array.__array_interface__
    return interface["data"][0], array.shape, array.strides, array.dtype
