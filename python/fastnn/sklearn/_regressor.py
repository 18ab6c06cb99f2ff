"""The regressor."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from fastnn import losses
from fastnn._arrays import numeric
from fastnn._device import CPU, Array
from fastnn._training import diverged
from fastnn.sklearn._estimator import Estimator
from fastnn.sklearn._objective import Form
from fastnn.sklearn._parameters import require_one_of

_OURS = {"absolute_error": "mae", "mae": "mae", "mse": "mse", "huber": "huber"}


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """scikit-learn's `MLPRegressor`, with its parameters and attributes, on fastnn's kernels.

    It also takes:

    Args:
        loss: Beside "squared_error" and "poisson": "absolute_error", "huber", an object such as
            `nn.Huber(2.0)`, or a function of targets and predictions that returns value and
            gradient.
        activation: Any of fastnn's too, such as "gelu" or "leaky_relu".
        dropout: The share of each hidden layer's outputs that a training step drops.
        device: "cpu", "cuda" or "cuda:N".
    """

    loss: Any = "squared_error"
    hidden_layer_sizes: Iterable[int] | int = (100,)
    activation: str = "relu"

    @available_if(Estimator._takes_steps)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> MLPRegressor:
        """Trains for one epoch."""
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Array:
        """A number for each row, or with several outputs a row of them."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _read_targets(
        self, y: Array, is_first: bool, is_partial: bool, classes: Any
    ) -> tuple[Array, int, Form]:
        targets = numeric(CPU, y, "y").reshape(len(y), -1)
        return targets, targets.shape[1], self._form(targets)

    def _form(self, targets: Array) -> Form:
        outputs = targets.shape[1]
        if not callable(self.loss):
            names = ("squared_error", "poisson", *_OURS)
            require_one_of(self.loss, "loss", names, ", or pass a function")
        if self.loss == "squared_error":
            loss = losses.MeanSquaredError()
            return Form(loss, "identity", outputs / 2, averages_outputs=outputs > 1)
        if self.loss == "poisson":  # half the deviance, which is 0 where predictions are exact
            counts = targets.astype(np.float64)
            offsets = counts * (np.log(np.where(counts > 0, counts, 1)) - 1)
            return Form(losses.Poisson(), "exp", outputs, offsets.sum(axis=1))
        ours = losses.get(self.loss if callable(self.loss) else _OURS[self.loss])
        return Form(ours, "exp" if ours.name == "poisson" else "identity")

    def _held_out_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        if not np.isfinite(outputs).all():
            raise diverged("the predictions for the held-out rows")
        return float(r2_score(targets, outputs, sample_weight=weights))
