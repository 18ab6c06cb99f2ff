"""The model: a stack of layers, with a loss and an optimizer to train it."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastnn import _report, losses, optimizers
from fastnn._arrays import real_number, whole_number
from fastnn._device import Array, Device
from fastnn._examples import Examples, read_features
from fastnn._graph import Graph
from fastnn._stack import SHUFFLE_STREAM, SPLIT_STREAM, Stack, builds
from fastnn._training import EpochGuard, History, Trainer, as_result
from fastnn.layers import Layer

__all__ = ["History", "Sequential"]

_ACCURACY = ("accuracy", "acc", "categorical_accuracy", "sparse_categorical_accuracy")


class Sequential(Stack):
    """Layers applied one after another.

    The model builds on its first data, or at once if it starts with `Input`. Layers that are
    already built keep their weights, and give the defaults for `device` and `dtype`.

    Args:
        seed: Fixes the starting weights, the shuffling and the validation split. None draws a
            fresh one, which `model.seed` records.
        device: "cpu" (the default), "cuda" or "cuda:N".
        dtype: "float32" (the default) or "float64".
        precision: "tf32" or "bf16" lets a GPU round the operands of its matrix products.
    """

    def __init__(
        self,
        layers: Iterable[Layer] | None = None,
        *,
        seed: int | None = None,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        precision: str | None = None,
        name: str = "sequential",
    ):
        super().__init__(layers, name, seed, device, dtype, precision)
        self.optimizer: optimizers.Optimizer | None = None
        self.loss: losses.Loss | None = None
        self.history: History | None = None
        """The finished epochs of the latest `fit`, even if it raised."""
        self._accuracy: str | None = None
        self._epochs_trained = 0

    def compile(
        self,
        optimizer: optimizers.Optimizer | str,
        loss: losses.Loss | str,
        metrics: Sequence[str] | None = None,
    ) -> None:
        """Chooses how to train. `metrics` may hold "accuracy"."""
        names = [metrics] if isinstance(metrics, str) else list(metrics or ())
        for metric in names:
            if metric not in _ACCURACY:
                raise ValueError(f"unknown metric {metric!r}; choose from accuracy")
        self.optimizer, self.loss = optimizers.get(optimizer), losses.get(loss)
        self._accuracy = names[0] if names else None

    @builds
    def fit(
        self,
        x: Array,
        y: Array,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        *,
        validation_split: float = 0.0,
        validation_data: Sequence[Array] | None = None,
        shuffle: bool = True,
    ) -> History:
        """Trains for `epochs` more passes over the rows.

        If an epoch fails or is interrupted, the model is left as it was at that epoch's start.

        Args:
            batch_size: Rows in each step; 32 by default.
            verbose: 1 shows a progress bar and a line for each epoch, 2 the lines, 0 nothing.
            validation_split: The share of rows to hold out: a seeded sample that keeps the
                classes' shares, or with `shuffle=False` the last rows.
            validation_data: `(x, y)` to measure after each epoch.

        Raises:
            ValueError: The data does not fit the model, or is not finite.
            FloatingPointError: The loss stopped being finite.
        """
        batch_size = 32 if batch_size is None else whole_number(batch_size, "batch_size")
        epochs = whole_number(epochs, "epochs", 0)
        verbose = _report.verbosity(verbose, auto=1)
        fraction = real_number(validation_split, "validation_split", 0, 1)
        examples, graph = self._read_labelled(x, y)
        graph.require_trainable()
        training, validation = self._hold_out(examples, graph, fraction, validation_data, shuffle)
        trainer = self._trainer(graph)
        batch_size = min(batch_size, len(training))

        with self._device:
            guard = EpochGuard(trainer)
            self.history = history = History()
            for epoch in range(epochs):
                title, start = f"Epoch {epoch + 1}/{epochs}", time.perf_counter()
                seed = self._shuffle_seed() if shuffle else None
                with guard, _report.progress_bar(title, len(training), verbose) as progress:
                    scores = trainer.train(training, batch_size, seed, progress)
                    if validation is not None:
                        scores |= trainer.validate(validation)
                self._epochs_trained += 1
                history._record(scores)
                if verbose:
                    seconds = time.perf_counter() - start
                    print(f"{title} - {seconds:.2f}s - {_report.format_scores(scores)}", flush=True)
        return history

    @builds
    def train_on_batch(self, x: Array, y: Array, *, return_dict: bool = False) -> Any:
        """Takes one step. Returns what `evaluate` would have before it."""
        examples, graph = self._read_labelled(x, y)
        graph.require_trainable()
        with self._device:
            scores = self._trainer(graph).train(examples, len(examples))
        return scores if return_dict else as_result(scores)

    @builds
    def evaluate(
        self,
        x: Array,
        y: Array,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        *,
        return_dict: bool = False,
    ) -> Any:
        """The mean loss and the metrics as a named tuple, or without metrics the loss alone.

        `verbose=1` or 2 also prints them. `batch_size`, accepted as in Keras, changes nothing.
        """
        verbose = _report.verbosity(verbose, auto=0)
        examples, graph = self._read_labelled(x, y)
        with self._device:
            scores = self._trainer(graph).evaluate(examples)
        if verbose:
            print(_report.format_scores(scores))
        return scores if return_dict else as_result(scores)

    def _compiled(self) -> tuple[optimizers.Optimizer, str]:
        if self.optimizer is None or self.loss is None:
            raise RuntimeError("call compile(optimizer, loss) first")
        return self.optimizer, self.loss.name

    def _read_labelled(
        self, x: Array, y: Array, graph: Graph | None = None
    ) -> tuple[Examples, Graph]:
        """Checked examples and their graph, which must be `graph` if that is given."""
        _, loss = self._compiled()
        examples = read_features(x, self._device, self._dtype)
        graph = graph or self._graph or self._plan(self._layers, examples.shape)
        graph.require_input(examples.shape)
        graph.network_for(loss)
        examples.add_targets(y, graph.output_shape, self._dtype, loss)
        return examples, graph

    def _hold_out(
        self,
        examples: Examples,
        graph: Graph,
        fraction: float,
        data: Sequence[Array] | None,
        shuffle: bool,
    ) -> tuple[Examples, Examples | None]:
        """The training and validation rows, moved to the model's device where they fit."""
        if data is not None:
            if fraction:
                raise ValueError("pass validation_split or validation_data, not both")
            if not isinstance(data, (tuple, list)) or len(data) != 2:
                raise TypeError("validation_data must be a pair (x, y)")
            try:
                validation, _ = self._read_labelled(data[0], data[1], graph)
            except ValueError as error:
                raise ValueError(f"in validation_data, {error}") from None
            validation = replace(validation, name="the x of validation_data")
            return examples.moved_to(self._device), validation.moved_to(self._device)
        examples = examples.moved_to(self._device)
        if not fraction:
            return examples, None
        seed = (SPLIT_STREAM, self._seed) if shuffle else None
        training, validation = examples.split(
            fraction, seed, self._compiled()[1] == "cross_entropy"
        )
        return training, validation

    def _trainer(self, graph: Graph) -> Trainer:
        optimizer, loss = self._compiled()
        self._adopt(graph)
        network = graph.network_for(loss)
        return Trainer(
            self._device, network, self.parameters, self._dtype, optimizer, loss, self._accuracy
        )

    def _shuffle_seed(self) -> int:
        return (_first_shuffle_seed(self._seed) + self._epochs_trained) % 2**64

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "is_bound": self._bound_optimizer() is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_bound = state.pop("is_bound")
        super().__setstate__(state)
        if is_bound:  # not every pickler keeps two references to one array as one
            self._compiled()[0]._parameters = self.parameters

    def _bound_optimizer(self) -> optimizers.Optimizer | None:
        """The optimizer, if it holds state for these weights."""
        weights = [weight for layer in self._layers for weight in layer.weights]
        return self.optimizer if self.optimizer and self.optimizer._owns(weights) else None

    def _unbuild(self, layers: Sequence[Layer]) -> None:
        if optimizer := self._bound_optimizer():
            if optimizer.iterations:  # it has learnt something, which must be kept
                return
            optimizer._parameters, optimizer._slots = [], []
        super()._unbuild(layers)

    def _move_state(self, target: Device, parameters: list[Array]) -> None:
        if optimizer := self._bound_optimizer():
            optimizer._follow(parameters, target)


@functools.lru_cache(maxsize=64)
def _first_shuffle_seed(seed: int) -> int:
    return int(np.random.SeedSequence((SHUFFLE_STREAM, seed)).generate_state(1, np.uint64)[0])
