"""Runs a built model's native passes over examples, and undoes an epoch that fails."""

from __future__ import annotations

import functools
import math
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
        outcomes = [
            self._checked(examples, self.network.evaluate(*self._arguments(chunk)))
            for chunk, _ in examples.chunks(self.device)
        ]
        return self._scores(outcomes, len(examples))

    def train(
        self,
        examples: Examples,
        batch_size: int,
        seed: int | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> dict[str, float]:
        """One pass over `examples`. `progress` hears how many rows are done.

        Ctrl-C stops the pass halfway only if there is a `progress`.
        """
        batch_size = min(batch_size, len(examples))
        optimizer = self.optimizer
        slots = optimizer._slots_for(self.parameters, self.device)
        outcomes = []
        done = 0
        report = progress and (lambda rows: progress(done + rows))
        for chunk, chunk_seed in examples.chunks(self.device, batch_size, seed):
            step = optimizer._next_step()
            # Counted first, since Ctrl-C can strike just as the steps return.
            optimizer.iterations += -(-len(chunk) // batch_size)
            try:
                outcome = self.network.train(
                    *self._arguments(chunk), chunk_seed, batch_size, step, slots, report
                )
                outcomes.append(self._checked(examples, outcome))
                if outcome[0] == "diverged":
                    raise diverged("the loss or the weights")
            except Exception:
                optimizer.iterations = step[-1]
                raise
            done += len(chunk)
        return self._scores(outcomes, done)

    def epoch_guard(self) -> Callable[[], Any]:
        """Makes a context manager that restores the weights and the optimizer on any failure."""
        slots = self.optimizer._slots_for(self.parameters, self.device)
        live = [*self.parameters, *(array for slot in slots for array in slot)]
        saved = [self.device.empty(array.shape, array.dtype) for array in live]

        @contextmanager
        def guard() -> Iterator[None]:
            iterations = self.optimizer.iterations
            _copy(live, saved)
            try:
                yield
            except BaseException:
                _copy(saved, live)
                self.optimizer.iterations = iterations
                raise

        return guard

    def _arguments(self, chunk: Examples) -> tuple[Any, Any, Any, Any, Any, str, bool]:
        rows = chunk.native_features(), chunk.targets, chunk.subset
        return self.device.place(), self.parameters, *rows, self.loss, bool(self.accuracy)

    def _checked(self, examples: Examples, outcome: tuple[str, float, int]) -> tuple[float, int]:
        if outcome[0] == "bad_features":
            raise examples.bad_features(self.dtype)
        return outcome[1:]

    def _scores(self, outcomes: Sequence[tuple[float, int]], rows: int) -> dict[str, float]:
        loss, correct = map(sum, zip(*outcomes, strict=True))
        scores = {"loss": loss / rows}
        if self.accuracy:
            scores[self.accuracy] = correct / rows
        return scores

    def validate(self, examples: Examples) -> dict[str, float]:
        scores = self.evaluate(examples)
        if not math.isfinite(scores["loss"]):
            raise diverged("the validation loss")
        return {f"val_{name}": value for name, value in scores.items()}


def diverged(what: str) -> FloatingPointError:
    return FloatingPointError(
        f"training diverged: {what} stopped being finite. "
        "Lower the learning rate, or scale the features and targets"
    )


def _copy(sources: Sequence[Array], targets: Sequence[Array]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target[...] = source
