"""The solvers "adam" and "sgd": their learning rates, their record, and when they stop."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from sklearn.exceptions import ConvergenceWarning

from fastnn._device import Array
from fastnn._training import EpochGuard
from fastnn.models import Sequential
from fastnn.optimizers import SGD, Adam
from fastnn.optimizers._rules import _SMALLEST_EPSILON
from fastnn.sklearn._objective import Objective

if TYPE_CHECKING:
    from fastnn.sklearn._estimator import Estimator

_LOWEST_ADAPTIVE_RATE = 1e-6
_ADAPTIVE_DIVISOR = 5


class Pace:
    """An optimizer and its rate. `fit` makes a new one, and `partial_fit` carries on with it."""

    def __init__(self, settings: Estimator, scale: float):
        self._solver, self._scale = settings.solver, scale
        self.rate = self._first_rate = float(settings.learning_rate_init)
        self._power = settings.power_t
        self._mode = settings.learning_rate if self._solver == "sgd" else "constant"
        self.optimizer: SGD | Adam
        if self._solver == "sgd":
            momentum = min(float(settings.momentum), math.nextafter(1, 0))  # SGD refuses 1
            self.optimizer = SGD(self.rate * scale, momentum, nesterov=settings.nesterovs_momentum)
        else:
            epsilon = max(settings.epsilon / scale, _SMALLEST_EPSILON)
            self.optimizer = Adam(self.rate, settings.beta_1, settings.beta_2, epsilon)

    def resume(self, model: Sequential, solver: str, scale: float) -> bool:
        """Gives the optimizer's state to `model`, if it suits it."""
        optimizer, parameters = self.optimizer, model.parameters
        if (solver, scale) != (self._solver, self._scale):
            return False
        if [p.shape for p in optimizer._parameters] != [p.shape for p in parameters]:
            return False
        if not optimizer._owns(parameters):
            optimizer._follow(parameters, model._device)
        return True

    def end_epoch(self, rows_seen: int) -> None:
        if self._mode == "invscaling":
            self._set_rate(self._first_rate / (rows_seen + 1) ** self._power)

    def slow_down(self) -> bool:
        """Answers a lack of progress with a lower rate, if the mode allows one."""
        if self._mode != "adaptive" or self.rate <= _LOWEST_ADAPTIVE_RATE:
            return False
        self._set_rate(self.rate / _ADAPTIVE_DIVISOR)
        return True

    def _set_rate(self, rate: float) -> None:
        # scikit-learn's velocity holds past rates. Ours is multiplied by the present one.
        for slot in self.optimizer._slots:
            for velocity in slot:
                velocity *= self.rate / rate
        self.rate, self.optimizer.learning_rate = rate, rate * self._scale


class Descent:
    """One call of `fit` or `partial_fit`, which keeps its record on the estimator.

    Args:
        validate: Scores the model on held-out rows, for early stopping.
    """

    def __init__(
        self,
        estimator: Estimator,
        model: Sequential,
        objective: Objective,
        pace: Pace,
        validate: Callable[[], float] | None,
    ):
        self._estimator, self._model, self._objective = estimator, model, objective
        self._pace, self._validate = pace, validate
        self._best_weights: list[Array] | None = None

    def run(self, is_partial: bool) -> None:
        estimator = self._estimator
        guard = EpochGuard(self._objective.trainer, self._model, ("_epochs_trained", "_draws"))
        self._open_record()
        earlier = len(estimator.loss_curve_)
        try:
            for epoch in range(1 if is_partial else estimator.max_iter):
                with guard:
                    loss = self._objective.run(estimator.shuffle)
                    score = self._validate() if self._validate else None
                estimator.n_iter_ = epoch + 1
                self._record(loss, score)
                self._pace.end_epoch(estimator.t_)
                if estimator._stalled > estimator.n_iter_no_change and not self._recover():
                    return
        except KeyboardInterrupt:
            if len(estimator.loss_curve_) == earlier:  # returning would pass for a fit
                raise
            warnings.warn("training was interrupted: the finished epochs are kept", stacklevel=5)
            return
        finally:
            if self._best_weights is not None:
                self._model.set_weights(self._best_weights)
        if not is_partial:
            warnings.warn(
                f"training had not converged after max_iter={estimator.max_iter} epochs",
                ConvergenceWarning,
                stacklevel=5,
            )

    def _open_record(self) -> None:
        """Starts the record, or suits an earlier one to this call's kind of stopping."""
        estimator = self._estimator
        if not hasattr(estimator, "loss_curve_"):
            estimator.loss_curve_, estimator._stalled = [], 0
            estimator.best_loss_ = estimator.validation_scores_ = None
            estimator.best_validation_score_ = None
        if self._validate is None:
            if estimator.best_loss_ is None:
                estimator.best_loss_, estimator._stalled = math.inf, 0
        elif estimator.validation_scores_ is None:
            estimator.validation_scores_, estimator._stalled = [], 0
            estimator.best_validation_score_ = -math.inf
        else:  # the rows or the weights may have changed since the best score was measured
            estimator.best_validation_score_ = self._validate()
            self._best_weights = self._model.get_weights()

    def _record(self, loss: float, score: float | None) -> None:
        estimator = self._estimator
        estimator.loss_ = loss
        estimator.loss_curve_.append(loss)
        estimator.t_ += self._objective.rows
        self._say(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")
        if score is None:
            has_stalled = loss > estimator.best_loss_ - estimator.tol
            estimator.best_loss_ = min(estimator.best_loss_, loss)
        else:
            estimator.validation_scores_.append(score)
            self._say(f"Validation score: {score:f}")
            has_stalled = score < estimator.best_validation_score_ + estimator.tol
            if score > estimator.best_validation_score_:
                estimator.best_validation_score_ = score
                self._best_weights = self._model.get_weights()
        estimator._stalled = estimator._stalled + 1 if has_stalled else 0

    def _recover(self) -> bool:
        """Whether training goes on, now that it has stalled."""
        estimator, goes_on = self._estimator, self._pace.slow_down()
        self._say(
            f"{estimator._stalled} epochs in a row gained less than tol={estimator.tol:g}: "
            + (f"the learning rate is now {self._pace.rate:g}" if goes_on else "stopping")
        )
        if goes_on:
            estimator._stalled = 0
        return goes_on

    def _say(self, line: str) -> None:
        if self._estimator.verbose:
            print(line)
