"""Puts weights and optimizer state back after a failure, and tells when a step needs that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from fastnn import _claims, _cpu
from fastnn._device import CPU, Array, Device, device_of

if TYPE_CHECKING:
    from fastnn.optimizers import Optimizer

_ORDINARY_VALUE = 1e8
ORDINARY_LOSS = _ORDINARY_VALUE**2
"""Below these, overflow is far off: float32 still holds the square of such a loss."""


class Guard:
    """A reusable context manager that restores the parameters and the optimizer on any failure.

    It also restores `attributes`, which are pairs of an object and a name. With a `claim`, other
    threads see nothing between a failure and its undoing.
    """

    def __init__(
        self,
        device: Device,
        parameters: Sequence[Array],
        optimizer: Optimizer,
        attributes: Iterable[tuple[object, str]] = (),
        claim: _claims.Claim | None = None,
    ):
        slots = optimizer._slots_for(parameters, device)
        self._arrays = [*parameters, *chain.from_iterable(slots)]
        self._saved = device.room_for(self._arrays)
        self._attributes = [(optimizer, "iterations"), (optimizer, "_learning_rate"), *attributes]
        self._claim = claim or _claims.Claim(())
        self._is_claimed, self._device = claim is not None, device

    def __enter__(self) -> None:
        self._values = [getattr(owner, name) for owner, name in self._attributes]
        self._device.copy_all(self._arrays, self._saved)
        self._claim.undo = self._undo_in_child

    def __exit__(self, failure: object, *details: object) -> None:
        if failure is not None:
            try:
                if self._is_claimed:
                    self._claim.take(_claims.WRITE)
                self.undo()
            except BaseException:  # such as a second Ctrl-C
                self.undo()
                raise
        self._claim.undo = None

    def undo(self) -> None:
        self._device.copy_all(self._arrays, self._saved, back=True)
        for (owner, name), value in zip(self._attributes, self._values, strict=True):
            setattr(owner, name, value)

    def finds_all_finite(self) -> bool:
        return are_finite(self._arrays)

    def _undo_in_child(self) -> None:
        if self._device is CPU:  # CUDA does not survive a fork
            self.undo()


def are_ordinary(arrays: Sequence[Array | None]) -> bool:
    """Whether all floats in them are far from overflow. NaN is not."""
    answer = _cpu.try_are_below(arrays, _ORDINARY_VALUE)
    if answer is not None:
        return answer
    floats = [a for a in arrays if a is not None and a.size and a.dtype.kind == "f"]
    verdicts: dict[type, Any] = {}  # one for each library, so that a GPU is waited for once
    for array in floats:
        is_below = abs(array).max() < _ORDINARY_VALUE
        verdicts[type(array)] = is_below & verdicts.get(type(array), True)
    return all(verdicts.values())


def are_finite(arrays: Sequence[Array]) -> bool:
    answer = _cpu.try_are_below(arrays, math.inf)
    if answer is not None:
        return answer
    return all(device_of(array).xp.isfinite(array).all() for array in arrays)
