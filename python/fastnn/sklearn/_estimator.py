"""What fitting a classifier and a regressor have in common."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import validate_data

from fastnn._arrays import FLOAT32, FLOAT64
from fastnn._device import CPU, Array
from fastnn._examples import Examples, read_features
from fastnn._labelling import add_targets, add_weights
from fastnn._sparse import is_sparse
from fastnn._structure import SPLIT_STREAM
from fastnn.models import Sequential
from fastnn.sklearn._descent import Descent, Pace
from fastnn.sklearn._network import Design, build, rebuild, starting_weights
from fastnn.sklearn._objective import Form, Objective
from fastnn.sklearn._parameters import ACTIVATIONS
from fastnn.sklearn._weights import FEATURE_CHECKS, Weights

_Self = TypeVar("_Self", bound="Estimator")
_AUTO_BATCH_SIZE = 200
_RECORD = ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_", "_pace")


class Estimator(Weights):
    n_iter_: int
    t_: int
    loss_: float
    loss_curve_: list[float]
    # Each of these is None under the other kind of stopping.
    best_loss_: Any
    validation_scores_: Any
    best_validation_score_: Any

    _stalled: int
    """How many epochs in a row have gained less than `tol`."""
    _pace: Pace | None = None

    def fit(self: _Self, X: Any, y: Any, sample_weight: Any = None) -> _Self:
        """Trains from new weights, or with `warm_start` from the present ones."""
        return self._fit(X, y, sample_weight, is_partial=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read_targets(
        self, y: Array, is_first: bool, is_partial: bool, classes: Any
    ) -> tuple[Array, int, Form]:
        """The targets for the model, its number of outputs, and its loss."""
        raise NotImplementedError

    def _with_class_weight(self, targets: Array, weights: Array | None) -> Array | None:
        return weights

    def _held_out_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        raise NotImplementedError

    def _takes_steps(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'")
        return True

    def _fit(
        self: _Self, X: Any, y: Any, sample_weight: Any, is_partial: bool, classes: Any = None
    ) -> _Self:
        self._check_parameters()
        if is_partial and self.early_stopping:
            raise ValueError("partial_fit runs one epoch, so it cannot use early_stopping=True")
        is_first = not (self.__sklearn_is_fitted__() and (self.warm_start or is_partial))
        earlier = dict(self.__dict__)
        try:
            X, y = self._read(X, y, is_first, is_partial)
            try:
                self._train(X, y, sample_weight, is_first, is_partial, classes)
            except ValueError:
                self._require_finite(X)
                raise
            except FloatingPointError as error:
                raise ValueError(str(error)) from None  # the kind that scikit-learn raises
        except BaseException:
            if is_first:
                self.__dict__ = earlier
            raise
        return self

    def _read(self, X: Any, y: Any, is_first: bool, is_partial: bool) -> tuple[Any, Array]:
        # Shuffled rows of a column-major table are slow to gather, so a copy soon pays.
        order = None if is_partial or self.max_iter == 1 else "C"
        X, y = validate_data(
            self, X, y, reset=is_first, multi_output=True, order=order, **FEATURE_CHECKS
        )
        y = y.toarray() if is_sparse(y) else y
        return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _train(
        self, X: Any, y: Array, sample_weight: Any, is_first: bool, is_partial: bool, classes: Any
    ) -> None:
        targets, outputs, form = self._read_targets(y, is_first, is_partial, classes)
        model = self._model_for(X, outputs, form, is_first)
        examples = self._examples(model, X, targets, sample_weight, form)
        try:
            if self.device != "cpu":
                model.to(self.device)
            with model._device:
                if self.solver == "lbfgs":
                    from fastnn.sklearn import _lbfgs

                    model.compile(_lbfgs.gradient_recorder(), form.loss)
                    objective = Objective(model, form, examples, self.alpha, len(examples))
                    self._pace = None
                    _lbfgs.solve(self, objective, form.scale)
                    model.compile("adam", form.loss)  # so that `model_.fit` would learn
                else:
                    self._descent(model, form, X, examples, is_partial).run(is_partial)
        finally:
            self._adopt(model)

    def _model_for(self, X: Any, outputs: int, form: Form, is_first: bool) -> Sequential:
        """A new model or the present one, on the CPU."""
        widths = [X.shape[1], *self._hidden_sizes(), outputs]
        design = Design(ACTIVATIONS[self.activation], form.out_activation, self.dropout)
        if is_first:
            random = check_random_state(self.random_state)
            weights = starting_weights(widths, design.activation, random)
            dtype = FLOAT32 if X.dtype == FLOAT32 and self.solver != "lbfgs" else FLOAT64
            model = build(design, weights, dtype, int(random.randint(2**31 - 1)))
            for name in _RECORD:
                self.__dict__.pop(name, None)
            self.n_iter_ = self.t_ = 0
        else:
            model = self._current_model()
            present = [len(kernel) for kernel in self.coefs_] + [len(self.intercepts_[-1])]
            if present != widths:
                raise ValueError(
                    f"training cannot go on from layers of sizes {present}, as hidden_layer_sizes "
                    f"and the data ask for {widths}"
                )
            if design != self._design:
                model = rebuild(model, design, model.parameters)
        self._design, self.out_activation_ = design, form.out_activation
        self.n_layers_, self.n_outputs_ = len(widths), outputs
        self._adopt(model)
        return model

    def _examples(
        self, model: Sequential, X: Any, targets: Array, sample_weight: Any, form: Form
    ) -> Examples:
        dtype, shape = model._dtype, (self.n_outputs_,)
        examples = replace(read_features(X, CPU, dtype), name="X")
        add_targets(examples, targets, shape, dtype, form.loss.name, model._metrics)
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(len(examples), sample_weight)
        if sample_weight is not None:
            add_weights(examples, sample_weight, FLOAT64)
        weights = self._with_class_weight(examples.targets, examples.weights)
        if weights is not None:
            add_weights(examples, weights, FLOAT64)
            if not weights.any():
                raise ValueError("every row's weight is zero, so there is nothing to learn from")
        return examples

    def _descent(
        self, model: Sequential, form: Form, X: Any, examples: Examples, is_partial: bool
    ) -> Descent:
        validate = None
        if self.early_stopping:
            examples, validate = self._hold_out(model, form, X, examples)
        rows, size = len(examples), self.batch_size
        if isinstance(size, str):
            size = _AUTO_BATCH_SIZE
        elif size > rows:
            warnings.warn(f"batch_size={size} is cut to the {rows} training rows", stacklevel=5)
        pace = self._pace
        if not (is_partial and pace is not None and pace.resume(model, self.solver, form.scale)):
            pace = self._pace = Pace(self, form.scale)
        model.compile(pace.optimizer, form.loss)
        objective = Objective(model, form, examples, self.alpha, min(int(size), rows))
        return Descent(self, model, objective, pace, validate)

    def _hold_out(
        self, model: Sequential, form: Form, X: Any, examples: Examples
    ) -> tuple[Examples, Callable[[], float]]:
        """The rows to train on, and a function that scores the model on the others."""
        rows = len(examples)
        count = math.ceil(rows * self.validation_fraction)
        if not 2 <= count < rows:
            raise ValueError(
                f"validation_fraction={self.validation_fraction} holds out {count} of {rows} "
                "samples, but early_stopping needs at least 2, and 1 to train on"
            )
        training, held = examples.split(count / rows, (SPLIT_STREAM, model.seed), form.loss.name)
        features, targets, weights = (
            array if array is None else array[held.subset]
            for array in (X, examples.targets, examples.weights)
        )
        if weights is not None and not weights.any():
            raise ValueError("every row that early_stopping holds out has a weight of zero")
        return training, lambda: self._held_out_score(model.predict(features), targets, weights)
