"""Estimators for raw tables: scikit-learn's interface to `fastnn.tables`."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fastnn._device import Array
from fastnn.saving._atomic import FilePath
from fastnn.tables._model import TableModel
from fastnn.tables._table import Column, Table, as_table, counted
from fastnn.tables._targets import Target, read_numbers
from fastnn.tables._training import Settings, train

_Self = TypeVar("_Self", bound="_TableEstimator")


@dataclass(eq=False, repr=False, kw_only=True)
class _TableEstimator(BaseEstimator):  # type: ignore[misc]
    hidden_layer_sizes: Sequence[int] | int = Settings.hidden
    dropout: float = Settings.dropout
    weight_decay: float = Settings.weight_decay
    learning_rate_init: float = Settings.learning_rate
    batch_size: int | str = "auto"
    max_iter: int = Settings.epochs
    validation_fraction: float = Settings.validation_fraction
    n_iter_no_change: int = Settings.patience
    drop: Sequence[str] = ()
    categories: Sequence[str] = ()
    numbers: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    random_state: Any = None
    device: str = "cpu"
    verbose: bool = False

    def fit(self: _Self, X: Any, y: Any, sample_weight: Any = None) -> _Self:
        """Learns the preprocessing and the network from a DataFrame or a list of dicts."""
        table = self._table(X)
        name = getattr(y, "name", None)
        if not isinstance(getattr(y, "dtype", None), np.dtype):
            y = np.asarray(y, object)  # else pandas' nullable integers would become floats
        y = column_or_1d(y, warn=True)
        weights = None if sample_weight is None else column_or_1d(sample_weight, dtype=np.float64)
        check_consistent_length(table.places, y, weights)
        if not len(y):
            raise ValueError("the table has no rows")
        if not table.columns:
            raise ValueError(
                f"X has 0 feature(s) (shape=({len(y)}, 0)) while a minimum of 1 is required."
            )
        target, classes = self._target(table, Column.of("y" if name is None else str(name), y), y)
        self.model_ = train(table, target, self._settings(), self._weights(y, weights))
        if classes is not None:  # only now, or a fit that fails would rename the old classes
            self.classes_ = classes
        self.feature_names_in_ = np.array([column.name for column in table.columns], object)
        self.n_features_in_ = len(table.columns)
        self.columns_, self.leaks_ = self.model_.columns_, self.model_.leaks_
        self.history_ = self.model_.network.history
        self.n_iter_ = len(self.history_.epoch) if self.history_ else 0
        return self

    def summary(self) -> None:
        """Prints how each column is treated."""
        self._model().summary()

    def save(self, filepath: FilePath) -> None:
        """Writes the network and its preprocessing to one safetensors file, for `nn.load`."""
        self._model().save(filepath)

    def _model(self) -> TableModel:
        check_is_fitted(self, "model_")
        return self.model_

    def _table(self, X: Any) -> Table:
        return as_table(X, self.decimal, self.date_order)

    def _rows(self, X: Any) -> Table:
        """The table to predict for. Errors are worded as scikit-learn's checks require."""
        table = self._table(X)
        if not table.has_names and len(table.columns) != self.n_features_in_:
            raise ValueError(
                f"X has {len(table.columns)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return table

    def _target(self, table: Table, column: Column, y: Array) -> tuple[Target, Array | None]:
        """The target, and a classifier's labels in the dtype of `y`."""
        raise NotImplementedError

    def _weights(self, y: Array, weights: Array | None) -> Array | None:
        return weights

    def _settings(self) -> Settings:
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        return Settings(
            hidden=np.atleast_1d(self.hidden_layer_sizes).tolist(),
            dropout=self.dropout,
            weight_decay=self.weight_decay,
            learning_rate=self.learning_rate_init,
            batch_size=None if self.batch_size == "auto" else self.batch_size,  # type: ignore[arg-type]
            epochs=self.max_iter,
            validation_fraction=self.validation_fraction,
            patience=self.n_iter_no_change,
            drop=_names(self.drop),
            categories=_names(self.categories),
            numbers=_names(self.numbers),
            seed=int(seed),
            device=self.device,
            verbose=self.verbose,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class TableClassifier(ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """A classifier for a raw table. docs/tables.md describes the parameters.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        columns_: How each column is treated, in words.
        leaks_: The columns that alone nearly determine the target.
    """

    class_weight: Any = None

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of each of `classes_`."""
        return self._model().predict_proba(self._rows(X))

    def _target(self, table: Table, column: Column, y: Array) -> tuple[Target, Array]:
        keys = column.categories
        if "" in keys.cells:
            _refuse_rows(np.flatnonzero(keys.codes == keys.cells.index("")))
        if y.dtype == object and not isinstance(y[0], str):
            y = np.array(y.tolist())
        with np.errstate(invalid="ignore"):  # it casts an infinity before it refuses it
            check_classification_targets(y)
        classes, positions = np.unique(y, return_inverse=True)
        return Target(column.name, positions, classes.tolist()), classes

    def _weights(self, y: Array, weights: Array | None) -> Array | None:
        if self.class_weight is None:
            return weights
        return compute_sample_weight(self.class_weight, y) * (1 if weights is None else weights)


@dataclass(eq=False, repr=False, kw_only=True)
class TableRegressor(RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """A regressor for a raw table. docs/tables.md describes the parameters.

    Attributes:
        columns_: How each column is treated, in words.
        leaks_: The columns that alone nearly determine the target.
    """

    def predict(self, X: Any) -> Array:
        """A number for each row, in the target's own units."""
        return self._model().predict(self._rows(X))

    def _target(self, table: Table, column: Column, y: Array) -> tuple[Target, None]:
        target, rows, _ = read_numbers(table, column)
        _refuse_rows(np.delete(table.places, rows))
        return target, None


def _refuse_rows(rows: Array) -> None:
    if len(rows):
        raise ValueError(
            f"y is empty, NaN or unusable in {counted(len(rows), 'row')}, first in row {rows[0]}: "
            "leave those rows out"
        )


def _names(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]
