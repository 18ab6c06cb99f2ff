"""Reads a classifier's outputs and the true labels, for the report and the plots."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastnn._arrays import FLOAT64, first_where, numeric, real_number
from fastnn._device import CPU, Array, to_host
from fastnn._targets import class_labels


def host_numbers(values: object, name: str) -> Array:
    """`values` as a NumPy array of real numbers."""
    return numeric(CPU, values if values is None else to_host(values), name)


def _table(values: object, name: str) -> Array:
    """Finite float64 rows."""
    array = host_numbers(values, name).astype(FLOAT64)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"{name} needs one row for each example, but has shape {array.shape}")
    array = array.reshape(len(array), -1)
    if not np.isfinite(array).all():
        row, column = first_where(CPU, ~np.isfinite(array))
        raise ValueError(f"{name} has {array[row, column]} in row {row}")
    return array


def names_for(
    class_names: Iterable[object] | None, classes: int, or_more: bool = False
) -> list[str]:
    if isinstance(class_names, (str, dict, set)):
        raise TypeError("class_names must be a list, in the order of the class numbers")
    names = [str(name) for name in (range(classes) if class_names is None else class_names)]
    if len(names) < classes or (len(names) > classes and not or_more):
        raise ValueError(f"there are {classes} classes, but {len(names)} class_names")
    return names


@dataclass(frozen=True)
class Outputs:
    """A classifier's outputs with a column for each class, so two for a single output."""

    scores: Array
    """Probabilities, or log-odds, which keep their order where probabilities round to 1."""
    are_log_odds: bool
    chosen: Array
    """The predicted class numbers, or for multi-label outputs a table of booleans."""

    def probabilities(self, scores: Array) -> Array:
        return _sigmoid(scores) if self.are_log_odds else scores


def read_outputs(
    y_pred: object,
    from_logits: bool | None = None,
    threshold: float | None = None,
    multi_label: bool = False,
) -> Outputs:
    scores = _table(y_pred, "y_pred")
    is_outside = (scores < 0) | (scores > 1)
    if from_logits is None:
        from_logits = bool(is_outside.any())
    elif not from_logits and is_outside.any():
        row, column = first_where(CPU, is_outside)
        raise ValueError(f"y_pred has {scores[row, column]} in row {row}: not a probability")

    if not multi_label and scores.shape[1] > 1:
        if threshold is not None:
            raise ValueError("threshold is for a single output, or for multi-label outputs")
        chosen = scores.argmax(axis=1)
        return Outputs(_log_odds(scores, chosen) if from_logits else scores, from_logits, chosen)

    threshold = 0.5 if threshold is None else real_number(threshold, "threshold", 0, 1)
    chosen = (_sigmoid(scores) if from_logits else scores) > threshold
    if multi_label:
        return Outputs(scores, from_logits, chosen)
    both = np.hstack([-scores if from_logits else 1 - scores, scores])
    return Outputs(both, from_logits, chosen[:, 0].astype(np.int64))


def is_multi_label(y_true: object) -> bool:
    """Whether `y_true` has several columns, and a row that does not add up to 1."""
    targets = _table(y_true, "y_true")
    return bool(targets.shape[1] > 1 and (abs(targets.sum(axis=1) - 1) > 1e-2).any())


def read_labels(y_true: object, outputs: Outputs | None = None) -> Array:
    """The true classes, in the form of `outputs.chosen`."""
    targets = _table(y_true, "y_true")
    rows, columns = targets.shape
    classes = max(columns, math.floor(targets.max()) + 1, 1)
    if outputs is not None:
        expected_rows, classes = outputs.scores.shape
        multi_label = outputs.chosen.ndim == 2
        if rows != expected_rows:
            raise ValueError(f"y_true has {rows} rows, but y_pred has {expected_rows}")
        if columns != classes and (multi_label or columns > 1):
            raise ValueError(f"y_true has {columns} columns, but y_pred has {classes} classes")
        if multi_label:
            if (is_other := (targets != 0) & (targets != 1)).any():
                row, column = first_where(CPU, is_other)
                raise ValueError(
                    f"y_true has {targets[row, column]} in row {row}, but multi-label "
                    "targets are 0 or 1"
                )
            return targets == 1
    if columns == 1:
        return class_labels(CPU, targets[:, 0], classes)
    if is_multi_label(targets):
        raise ValueError("each row of y_true must be one class, or add up to 1")
    return targets.argmax(axis=1)


def _sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def _log_odds(logits: Array, best: Array) -> Array:
    """Each logit less the log-sum-exp of the others in its row."""
    top = np.arange(len(logits)), best
    shifted = logits - logits[top][:, None]
    shifted[top] = -np.inf
    rest = np.logaddexp.reduce(shifted, axis=1)
    others = np.exp(shifted)
    odds = shifted - np.log1p(others.sum(axis=1, keepdims=True) - others)
    odds[top] = -rest
    return odds
