"""A pass of several ranks: each computes the gradient of its rows of every batch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastnn import _cpu
from fastnn._device import CPU, Array
from fastnn._examples import Examples
from fastnn._parallel.description import describe
from fastnn._parallel.shards import places
from fastnn._parallel.state import FlatState
from fastnn._scores import GRADIENT_NORM
from fastnn._training import Sums, Trainer, added, diverged
from fastnn.optimizers import Optimizer, schedules
from fastnn.optimizers._base import Settings

if TYPE_CHECKING:
    from fastnn._parallel.ranks import MpiRanks
    from fastnn.models import Sequential

_RANK_SHIFT = 44  # sets the ranks' seeds further apart than epochs and steps ever take them


class _Storing(Optimizer):
    """Changes no weight, and leaves in `gradients` each step's gradient times the rate."""

    def __init__(self, gradients: list[Array]):
        super().__init__(1.0)
        self._slots = [gradients]

    def _settings(self) -> Settings:
        return "store", 0.0, 0.0, 0.0, 0.0


class SharedTrainer(Trainer):
    """Its streams hold this rank's one `Examples`, or none. Batches and scores are of all ranks."""

    def __init__(self, alone: Trainer, model: Sequential, ranks: MpiRanks):
        super().__init__(*(getattr(alone, field.name) for field in dataclasses.fields(alone)))
        self._alone, self._model, self._ranks = alone, model, ranks
        self._state: FlatState | None = None

    def _evaluation_sums(self, stream: Iterable[Examples], batch_size: int) -> Sums:
        self._ranks.follow_first(self)
        return self._of_all(super()._evaluation_sums(stream, batch_size))

    def takes_several_passes(self) -> bool:
        return False

    def _training_sums(
        self,
        stream: Iterable[Examples],
        batch_size: int,
        seed: int | None,
        noise: int,
        progress: Callable[[int], None] | None,
        passes: int = 1,
    ) -> Sums:
        ranks, optimizer, examples = self._ranks, self.optimizer, next(iter(stream), None)
        state, offset = self._loaded_state(), ranks.rank << _RANK_SHIFT
        sizes = ranks.gather(len(examples or ()))
        ends = np.append(np.arange(0, sum(sizes), batch_size), sum(sizes))
        cuts = np.searchsorted(places(sizes, ranks.rank), ends)
        rates = schedules.rates(optimizer._learning_rate, optimizer.iterations, len(ends) - 1)
        rates = ranks.gather(rates if ranks.rank == 0 else rates[:0])[0]
        order: Array = examples and _order(
            examples, None if seed is None else (seed + offset) % 2**64
        )
        storing = _Storing(state.gradients)
        local = dataclasses.replace(self._alone, parameters=state.parameters, optimizer=storing)

        sums, done, norms = None, 0, 0.0
        error: BaseException | None = None
        with ranks.channel.exchange() as comm:
            for step, rate in enumerate(rates.tolist()):
                batch, count = int(ends[step + 1] - ends[step]), int(cuts[step + 1] - cuts[step])
                try:
                    if progress:
                        progress(int(ends[step]))
                    if examples and count:
                        storing._learning_rate = count / batch
                        part = dataclasses.replace(examples, subset=order[done : done + count])
                        found = local._training_sums(
                            (part,), count, None, noise + offset + step, None
                        )
                        sums, done = added(sums, found[0]), done + count
                except BaseException as caught:  # the others are already waiting in this step
                    error = caught
                norm = state.step(comm, rate, count > 0 and error is None, error is not None)
                if norm is None:
                    break
                if not math.isfinite(norm):
                    error = diverged("the loss or the weights")
                    break
                norms += norm * batch
                optimizer.iterations += 1
        if error is not None:
            raise error
        ranks.gather(None)  # raises if another rank has failed
        state.store()
        sums, done = self._of_all((sums, done))
        if sums is not None:
            sums[GRADIENT_NORM] = norms
        return sums, done

    def _loaded_state(self) -> FlatState:
        """Callbacks may have frozen layers or set weights since the last pass."""
        self._ranks.follow_first(self)
        self._ranks.require_same(describe(self._model))
        learns = [layer.trainable for layer in self._model._layers for _ in layer.weights]
        if self._state is None or self._state.learns != learns:
            self._state = FlatState(self, learns, self._ranks.channel)
        self._state.load()
        return self._state

    def _of_all(self, own: Sums) -> Sums:
        sums, rows = None, 0
        for part, count in self._ranks.gather(own):
            sums, rows = added(sums, part), rows + count
        return sums, rows


def _order(examples: Examples, seed: int | None) -> Array:
    """The row numbers in the order of their visit, where the examples are."""
    count = len(examples)
    order = (
        np.arange(count, dtype=np.int64) if seed is None else _cpu.shuffled(count, seed, 0, count)
    )
    if examples.subset is not None:
        order = CPU.take(examples.subset)[order]
    return examples.home.take(order)
