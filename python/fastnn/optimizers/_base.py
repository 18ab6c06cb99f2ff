"""What all optimizers share: the learning rate, clipping, their state, and `step`."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from fastnn import _cpu, ops
from fastnn._arrays import (
    FLOAT32,
    FLOAT64,
    clean,
    numeric,
    owned,
    require_device,
    writable,
)
from fastnn._claims import CHANGE, holding
from fastnn._config import Configured, positive_number
from fastnn._device import CPU, Array, Device, device_of
from fastnn._undoing import are_finite, are_ordinary
from fastnn.optimizers.schedules import LearningRate, Schedule, checked_rate, rates

Settings: TypeAlias = tuple[str, float, float, float, float]
"""The native rule's name, beta1, beta2, epsilon and weight decay."""

Step: TypeAlias = tuple[str, float, float, float, float, float, int]
"""The rule's name, the rate, beta1, beta2, epsilon, weight decay, and the steps taken before."""

_gradients_of_models: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class Optimizer(Configured):
    """The base of all optimizers. One belongs to the parameters that it first updates.

    Args:
        learning_rate: A number, or a schedule: any function of the number of steps taken.
        global_clipnorm: Scales a step's gradients down to this norm, taken over all of them.
    """

    _is_strained = False
    """Whether the last `step` left huge values, which a small gradient might yet overflow."""

    def __init__(self, learning_rate: LearningRate, global_clipnorm: float | None = None):
        self._learning_rate = checked_rate(learning_rate)
        self.global_clipnorm = global_clipnorm
        self.iterations = 0
        """The number of steps taken."""
        self._parameters: list[Array] = []
        self._slots: list[list[Array]] = []

    @property
    def learning_rate(self) -> float:
        """The next step's rate. Setting it replaces any schedule."""
        rate = self._learning_rate
        return rate if isinstance(rate, float) else float(rates(rate, self.iterations, 1)[0])

    @learning_rate.setter
    def learning_rate(self, value: LearningRate) -> None:
        self._learning_rate = checked_rate(value)

    lr = learning_rate

    @property
    def schedule(self) -> Schedule | None:
        """The learning rate's schedule, if it has one."""
        return None if isinstance(self._learning_rate, float) else self._learning_rate

    @property
    def global_clipnorm(self) -> float | None:
        return self._clip_norm or None

    @global_clipnorm.setter
    def global_clipnorm(self, value: float | None) -> None:
        self._clip_norm = 0.0 if value is None else positive_number(value, "global_clipnorm")

    def step(self, parameters: Sequence[Array], gradients: Sequence[Array | None]) -> None:
        """Updates each array of `parameters` in place, from its entry of `gradients`.

        One whose gradient is None, as a frozen layer's is, stays as it is.

        Raises:
            FloatingPointError: A gradient or the update is not finite. Nothing has changed.
        """
        if not isinstance(parameters, Sequence) or not isinstance(gradients, Sequence):
            raise TypeError("parameters and gradients must be lists of arrays")
        if len(parameters) != len(gradients) or not parameters:
            raise ValueError(f"got {len(parameters)} parameters and {len(gradients)} gradients")
        holding(CHANGE, (self, *parameters), self._step, parameters, gradients)

    def _step(self, parameters: Sequence[Array], gradients: Sequence[Array | None]) -> None:
        if not self._parameters or parameters[0] is not self._parameters[0]:
            self._require_order(parameters, gradients)
        device = device_of(parameters[0])
        with device:
            pairs = [_checked_pair(device, p, gradients[i], i) for i, p in enumerate(parameters)]
            parameters, gradients = zip(*pairs, strict=True)
            step, place, limit = self._next_step(), device.place(), self._clip_norm
            scale = _cpu.clipping_scale(_global_norm(gradients), limit) if limit else 1.0
            slots = self._slots_for(parameters, device)
            # Where the update might overflow, it is made on copies first.
            is_safe = is_gentle(step) and not self._is_strained and are_ordinary(gradients)
            live: list[Array] = []
            copies: list[Array] = []
            for parameter, gradient, *state in zip(parameters, gradients, *slots, strict=True):
                if gradient is None:
                    continue
                dense = clean(parameter, gradient.dtype)
                if not is_safe:
                    live += parameter, *state
                    dense, *state = staged = [array.copy() for array in (dense, *state)]
                    copies += staged
                device.native.update(place, step, dense, gradient, scale, state)
                if is_safe and dense is not parameter:
                    parameter[...] = dense
            if not is_safe:
                self._commit(copies, live, gradients)
        self.iterations += 1

    def _commit(
        self, copies: list[Array], live: list[Array], gradients: Sequence[Array | None]
    ) -> None:
        for i, gradient in enumerate(gradients):
            if gradient is not None and not are_finite([gradient]):
                raise FloatingPointError(f"gradients[{i}] is not finite, so no step was taken")
        if not are_finite(copies):
            raise FloatingPointError(
                "the step was not taken, as a parameter or the optimizer's state would not be "
                "finite. Lower the learning rate, or scale the features and targets"
            )
        for array, values in zip(live, copies, strict=True):
            array[...] = values
        self._is_strained = not are_ordinary(copies)

    def _require_order(
        self, parameters: Sequence[Array | None], gradients: Sequence[Array | None]
    ) -> None:
        owned = set(map(id, self._parameters))
        if any(id(array) in _gradients_of_models for array in parameters) or (
            owned.issuperset(map(id, gradients)) and owned.isdisjoint(map(id, parameters))
        ):
            raise ValueError(
                "the parameters and the gradients are swapped: call step(parameters, gradients), "
                "or apply_gradients(zip(gradients, parameters))"
            )

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Array | None, Array]]) -> None:
        """Keras's form of `step`, which takes `zip(gradients, parameters)`."""
        pairs = list(grads_and_vars)
        self.step([parameter for _, parameter in pairs], [gradient for gradient, _ in pairs])

    def _argument(self, name: str) -> Any:
        return self._learning_rate if name == "learning_rate" else getattr(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()  # another thread's step may add to it while a pickler reads it

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _slots=[owned(slot) for slot in state["_slots"]])

    def _settings(self) -> Settings:
        raise NotImplementedError

    def _next_step(self, rate: float | None = None) -> Step:
        rule, beta1, beta2, epsilon, decay = self._settings()
        rate = self.learning_rate if rate is None else rate
        return rule, rate, beta1, beta2, epsilon, decay, self.iterations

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
        if missing := range(len(self._slots), count):  # all at once, as a file holds all or none
            self._slots += [
                [device.zeros(p.shape, p.dtype.char) for p in parameters] for _ in missing
            ]
        return self._slots[:count]

    def _follow(self, parameters: list[Array], device: Device) -> None:
        """Moves the state to `device`, where the parameters' copies are `parameters`."""
        self._slots = [[device.keep(array) for array in slot] for slot in self._slots]
        self._parameters = parameters


