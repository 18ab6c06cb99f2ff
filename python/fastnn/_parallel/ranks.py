"""Several processes in one call: what they must have in common, and what they take from rank 0."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from mpi4py import MPI

from fastnn import _cpu
from fastnn._device import CPU
from fastnn._feeds import Feeds
from fastnn._graph import Graph
from fastnn._parallel.channel import Channel
from fastnn._parallel.description import describe, require_equal
from fastnn._parallel.shards import ShardFeeds
from fastnn._parallel.training import SharedTrainer
from fastnn._ranks import Ranks
from fastnn._runtime import cgroup_cpus
from fastnn._training import Trainer
from fastnn.layers import Normalization

if TYPE_CHECKING:
    from fastnn.models import Sequential

_Value = TypeVar("_Value")
_NO_QUOTA = 2**31 - 1


class MpiRanks(Ranks):
    def __init__(self, comm: MPI.Intracomm):
        self.channel = Channel(comm)
        self.rank = comm.rank

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        _cpu.set_cpu_quota(cgroup_cpus() or _NO_QUOTA)
        self.channel.close(error)

    def gather(self, value: _Value) -> list[_Value]:
        return self.channel.gather(value)

    def require_same(self, values: Mapping[str, object]) -> None:
        require_equal(self.channel, values)

    def feeds(self, model: Sequential) -> Feeds:
        """Reading data needs the statistics and the seed, so those are taken first."""
        self.require_same(describe(model))
        self._share_cores()
        layers = [layer for layer in model._layers if isinstance(layer, Normalization)]
        state = model._seed, model._epochs_trained, model._draws, [n._statistics for n in layers]
        first = self.gather(state if self.rank == 0 else None)[0]
        if first is not None and self.rank:
            model._seed, model._epochs_trained, model._draws, statistics = first
            for layer, values in zip(layers, statistics, strict=True):
                layer._statistics = values
                layer._changed()
        return ShardFeeds(model, self.channel)

    def trainer(self, model: Sequential, graph: Graph) -> Trainer:
        return SharedTrainer(model._trainer(graph), model, self)

    def follow_first(self, trainer: Trainer, with_slots: bool = False) -> None:
        device, optimizer, arrays = trainer.device, trainer.optimizer, trainer.parameters
        rate, iterations = self.gather(
            (None if optimizer.schedule else optimizer.learning_rate, optimizer.iterations)
        )[0]
        if rate is not None:
            optimizer.learning_rate = rate
        if with_slots:
            arrays = sum(optimizer._slots_for(arrays, device), arrays)
            optimizer.iterations = iterations
        staged = [device.download(array) for array in arrays]
        with self.channel.exchange() as comm:
            for array in staged:
                comm.Bcast(array)
        if device is not CPU and self.rank:
            for array, values in zip(arrays, staged, strict=True):
                array[...] = device.take(values)

    def _share_cores(self) -> None:
        """Ranks that may run on the same cores divide them, unless the user chose a count."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        place = MPI.Get_processor_name(), cores
        _cpu.set_cpu_quota(max(1, _cpu.get_num_threads() // self.gather(place).count(place)))
