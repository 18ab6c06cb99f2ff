"""Runs a built model's native passes over examples, and undoes an epoch that fails."""

from __future__ import annotations

import functools
import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastnn import _cpu
from fastnn._arrays import DType
from fastnn._device import Array, Device
from fastnn._examples import Examples
from fastnn.optimizers import Optimizer


class History:
    """What `fit` measured: `history` maps each name, such as "loss", to one float per epoch."""

    def __init__(self) -> None:
        self.history: dict[str, list[float]] = {}
        self.epoch: list[int] = []

    def _record(self, scores: dict[str, float]) -> None:
        self.epoch.append(len(self.epoch))
        for name, value in scores.items():
            self.history.setdefault(name, []).append(value)


class _LossOnly(float):
    @property
    def loss(self) -> float:
        return float(self)


@functools.cache
def _tuple_type(names: tuple[str, ...]) -> Any:
    methods = {"__slots__": (), "__reduce__": lambda self: (as_result, (self._asdict(),))}
    return type("Scores", (namedtuple("Scores", names),), methods)


def as_result(scores: dict[str, float]) -> Any:
    """A named tuple, or as in Keras a float when there is only the loss. Both have `.loss`."""
    if len(scores) == 1:
        return _LossOnly(scores["loss"])
    return _tuple_type(tuple(scores))(*scores.values())


@dataclass(slots=True)
class Trainer:
    device: Device
    network: _cpu.Network
    parameters: list[Array]
    dtype: DType
    optimizer: Optimizer
    loss: str
    accuracy: str | None
    """The name under which to report accuracy, if at all."""

    def evaluate(self, examples: Examples) -> dict[str, float]:
        loss, correct = 0.0, 0
        for chunk, _ in examples.chunks(self.device):
            status, chunk_loss, chunk_correct, *_ = self.network.evaluate(*self._arguments(chunk))
            if status != "ok":
                raise self._failure(status, examples)
            loss, correct = loss + chunk_loss, correct + chunk_correct
        return self._scores(loss, correct, len(examples))

    def train(
        self,
        examples: Examples,
        batch_size: int,
        seed: int | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, float]:
        """One pass over `examples`, which hold at least `batch_size` rows.

        `progress` hears how many rows are done. Without it, Ctrl-C cannot stop the pass halfway.
        """
        optimizer = self.optimizer
        slots = optimizer._slots_for(self.parameters, self.device)
        loss, correct, done = 0.0, 0, 0
        report = progress and (lambda rows: progress(done + rows))
        for chunk, chunk_seed in examples.chunks(self.device, batch_size, seed):
            step, rows = optimizer._next_step(), len(chunk)
            # Counted first, since Ctrl-C can strike just as the steps return.
            optimizer.iterations += -(-rows // batch_size)
            try:
                status, chunk_loss, chunk_correct, *_ = self.network.train(
                    *self._arguments(chunk),
                    chunk_seed,
                    0,
                    batch_size,
                    step,
                    None,
                    0,
                    slots,
                    None,
                    report,
                )
                if status != "ok":
                    raise self._failure(status, examples)
            except Exception:
                optimizer.iterations = step[-1]
                raise
            loss, correct, done = loss + chunk_loss, correct + chunk_correct, done + rows
        return self._scores(loss, correct, done)

    def _arguments(self, chunk: Examples) -> tuple[Any, Any, Any, Any]:
        rows = chunk.native_features(), chunk.targets, None, chunk.subset
        return (
            self.device.place(),
            self.parameters,
            rows,
            (self.loss, 1, bool(self.accuracy), False),
        )

    def _failure(self, status: str, examples: Examples) -> Exception:
        if status == "bad_features":
            return examples.bad_features(self.dtype)
        return diverged("the loss or the weights")

    def _scores(self, loss: float, correct: int, rows: int) -> dict[str, float]:
        scores = {"loss": loss / rows}
        if self.accuracy:
            scores[self.accuracy] = correct / rows
        return scores

    def validate(self, examples: Examples) -> dict[str, float]:
        scores = self.evaluate(examples)
        if not math.isfinite(scores["loss"]):
            raise diverged("the validation loss")
        return {f"val_{name}": value for name, value in scores.items()}


class EpochGuard:
    """A reusable context manager that restores the weights and the optimizer on any failure."""

    def __init__(self, trainer: Trainer):
        device, parameters = trainer.device, trainer.parameters
        self._optimizer = trainer.optimizer
        slots = self._optimizer._slots_for(parameters, device)
        live = [*parameters, *(array for slot in slots for array in slot)]
        self._live = [device.copy_window(array) for array in live]
        self._saved = [device.copy_window(device.empty(array.shape, array.dtype)) for array in live]

    def __enter__(self) -> None:
        self._iterations = self._optimizer.iterations
        _copy(self._live, self._saved)

    def __exit__(self, failure: object, *details: object) -> None:
        if failure is not None:
            _copy(self._saved, self._live)
            self._optimizer.iterations = self._iterations


def diverged(what: str) -> FloatingPointError:
    return FloatingPointError(
        f"training diverged: {what} stopped being finite. "
        "Lower the learning rate, or scale the features and targets"
    )


def _copy(sources: Sequence[Any], targets: Sequence[Any]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target[:] = source
