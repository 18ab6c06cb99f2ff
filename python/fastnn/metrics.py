"""A classifier's report, computed by scikit-learn."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastnn._classes import Outputs, is_multi_label, names_for, read_labels, read_outputs
from fastnn._device import Array

try:
    from sklearn import metrics as _sklearn
except ImportError as error:
    raise ImportError("nn.metrics needs scikit-learn, which the extra 'all' installs") from error

__all__ = ["Average", "Curve", "Report", "classification_report"]


class Curve(NamedTuple):
    """One class against the rest. Where it is undefined it has no points, and `area` is NaN."""

    x: Array
    y: Array
    thresholds: Array
    """For each point, the lowest probability that counts as this class; inf where none does."""
    area: float


class Average(NamedTuple):
    precision: float
    recall: float
    f1: float


def classification_report(
    y_true: Array,
    y_pred: Array,
    class_names: Iterable[object] | None = None,
    *,
    from_logits: bool | None = None,
    multi_label: bool | None = None,
    threshold: float | None = None,
) -> Report:
    """Compares a model's outputs with the true classes.

    Args:
        y_true: Class numbers, one-hot or soft rows, or multi-label rows of 0 and 1.
        y_pred: What `predict` returned: a column for each class, or one column for two classes.
        from_logits: By default, `y_pred` is taken as logits if any value is outside [0, 1].
        multi_label: By default, true if a row of a `y_true` with columns does not add up to 1.
        threshold: The probability that a single or multi-label output must exceed; 0.5 by default.
    """
    if np.shape(y_pred)[1:] in ((), (1,)) and read_labels(y_true).max() > 1:
        raise ValueError(
            "y_pred has one column, but y_true has more than two classes: "
            "pass the model's outputs, without argmax"
        )
    if multi_label is None:
        multi_label = is_multi_label(y_true)
    outputs = read_outputs(y_pred, from_logits, threshold, multi_label)
    names = names_for(class_names, outputs.scores.shape[1])
    return Report(read_labels(y_true, outputs), outputs, names)


class Report:
    """What `classification_report` returns. Each array and list has an entry for each class.

    Attributes:
        confusion_matrix: Counts by `[true, predicted]`; if multi-label, a 2x2 table for each label.
        accuracy: The share of rows that are right, if multi-label in every label.
        precision, recall, f1: 0 where they would be 0 / 0.
        support: The number of true examples.
        macro, weighted: Means over the classes that occur or are predicted: plain, and by support.
    """

    def __init__(self, labels: Array, outputs: Outputs, class_names: list[str]):
        self._labels, self._outputs = labels, outputs
        self.class_names = class_names
        self.multi_label: bool = labels.ndim == 2
        classes, pair = np.arange(len(class_names)), (labels, outputs.chosen)
        count = _sklearn.confusion_matrix
        if self.multi_label:
            if len(classes) < 2:
                raise ValueError("multi_label needs at least two outputs")
            count = _sklearn.multilabel_confusion_matrix
        self.confusion_matrix: Array = count(*pair, labels=classes)
        self.accuracy = float(_sklearn.accuracy_score(*pair))

        scores = functools.partial(_sklearn.precision_recall_fscore_support, *pair, zero_division=0)
        self.precision, self.recall, self.f1, support = scores(labels=classes, average=None)
        self.support: Array = support.astype(np.int64)
        seen = np.flatnonzero(np.any(pair, axis=(0, 1))) if self.multi_label else np.unique(pair)
        self.macro, self.weighted = (
            Average(*map(float, scores(labels=seen if len(seen) else classes, average=kind)[:3]))
            for kind in ("macro", "weighted")
        )

    @functools.cached_property
    def roc(self) -> list[Curve]:
        """The true positive rate (`y`) against the false positive rate (`x`)."""
        return [self._roc(*self._against_rest(index)) for index in range(len(self.class_names))]

    @functools.cached_property
    def pr(self) -> list[Curve]:
        """Precision (`y`) against recall (`x`). The area is the average precision."""
        return [self._pr(*self._against_rest(index)) for index in range(len(self.class_names))]

    @property
    def roc_auc(self) -> Array:
        return np.array([curve.area for curve in self.roc])

    @property
    def average_precision(self) -> Array:
        return np.array([curve.area for curve in self.pr])

    def _against_rest(self, index: int) -> tuple[Array, Array]:
        is_class = self._labels[:, index] if self.multi_label else self._labels == index
        return is_class, self._outputs.scores[:, index]

    def _roc(self, is_class: Array, scores: Array) -> Curve:
        if is_class.all() or not is_class.any():
            return _undefined()
        x, y, thresholds = _sklearn.roc_curve(is_class, scores)
        return Curve(x, y, self._thresholds(thresholds[1:]), float(_sklearn.auc(x, y)))

    def _pr(self, is_class: Array, scores: Array) -> Curve:
        if not is_class.any():
            return _undefined()
        y, x, thresholds = _sklearn.precision_recall_curve(is_class, scores)
        area = float(_sklearn.average_precision_score(is_class, scores))
        return Curve(x[::-1], y[::-1], self._thresholds(thresholds[::-1]), area)

    def _thresholds(self, scores: Array) -> Array:
        return np.concatenate([[np.inf], self._outputs.probabilities(scores)])

    def __repr__(self) -> str:
        areas = self.roc_auc, self.average_precision
        columns = self.precision, self.recall, self.f1, *areas, self.support
        classes = [_cells(*row) for row in zip(self.class_names, *columns, strict=True)]
        means = [
            _cells(title, *mean, *(_mean(area, weights) for area in areas), self.support.sum())
            for title, mean, weights in (
                ("macro mean", self.macro, np.ones(len(classes))),
                ("weighted mean", self.weighted, self.support),
            )
        ]
        rows = [["", "precision", "recall", "F1", "ROC AUC", "PR AUC", "support"], *classes, *means]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
        ]
        title = "rows with every label right" if self.multi_label else "accuracy"
        total = f"{title}: {self.accuracy:.4f} of {len(self._labels):,}"
        return "\n".join([*lines[:-2], "", *lines[-2:], "", total])


def _undefined() -> Curve:
    return Curve(np.empty(0), np.empty(0), np.empty(0), math.nan)


def _mean(values: Array, weights: Array) -> float:
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=weights[known])) if known.any() else math.nan


def _cells(name: str, *numbers: Any) -> list[str]:
    *scores, support = numbers
    return [name, *("-" if math.isnan(s) else f"{s:.4f}" for s in scores), f"{support:,}"]
