"""Matches the columns of a pandas or polars data frame with those that a model trained on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from fastnn._lazy import is_dataset

if TYPE_CHECKING:
    from fastnn.data import Dataset

_MOST_LISTED = 5


def column_names(x: object) -> tuple[str, ...] | None:
    """None unless `x` is a frame whose columns all have strings as names, or a Dataset of one."""
    if is_dataset(x):
        return cast("Dataset", x)._columns
    columns = None if type(x) is np.ndarray else getattr(x, "columns", None)
    if columns is None or not hasattr(type(x), "dtypes"):
        return None
    names = tuple(columns.tolist() if hasattr(columns, "tolist") else columns)
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def in_order(x: Any, expected: tuple[str, ...] | None, name: str = "x") -> Any:
    """The `expected` columns of a frame with names. Anything else is taken by position."""
    if expected is None or (names := column_names(x)) is None or names == expected:
        return x
    found, wanted = set(names), set(expected)
    if missing := [column for column in expected if column not in found]:
        others = [column for column in names if column not in wanted]
        cause = f"lacks the columns {_listed(missing)} that the model was trained on"
        cause += f", and has {_listed(others)}" * bool(others)
    elif is_dataset(x):
        cause = f"comes from a frame without just the columns {_listed(expected)}, in that order"
    elif len(wanted) == len(expected) == sum(column in wanted for column in names):
        return x[list(expected)]
    else:
        cause = "does not have the columns that the model was trained on in order, and names repeat"
    raise ValueError(
        f"{name} {cause}. To take its columns by position, pass the frame's to_numpy()"
    )


def both_in_order(
    x: Any, y: Any, expected: tuple[str, ...] | None, name: str = "x"
) -> tuple[Any, Any]:
    """`y` follows `x` if it has the same names, as an autoencoder's targets do."""
    ordered = in_order(x, expected, name)
    follows = ordered is not x and column_names(y) == column_names(x)
    return ordered, in_order(y, expected) if follows else y


def without_names(x: Any) -> Any:
    """A frame as an array, since pandas takes microseconds to answer each question about it."""
    kind = type(x)
    return x.to_numpy() if hasattr(kind, "columns") and hasattr(kind, "to_numpy") else x


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(map(repr, names[:_MOST_LISTED])) + f" and {more} more" * (more > 0)