def is_gentle(step: Step) -> bool:
    """Whether `step` moves a weight by no more than about its gradient, itself, or 1."""
    return step[1] <= 1 and step[1] * step[5] <= 1


def mark_gradients(gradients: Iterable[Array | None]) -> None:
    """Lets `step` know these arrays when it gets them as parameters."""
    _gradients_of_models.update({id(array): array for array in gradients if array is not None})


def squared_norm(gradients: Sequence[Array | None]) -> float:
    total = 0.0
    for gradient in gradients:
        if gradient is not None:
            flat = clean(gradient.reshape(-1), FLOAT64)  # squares overflow float32 from 2e19
            total += float(ops.matmul(flat, flat))
    return total


def _global_norm(gradients: Sequence[Array | None]) -> float:
    if not math.isfinite(total := squared_norm(gradients)):
        raise FloatingPointError("the gradients cannot be clipped: their norm is not finite")
    return math.sqrt(total)


def _checked_pair(device: Device, parameter: Array, gradient: Array, i: int) -> tuple[Array, Array]:
    if device is CPU and _cpu.is_plain_update(parameter, gradient):
        return parameter, gradient
    parameter = writable(device, parameter, f"parameters[{i}]")
    dtype = parameter.dtype if parameter.dtype.isnative else parameter.dtype.newbyteorder()
    if dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"parameters[{i}] must be float32 or float64, not {parameter.dtype}")
    if gradient is None:
        return parameter, None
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
