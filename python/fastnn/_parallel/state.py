"""The update of a data-parallel step, in the middle of the gradients' all-reduce.

The weights that learn lie end to end, cut into one part for each rank. A reduce-scatter gives each
rank the summed gradient of its part, the rank updates that, and an all-gather spreads the new
weights. That sends what an all-reduce does, but no rank repeats another's update, and all hold the
same bits whatever their hardware. A GPU only computes gradients: the update is on the host.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from mpi4py import MPI

from fastnn import _cpu
from fastnn._device import CPU, Array
from fastnn._parallel.channel import Channel
from fastnn._training import Trainer, diverged
from fastnn.optimizers._base import squared_norm

_ALIGNMENT = 16  # elements


class FlatState:
    """Working copies of a trainer's weights and slots. A pass that fails is simply not stored."""

    def __init__(self, trainer: Trainer, learns: Sequence[bool], channel: Channel):
        self._trainer, self._channel, self.learns = trainer, channel, learns
        device, parameters, dtype = trainer.device, trainer.parameters, trainer.dtype
        sizes = [p.size * learnt for p, learnt in zip(parameters, learns, strict=True)]
        self._starts = list(itertools.accumulate(map(_aligned, sizes), initial=0))
        # The very last element is spare. It tells all ranks that one has failed.
        part = _aligned(self._starts[-1] // channel.size + 1)
        self._own, shape = (
            slice(channel.rank * part, (channel.rank + 1) * part),
            (channel.size * part,),
        )
        self._live = [parameters, *trainer.optimizer._slots_for(parameters, device)]
        self._flat = [CPU.zeros(shape, dtype) for _ in self._live]
        self._weights = self._flat[0] if device is CPU else device.zeros(shape, dtype)
        self._gradient = device.zeros(shape, dtype)
        ends = [start + size for start, size in zip(self._starts, sizes, strict=False)]
        self._gaps = np.concatenate(list(map(np.arange, ends, [*self._starts[1:-1], *shape])))
        self.parameters, self.gradients = self._views(self._weights), self._views(self._gradient)
        """On the device. In both, a frozen parameter stands for itself."""

    def load(self) -> None:
        for arrays, flat in zip(self._live, self._flat, strict=True):
            for array, view in self._pairs(arrays, flat):
                view[...] = CPU.take(array)
        self._upload()

    def step(
        self, comm: MPI.Intracomm, rate: float, has_gradient: bool, has_failed: bool
    ) -> float | None:
        """Sums the ranks' `gradients`, and updates `parameters`.

        Returns the norm of the sum, or 0 if that is not needed, or None if any rank has failed.
        """
        trainer, own = self._trainer, self._own
        optimizer, weights = trainer.optimizer, self._flat[0]
        gradient = self._gradient
        if trainer.device is not CPU:
            gradient = CPU.take(gradient) if has_gradient else np.empty_like(weights)
        if not has_gradient:
            gradient[...] = 0
        else:  # the last sum has overwritten what lies between the arrays
            gradient[self._gaps] = 0
        gradient[-1] = has_failed
        comm.Reduce_scatter_block(MPI.IN_PLACE, gradient)
        summed = gradient[: own.stop - own.start]

        norm, scale = 0.0, 1.0
        if optimizer._clip_norm or trainer.measures_gradient:
            squares = np.array(squared_norm([summed]))
            comm.Allreduce(MPI.IN_PLACE, squares)
            norm = math.sqrt(squares)
            scale = _cpu.clipping_scale(norm, optimizer._clip_norm or math.inf)
        slots = [flat[own] for flat in self._flat[1:]]
        _cpu.update(None, optimizer._next_step(rate), weights[own], summed, scale, slots)
        if own.stop == len(weights):
            weights[-1] = summed[-1]
        comm.Allgather(MPI.IN_PLACE, weights)
        if weights[-1]:
            return None
        self._upload()
        return norm

    def store(self) -> None:
        """Gives every rank's model all of the new weights and slots."""
        if not np.isfinite(self._flat[0][self._own]).all():
            raise diverged("the loss or the weights")
        with self._channel.exchange() as comm:
            for flat in self._flat[1:]:
                comm.Allgather(MPI.IN_PLACE, flat)
        for arrays, flat in zip(self._live, self._flat, strict=True):
            for array, view in self._pairs(arrays, flat):
                array[...] = self._trainer.device.take(view)

    def _upload(self) -> None:
        if self._trainer.device is not CPU:
            self._weights.set(self._flat[0])

    def _views(self, flat: Array) -> list[Array]:
        return [
            flat[start : start + p.size].reshape(p.shape) if learns else p
            for p, learns, start in zip(self._live[0], self.learns, self._starts, strict=False)
        ]

    def _pairs(self, arrays: list[Array], flat: Array) -> list[tuple[Array, Array]]:
        """Each of `arrays` that learns, with its place in `flat`."""
        return list(itertools.compress(zip(arrays, self._views(flat), strict=True), self.learns))


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT
