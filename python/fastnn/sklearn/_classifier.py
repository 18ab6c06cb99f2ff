"""The classifier."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.metaestimators import available_if

from fastnn import losses
from fastnn._device import Array
from fastnn.sklearn._estimator import Estimator
from fastnn.sklearn._labels import indicators, numbered, renumbered
from fastnn.sklearn._objective import Form
from fastnn.sklearn._parameters import require_one_of


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """scikit-learn's `MLPClassifier`, with its parameters and attributes, on fastnn's kernels.

    It also takes:

    Args:
        activation: Any of fastnn's too, such as "gelu" or "leaky_relu".
        loss: "log_loss", "perceptron", or a function of the targets (0 or 1 for each output) and
            the probabilities that returns value and gradient.
        class_weight: "balanced", or a dict from labels to factors on their rows' weights.
        dropout: The share of each hidden layer's outputs that a training step drops.
        device: "cpu", "cuda" or "cuda:N".
    """

    hidden_layer_sizes: Iterable[int] | int = (100,)
    activation: str = "relu"
    _: KW_ONLY
    loss: Any = "log_loss"
    class_weight: Any = None

    @available_if(Estimator._takes_steps)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None
    ) -> MLPClassifier:
        """Trains for one epoch. The first call needs `classes`: every label that may come."""
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("the first call to partial_fit needs classes: all possible labels")
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit sees too few rows for class_weight='balanced': pass a dict, with the "
                "factors from sklearn.utils.class_weight.compute_class_weight"
            )
        return self._fit(X, y, sample_weight, True, classes)

    def predict(self, X: Any) -> Array:
        """Each row's label, or for multi-label targets a 0 or 1 for each label."""
        chosen = self._choose(self._outputs(X))
        return (
            chosen.astype(int) if self._is_multilabel else self.classes_.take(chosen, mode="clip")
        )

    def _has_probabilities(self) -> bool:
        if self.loss == "perceptron":
            raise AttributeError("loss='perceptron' gives no probabilities")
        return True

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """A column of probabilities for each of `classes_`."""
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which stays finite where a probability rounds to 0."""
        logits = self._outputs(X, logits=True)
        if self.out_activation_ == "softmax":
            return log_softmax(logits, axis=1)
        return log_expit(np.hstack([-logits, logits]) if logits.shape[1] == 1 else logits)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _choose(self, outputs: Array) -> Array:
        """Class numbers, or a yes or no for each label."""
        if outputs.shape[1] > 1 and not self._is_multilabel:
            return outputs.argmax(axis=1)
        is_yes = outputs > (0 if self.out_activation_ == "identity" else 0.5)
        return is_yes if self._is_multilabel else is_yes[:, 0].view(np.uint8)

    def _read_targets(
        self, y: Array, is_first: bool, is_partial: bool, classes: Any
    ) -> tuple[Array, int, Form]:
        is_multilabel = y.ndim == 2
        found, targets = (np.arange(y.shape[1]), indicators(y)) if is_multilabel else numbered(y)
        listed = found if classes is None or is_multilabel else np.unique(classes)
        if is_first:
            self.classes_, self._is_multilabel = listed, is_multilabel
        elif is_multilabel != self._is_multilabel:
            raise ValueError(
                f"y has shape {y.shape}, but the classifier was fitted on "
                f"{'a column for each label' if self._is_multilabel else 'one label for each row'}"
            )
        elif (classes is not None or not is_partial) and not np.array_equal(listed, self.classes_):
            raise ValueError(
                f"{'classes' if is_partial else 'with warm_start, y'} must hold the same classes "
                f"as before, {self.classes_.tolist()}, but has {listed.tolist()}"
            )
        count = len(self.classes_)
        if not is_multilabel and not np.array_equal(found, self.classes_):
            targets = renumbered(found, targets, self.classes_)
        is_exclusive = count > 2 and not is_multilabel
        outputs = count if is_exclusive or is_multilabel else 1
        form = self._form(outputs, is_exclusive)
        if is_exclusive and form.loss.name != "cross_entropy":
            targets = targets[:, None] == np.arange(count)
        return targets, outputs, form

    def _form(self, outputs: int, is_exclusive: bool) -> Form:
        if not isinstance(self.loss, str):
            loss = losses.get(self.loss)
            return Form(loss, "softmax" if is_exclusive else "logistic")
        require_one_of(self.loss, "loss", ("log_loss", "perceptron"), ", or pass a function")
        if self.loss == "perceptron":
            return Form(losses.Perceptron(), "identity", outputs)
        if is_exclusive:
            return Form(losses.CrossEntropy(), "softmax")
        return Form(losses.BinaryCrossentropy(), "logistic", outputs)

    def _with_class_weight(self, targets: Array, weights: Array | None) -> Array | None:
        given = self.class_weight
        if given is None:
            return weights
        if self._is_multilabel:
            factors = compute_sample_weight(given, targets.astype(int))
        elif given == "balanced":
            codes = self._truth(targets)
            totals = np.bincount(codes, weights)
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, 1)[codes]
        elif isinstance(given, dict):
            table = compute_class_weight(given, classes=self.classes_, y=self.classes_)
            factors = table[self._truth(targets)]
        else:
            raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {given!r}")
        return factors if weights is None else factors * weights

    def _truth(self, targets: Array) -> Array:
        """What `_choose` should give for the model's `targets`."""
        if targets.ndim == 1 or self._is_multilabel:
            return targets
        return targets.argmax(axis=1) if targets.shape[1] > 1 else targets[:, 0].astype(np.int64)

    def _held_out_score(self, outputs: Array, targets: Array, weights: Array | None) -> float:
        is_right = self._choose(outputs) == self._truth(targets)
        return float(np.average(is_right.reshape(len(targets), -1).all(axis=1), weights=weights))
