"""A fitted estimator's weights, and the predictions that follow from them.

`coefs_` and `intercepts_` are plain lists, and always decide. After a fit their arrays are the
model's own. While the user has put others in their place, each use makes a model from them, so
that the arrays that were taken out stay as they are.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_is_fitted, validate_data

from fastnn._arrays import FLOAT32, FLOAT64
from fastnn._device import Array
from fastnn.models import Sequential
from fastnn.sklearn._network import Design, rebuild, twin_on
from fastnn.sklearn._parameters import Parameters

_READ_IN_PLACE = (FLOAT64, FLOAT32, np.dtype(np.uint8))  # any other becomes the first
FEATURE_CHECKS = {"accept_sparse": "csr", "dtype": _READ_IN_PLACE, "ensure_all_finite": False}
"""The kernels notice a feature that is not finite as they read it, which saves a pass."""


class Weights(Parameters):
    coefs_: list[Array]
    intercepts_: list[Array]
    _model: Sequential
    _design: Design

    @property
    def model_(self) -> Sequential:
        """The network, to save or export. It is on the CPU, and shares `coefs_`'s memory."""
        self._adopt(self._current_model())
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__():  # not every pickler keeps two references as one array
            state["_model"] = self._current_model()
            del state["coefs_"], state["intercepts_"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__():
            self._adopt(self._model)

    def _adopt(self, model: Sequential) -> None:
        self._model = model if model.device == "cpu" else model.to("cpu")
        self.coefs_, self.intercepts_ = model.parameters[::2], model.parameters[1::2]

    def _current_model(self) -> Sequential:
        """A model with the weights that `coefs_` and `intercepts_` hold now."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        model, kernels, biases = self._model, self.coefs_, self.intercepts_
        if len(kernels) != len(biases):
            raise ValueError(f"coefs_ has {len(kernels)} layers, but intercepts_ {len(biases)}")
        live = model.parameters
        weights = [weight for pair in zip(kernels, biases, strict=True) for weight in pair]
        if len(weights) == len(live) and all(map(operator.is_, weights, live)):
            return model
        try:
            return rebuild(model, self._design, weights)
        except ValueError as error:
            raise ValueError(f"in coefs_ and intercepts_, taken in turns, {error}") from None

    def _outputs(self, X: Any, logits: bool = False) -> Array:
        model = self._current_model()
        if logits:
            design = self._design._replace(out_activation="identity")
            model = rebuild(model, design, model.parameters)
        if not self._is_plain(X):
            X = validate_data(self, X, reset=False, **FEATURE_CHECKS)
        try:
            return (model if self.device == "cpu" else twin_on(self.device, model)).predict(X)
        except ValueError:
            self._require_finite(X)
            raise

    def _is_plain(self, X: Any) -> bool:
        """Whether scikit-learn's checks, which take far longer than a few rows, would pass X on."""
        return (
            type(X) is np.ndarray
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
            and X.dtype in _READ_IN_PLACE
            and "feature_names_in_" not in self.__dict__
        )

    def _require_finite(self, X: Any) -> None:
        """Raises the error that scikit-learn's users expect, if it applies."""
        assert_all_finite(X, input_name="X", estimator_name=type(self).__name__)
