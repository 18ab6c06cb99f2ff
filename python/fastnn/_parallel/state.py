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
    """A working copy of a trainer's weights, and room for their gradient.

    From `load` to `store`, the optimizer's slots are only current in this rank's part.
    """

    def __init__(self, trainer: Trainer, learns: Sequence[bool], channel: Channel):
        self._trainer, self._channel, self.learns = trainer, channel, learns
        device, dtype = trainer.device, trainer.dtype
        sizes = [p.size for p in itertools.compress(trainer.parameters, learns)]
        *self._starts, total = itertools.accumulate(map(_aligned, sizes), initial=0)
        # The very last element is spare. It tells all ranks that one has failed.
        self._part = _aligned(total // channel.size + 1)
        bounds = self._part * np.arange(channel.size + 1)
        length = int(bounds[-1])
        # For each array that learns, where each rank's share of it starts and ends.
        self._cuts = [
            np.clip(bounds - start, 0, size)
            for start, size in zip(self._starts, sizes, strict=True)
        ]

        self._received = CPU.zeros((self._part,), dtype)
        self._host_weights = CPU.zeros((length,), dtype)
        self._weights = self._host_weights if device is CPU else device.zeros((length,), dtype)
        self._gradient = device.zeros((length,), dtype)
        self.parameters, self.gradients = self._views(self._weights), self._views(self._gradient)
        """On the device. In both, a frozen parameter stands for itself."""

    def load(self) -> None:
        trainer = self._trainer
        copies = self._learning(self._views(self._host_weights))
        for copy, parameter in zip(copies, self._learning(trainer.parameters), strict=True):
            copy[...] = CPU.take(parameter)
        self._upload()
        slots = trainer.optimizer._slots_for(trainer.parameters, trainer.device)
        self._slots = [self._learning(slot) for slot in slots]
        self._host_slots = [[CPU.take(a).reshape(-1) for a in slot] for slot in self._slots]

    def step(
        self, comm: MPI.Intracomm, rate: float, has_gradient: bool, has_failed: bool
    ) -> float | None:
        """Sums the ranks' `gradients`, and updates `parameters`.

        Returns the norm of the sum, or 0 if that is not needed, or None if any rank has failed.
        """
        trainer, weights, gradient = self._trainer, self._host_weights, self._gradient
        if trainer.device is not CPU:
            gradient = CPU.take(gradient) if has_gradient else np.empty_like(weights)
        if not has_gradient:
            gradient[...] = 0
        gradient[-1] = has_failed
        summed, limit = self._reduce_scatter(comm, gradient), trainer.optimizer._clip_norm

        norm = 0.0
        if limit or trainer.measures_gradient:
            squares = np.array(squared_norm([summed]))
            comm.Allreduce(MPI.IN_PLACE, squares)
            norm = math.sqrt(squares)
        self._update(summed, rate, _cpu.clipping_scale(norm, limit or math.inf))
        weights[-1] = summed[-1]  # only the last rank's is sent
        comm.Allgather(MPI.IN_PLACE, weights)
        if weights[-1]:
            return None
        self._upload()
        return norm

    def store(self) -> None:
        """Gives every rank's model all of the new weights and slots."""
        first, device = self._channel.rank * self._part, self._trainer.device
        if not np.isfinite(self._host_weights[first : first + self._part]).all():
            raise diverged("the loss or the weights")
        with self._channel.exchange() as comm:
            for slot in self._host_slots:
                for array, cuts in zip(slot, self._cuts, strict=True):
                    comm.Allgatherv(MPI.IN_PLACE, [array, np.diff(cuts).tolist()])
        for parameter, copy in self._learning(
            list(zip(self._trainer.parameters, self.parameters, strict=True))
        ):
            parameter[...] = copy
        if device is not CPU:
            for live, staged in zip(self._slots, self._host_slots, strict=True):
                for array, values in zip(live, staged, strict=True):
                    array.set(values.reshape(array.shape))

    def _reduce_scatter(self, comm: MPI.Intracomm, gradient: Array) -> Array:
        """This rank's part of the sum, in place. That measured faster than MPICH's own call."""
        rank, size, parts = self._channel.rank, self._channel.size, gradient.reshape(-1, self._part)
        for shift in range(1, size):
            target, source = (rank + shift) % size, (rank - shift) % size
            comm.Sendrecv(parts[target], target, recvbuf=self._received, source=source)
            with np.errstate(all="ignore"):  # it shows as divergence
                parts[rank] += self._received
        return parts[rank]

    def _update(self, summed: Array, rate: float, scale: float) -> None:
        rank, step = self._channel.rank, self._trainer.optimizer._next_step(rate)
        for start, cuts, *slots in zip(self._starts, self._cuts, *self._host_slots, strict=True):
            first, end = cuts[rank : rank + 2].tolist()
            if first < end:
                weights = self._host_weights[start + first : start + end]
                gradient = summed[start + first - rank * self._part :][: end - first]
                _cpu.update(None, step, weights, gradient, scale, [s[first:end] for s in slots])

    def _upload(self) -> None:
        if self._trainer.device is not CPU:
            self._weights.set(self._host_weights)

    def _views(self, flat: Array) -> list[Array]:
        starts = iter(self._starts)
        return [
            flat[next(starts) :][: p.size].reshape(p.shape) if learns else p
            for p, learns in zip(self._trainer.parameters, self.learns, strict=True)
        ]

    def _learning(self, arrays: Sequence[Array]) -> list[Array]:
        return list(itertools.compress(arrays, self.learns))


def _aligned(count: int) -> int:
    return -(-count // _ALIGNMENT) * _ALIGNMENT
