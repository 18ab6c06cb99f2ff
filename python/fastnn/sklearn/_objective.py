"""scikit-learn's objective and update rules, expressed through our `Trainer`.

A batch of total weight W minimises `(sum of weight * row's loss + alpha / 2 * |kernels|^2) / W`.
Ours is a mean over rows, of a loss that is `Form.scale` times smaller. So

- each row's weight is multiplied by its batch's rows over W, and the penalty divided by W;
- the whole objective is trained at 1 / scale of its size. SGD makes up for that with its rate,
  and Adam with its epsilon.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastnn import _cpu, _report
from fastnn._device import Array
from fastnn._examples import Examples
from fastnn._scores import Metrics
from fastnn.layers import Dense
from fastnn.losses import Loss
from fastnn.models import Sequential
from fastnn.optimizers import Adam
from fastnn.regularizers import L2

_BARE_LOSS = "huber"  # a Trainer takes any loss's name to mean its own, without the penalties


class Form(NamedTuple):
    """How one of scikit-learn's losses follows from one of ours."""

    loss: Loss
    out_activation: str
    scale: float = 1.0
    """Its gradient over ours."""
    exact: Loss | None = None
    """Trains in place of `loss`, where that is only close to it."""
    averages_outputs: bool = False
    """It descends on the sum of the outputs' squared errors, but reports their mean."""


class Objective:
    """Passes of a compiled model over `examples`, which are on the CPU with float64 weights."""

    def __init__(
        self, model: Sequential, form: Form, examples: Examples, alpha: float, batch_size: int
    ):
        self.rows = len(examples)
        self._model, self._form, self._batch_size = model, form, batch_size
        self._given = examples
        self._starts = np.arange(0, self.rows, batch_size)
        self._sizes = np.minimum(batch_size, self.rows - self._starts)
        _penalize(model, alpha / (2 * form.scale * batch_size))

        self.trainer = model._trainer(model._built_graph())
        self.trainer.edit_steps = self._edit_steps
        self.trainer.loss = form.exact or form.loss
        self._excess = 0.0  # the share of the loss without its penalty that is not reported
        if form.averages_outputs:
            self.trainer.metrics = Metrics([_BARE_LOSS])
            self._excess = 1 - 1 / self.trainer.graph.outputs
        self._examples = replace(examples, weights=None).moved_to(model._device)
        self._is_weighed_in_order = False

    def run(self, shuffle: bool) -> float:
        """Takes a step on each batch, and returns the mean of the losses that they met."""
        model, trainer = self._model, self.trainer
        seed = model._shuffle_seed() if shuffle and len(self._starts) > 1 else None
        if not self._is_weighed_in_order:
            self._weigh(seed)
        self._first_step = trainer.optimizer.iterations
        with _report.progress_bar("", self.rows, 0) as progress:
            scores = model._train(trainer, (self._examples,), self._batch_size, seed, progress)
        model._epochs_trained += 1
        return self._form.scale * (scores["loss"] - self._excess * scores.get(_BARE_LOSS, 0))

    def _weigh(self, seed: int | None) -> None:
        """Works out what depends on which rows share a batch."""
        given = self._given
        self._is_weighed_in_order = seed is None or given.weights is None
        if given.weights is None:
            self._penalties = self._batch_size / self._sizes
            return
        rows: Array = slice(None) if given.subset is None else given.subset
        if seed is not None:
            order = _cpu.shuffled(self.rows, seed, 0, self.rows)
            rows = order if given.subset is None else rows[order]
        ordered = given.weights[rows]
        totals = np.add.reduceat(ordered, self._starts)
        inverses = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        shares = ordered * np.repeat(self._sizes * inverses, self._sizes)
        weights = np.zeros(len(given.weights), self.trainer.dtype)
        weights[rows] = shares
        self._examples.weights = self._examples.home.take(weights)
        self._penalties = self._batch_size * inverses

    def _edit_steps(self, table: Array, taken: int) -> None:
        first, optimizer = taken - self._first_step, self.trainer.optimizer
        table[:, 2] = self._penalties[first : first + len(table)]
        if isinstance(optimizer, Adam):  # scikit-learn adds epsilon before the bias correction
            steps = np.arange(taken + 1, taken + 1 + len(table))
            table[:, 1] /= np.sqrt(1 - optimizer.beta_2**steps)


def _penalize(model: Sequential, factor: float) -> None:
    for layer in model.layers:
        if isinstance(layer, Dense):
            present = layer.kernel_regularizer
            if (present.l2 if present else 0) != factor:  # a change makes the networks anew
                layer.kernel_regularizer = L2(factor)
