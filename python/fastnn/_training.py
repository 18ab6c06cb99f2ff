"""Runs a built model's native passes over examples."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastnn._arrays import DType
from fastnn._device import CPU, Array, Device
from fastnn._examples import Examples
from fastnn._graph import Graph
from fastnn._own_loss import OwnLoss
from fastnn._scores import GRADIENT_NORM, LOSS, Metrics, Scores
from fastnn._undoing import ORDINARY_LOSS, Guard, are_finite
from fastnn.losses import Loss
from fastnn.optimizers import Optimizer, schedules
from fastnn.optimizers._base import Step

Sums: TypeAlias = tuple[list[float] | None, int]
"""The native calls' sums, or None if there were no rows, and the number of rows."""


@dataclass(slots=True)
class Trainer:
    """Takes its data as a stream of `Examples`, whose total length it need not know."""

    device: Device
    graph: Graph
    parameters: list[Array]
    dtype: DType
    optimizer: Optimizer
    loss: Loss
    metrics: Metrics
    measures_gradient: bool = False
    """Whether `train` reports "gradient_norm"."""
    edit_steps: Callable[[Array, int], None] | None = None
    """Gets a table for the next steps and the number taken so far, and may change the table.

    It has a row for each step: the learning rate, epsilon, and a factor on the penalties.
    """
    has_failed: bool = False
    """Whether the data or divergence has stopped a pass."""
    only_step: Step | None = None
    """The settings of the one step to take, where they are known: a schedule is asked once."""

    def evaluate(self, stream: Iterable[Examples], batch_size: int = 32) -> Scores:
        """The means over all rows. Only an own loss gets them in batches."""
        sums, done = self._evaluation_sums(stream, batch_size)
        return self.metrics.means(_required(sums), done)

    def _evaluation_sums(self, stream: Iterable[Examples], batch_size: int) -> Sums:
        network, objective = self.graph.network_for(self.loss.name), self._objective()
        sums, done = None, 0
        for examples in stream:
            size = examples.batch_size or batch_size
            for chunk, _ in examples.chunks(self.device, size):
                status, *part = network.evaluate(
                    self.device.place(), self.parameters, self._rows(chunk), objective
                )
                if status != "ok":
                    raise self._failure(status, examples)
                if own := self._own_loss(chunk, size):
                    part[LOSS] += own.total(network, self.parameters)
                sums, done = added(sums, part), done + len(chunk)
        return sums, done

    def validate(self, stream: Iterable[Examples], batch_size: int = 32) -> Scores:
        scores = self.evaluate(stream, batch_size)
        if not math.isfinite(scores["loss"]):
            raise diverged("the validation loss")
        return scores

    def train(
        self,
        stream: Iterable[Examples],
        batch_size: int,
        seed: int | None = None,
        noise: int = 0,
        progress: Callable[[int], None] | None = None,
    ) -> Scores:
        """One pass. No batch spans two `Examples`, so all but the last should hold whole batches.

        Args:
            batch_size: For `Examples` that have none of their own.
            seed: Shuffles the rows within each of those.
            noise: Seeds dropout. Step s of the pass uses `noise + s`.
            progress: Hears how many rows are done. Without it, Ctrl-C waits for the native call.
        """
        found, done = self._training_sums(stream, batch_size, seed, noise, progress)
        sums = _required(found)
        scores = self.metrics.means(sums, done)
        if self.measures_gradient:
            scores["gradient_norm"] = sums[GRADIENT_NORM] / done
        return scores

    def takes_several_passes(self) -> bool:
        """Whether `train_passes` works. The user's own functions must not be run ahead or again."""
        is_own = self.loss.name == "own" or schedules.is_own(self.optimizer._learning_rate)
        return self.device is CPU and not is_own

    def train_passes(
        self, examples: Examples, batch_size: int, seed: int | None, noise: int, passes: int
    ) -> list[Scores]:
        """So many passes in one native call, each shuffled by the next seed."""
        found, done = self._training_sums((examples,), batch_size, seed, noise, None, passes)
        sums = _required(found)
        each = len(sums) // passes
        return [self.metrics.means(sums[at : at + each], done) for at in range(0, len(sums), each)]

    def _training_sums(
        self,
        stream: Iterable[Examples],
        batch_size: int,
        seed: int | None,
        noise: int,
        progress: Callable[[int], None] | None,
        passes: int = 1,
    ) -> Sums:
        optimizer, device = self.optimizer, self.device
        network = self.graph.network_for(self.loss.name, True)
        slots, objective = optimizer._slots_for(self.parameters, device), self._objective()
        clip_norm = optimizer._clip_norm or (math.inf if self.measures_gradient else 0.0)
        noise -= optimizer.iterations
        sums, done = None, 0
        report = progress and (lambda rows: progress(done + rows))
        for examples in stream:
            size, order = examples.batch_size or batch_size, examples.seed
            if seed is not None and not examples.batch_size:
                order = (seed + (done << 32)) % 2**64
            for chunk, chunk_seed in examples.chunks(device, size, order):
                rows, taken = len(chunk), optimizer.iterations
                steps = passes * -(-rows // size)
                step, table = self._steps(steps)
                own = self._own_loss(chunk, size)
                # Counted first, since Ctrl-C can strike just as the steps return.
                optimizer.iterations += steps
                try:
                    status, *part = network.train(
                        device.place(),
                        self.parameters,
                        self._rows(chunk),
                        objective,
                        chunk_seed,
                        (noise + taken) % 2**64,
                        size,
                        step,
                        table,
                        clip_norm,
                        slots,
                        own.native() if own else None,
                        report,
                        passes,
                    )
                    if status != "ok":
                        raise self._failure(status, examples)
                    # An infinite mean of squares would silently hold its weight still for ever.
                    if max(part) > ORDINARY_LOSS and not all(map(are_finite, slots)):
                        raise self._failure(status, examples, "the optimizer's state")
                except BaseException as error:
                    if isinstance(error, Exception) or (own and own.has_failed):
                        optimizer.iterations = taken
                    raise
                sums, done = added(sums, part), done + rows
        return sums, done

    def _steps(self, count: int) -> tuple[Any, Array | None]:
        """The `step` and `schedule` arguments for the next `count` steps."""
        optimizer = self.optimizer
        rate, taken = optimizer._learning_rate, optimizer.iterations
        if self.edit_steps is None and (count == 1 or isinstance(rate, float)):
            return self.only_step or optimizer._next_step(), None
        step = optimizer._next_step(0.0)
        table = np.empty((count, 3))
        table[:, 0], table[:, 1:] = schedules.rates(rate, taken, count), (step[4], 1)
        if self.edit_steps is not None:
            self.edit_steps(table, taken)
        return step, self.device.take(table)

    def _objective(self) -> tuple[str, float, bool, bool]:
        return self.loss.name, self.loss.delta, self.metrics.accuracy, self.metrics.errors

    def _rows(self, chunk: Examples) -> tuple[Any, Any, Any, Any]:
        features = chunk.native_features()
        targets: Array = chunk.targets
        if self.loss.name != "own":
            return features, targets, chunk.weights, chunk.subset
        if not self.metrics.names:
            return features, None, None, chunk.subset
        shape = (-1,) if targets.dtype.kind == "i" else (len(targets), -1)
        return features, targets.reshape(shape), None, chunk.subset

    def _own_loss(self, chunk: Examples, batch_size: int) -> OwnLoss | None:
        if self.loss.name != "own":
            return None
        return OwnLoss(self.loss, chunk, batch_size, self.graph.output_shape, self.dtype)

    def _failure(
        self, status: str, examples: Examples, what: str = "the loss or the weights"
    ) -> Exception:
        self.has_failed = True
        if status == "bad_features":
            error = self.graph.explain_bad_features(examples, self.parameters)
            return ValueError(examples.locate(str(error))) if examples.locate else error
        return diverged(what)


class EpochGuard(Guard):
    """Guards what `trainer` trains, and the attributes `counters` of `owner`."""

    def __init__(self, trainer: Trainer, owner: object = None, counters: Sequence[str] = ()):
        attributes = [(owner, name) for name in counters]
        super().__init__(trainer.device, trainer.parameters, trainer.optimizer, attributes)


def diverged(what: str) -> FloatingPointError:
    return FloatingPointError(
        f"training diverged: {what} stopped being finite. "
        "Lower the learning rate, or scale the features and targets"
    )


def added(sums: list[float] | None, part: list[float] | None) -> list[float] | None:
    return list(map(operator.add, sums, part)) if sums and part else sums or part


def _required(sums: list[float] | None) -> list[float]:
    if sums is None:
        raise ValueError("the data has no rows")
    return sums
