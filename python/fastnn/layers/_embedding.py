"""Learnt vectors for categorical ids."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastnn import _initializers, regularizers
from fastnn._arrays import DType, whole_number
from fastnn._device import Array
from fastnn.layers._base import (
    Layer,
    Operation,
    Setting,
    Shape,
    chosen_columns,
    column_list,
    penalty,
)


class Embedding(Layer):
    """Replaces each id, a whole number below `input_dim`, by its vector of `output_dim` numbers.

    Args:
        columns: The columns of the last axis that hold ids. Each is replaced where it stands, and
            the others pass through. With None, all are ids, and the vectors are a new last axis.
        input_length: Stands for `input_shape=(input_length,)`.
    """

    embeddings_regularizer = Setting(regularizers.get)

    _arguments = (
        "input_dim",
        "output_dim",
        "columns",
        "embeddings_initializer",
        "embeddings_regularizer",
    )
    _has_weights = True

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        columns: Iterable[int] | int | None = None,
        *,
        embeddings_initializer: str = "uniform",
        embeddings_regularizer: regularizers.Regularizer | str | None = None,
        input_length: int | None = None,
        **options: Any,
    ):
        super().__init__(input_dim=input_length, **options)
        self.input_dim = whole_number(input_dim, "input_dim")
        self.output_dim = whole_number(output_dim, "output_dim")
        self.columns = column_list(columns)
        _initializers.get(embeddings_initializer)
        self.embeddings_initializer = embeddings_initializer
        self.embeddings_regularizer = embeddings_regularizer
        self._demand = f"ids are whole numbers from 0 to {self.input_dim - 1}"

    @property
    def embeddings(self) -> Array:
        """The live array of shape (input_dim, output_dim)."""
        return self._weight(0)

    def _output_shape(self, shape: Shape) -> Shape:
        if self.columns is None:
            return (*shape, self.output_dim)
        ids = len(chosen_columns(self.name, self.columns, shape[-1]))
        return (*shape[:-1], shape[-1] + ids * (self.output_dim - 1))

    def _require_dtype(self, dtype: DType) -> None:
        most = 2 ** (np.finfo(dtype).nmant + 1)
        if self.input_dim > most:
            raise ValueError(
                f"ids are held as {dtype}, which tells only {most:,} of them apart, but layer "
                f"{self.name!r} has input_dim={self.input_dim:,}: use dtype='float64', or fewer ids"
            )

    def _is_id(self, shape: Shape) -> Array:
        marks = np.zeros(shape, bool)
        marks[..., chosen_columns(self.name, self.columns, shape[-1])] = True
        return marks

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        is_id = self._is_id(shape).ravel()
        widths = np.where(is_id, self.output_dim, 1)
        table = np.array([widths.cumsum() - widths, is_id], np.int64)
        sizes = self.input_dim, self.output_dim, int(is_id.sum())
        factors = penalty(self.embeddings_regularizer)
        return [("add_embedding", *sizes, table, not self.trainable, factors)]

    def _starting_weights(self, shape: Shape, seed: Sequence[int], dtype: DType) -> list[Array]:
        draw = _initializers.get(self.embeddings_initializer)
        return [draw(np.random.default_rng(seed), self.input_dim, self.output_dim)]

    def _refused(self, inputs: Array) -> Array:
        is_valid = (inputs >= 0) & (inputs < self.input_dim) & (inputs == np.floor(inputs))
        return self._is_id(inputs.shape[1:]) & ~is_valid
