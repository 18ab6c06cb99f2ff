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
from fastnn._device import CPU, Array, device_of
from fastnn._training import diverged
from fastnn.sklearn._estimator import Estimator
from fastnn.sklearn._objective import Form
from fastnn.sklearn._parameters import require_one_of

_OURS = {"absolute_error": "mae", "mae": "mae", "mse": "mse", "huber": "huber"}
_TINY = 1e-30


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
        return targets, targets.shape[1], self._form(targets.shape[1])

    def _form(self, outputs: int) -> Form:
        if not callable(self.loss):
            names = ("squared_error", "poisson", *_OURS)
            require_one_of(self.loss, "loss", names, ", or pass a function")
        if self.loss == "squared_error":
            loss = losses.MeanSquaredError()
            return Form(loss, "identity", outputs / 2, averages_outputs=outputs > 1)
        if self.loss == "poisson":
            return Form(losses.Poisson(), "exp", exact=losses.CustomLoss(_half_deviance))
        ours = losses.get(self.loss if callable(self.loss) else _OURS[self.loss])
        return Form(ours, "exp" if ours.name == "poisson" else "identity")

    def _held_out_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        if not np.isfinite(outputs).all():
            raise diverged("the predictions for the held-out rows")
        return float(r2_score(targets, outputs, sample_weight=weights))


def _half_deviance(counts: Array, rates: Array) -> tuple[Array, Array]:
    """scikit-learn's Poisson loss: 0 for exact predictions, and with no 1e-7 on the rate."""
    xp = device_of(rates).xp
    with np.errstate(all="ignore"):  # the trainer reports a loss that is not finite
        ratios = counts / xp.maximum(rates, _TINY)
        terms = counts * xp.log(xp.maximum(ratios, _TINY)) - counts + rates
    return terms.sum(axis=1), 1 - ratios
