"""Metrics: their names, their means from the native sums, and the forms they are returned in."""

from __future__ import annotations

import functools
import math
from collections import namedtuple
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from fastnn._targets import BINARY_LOSSES

Scores: TypeAlias = dict[str, float]

# Positions among the sums of a native call.
LOSS, CORRECT, SQUARED_ERROR, ABSOLUTE_ERROR, GRADIENT_NORM, BARE_LOSS = range(6)
_RMSE = "root_mean_squared_error"
# A loss's name asks for it without the penalties.
_LOSSES = {
    **{name: name for name in ("cross_entropy", "binary_crossentropy", "huber", "poisson")},
    "categorical_crossentropy": "cross_entropy",
    "sparse_categorical_crossentropy": "cross_entropy",
}
_SUMS = {
    "accuracy": CORRECT,
    "acc": CORRECT,
    "binary_accuracy": CORRECT,
    "categorical_accuracy": CORRECT,
    "sparse_categorical_accuracy": CORRECT,
    "mse": SQUARED_ERROR,
    "MSE": SQUARED_ERROR,
    "mean_squared_error": SQUARED_ERROR,
    _RMSE: SQUARED_ERROR,
    "mae": ABSOLUTE_ERROR,
    "MAE": ABSOLUTE_ERROR,
    "mean_absolute_error": ABSOLUTE_ERROR,
    **dict.fromkeys(_LOSSES, BARE_LOSS),
}


class Metrics:
    """What is measured beside the loss, under the names that the user gave."""

    def __init__(self, names: Iterable[str] | str | None = None):
        given = [names] if isinstance(names, str) else list(names or ())
        for name in given:
            if not isinstance(name, str) or name not in _SUMS:
                raise ValueError(f"unknown metric {name!r}; choose from {', '.join(_SUMS)}")
        self.names = tuple(dict.fromkeys(given))
        sums = {_SUMS[name] for name in given}
        self.accuracy, self.errors = CORRECT in sums, bool(sums - {CORRECT, BARE_LOSS})
        self.names_an_accuracy = any(name.endswith("_accuracy") for name in given)

    def require_loss(self, loss: str) -> None:
        """Refuses the name of another loss than the model's."""
        for name in self.names:
            if _LOSSES.get(name, loss) != loss:
                raise ValueError(f"the metric {name!r} can only be measured under that same loss")

    def require_kind(self, loss: str, outputs: int) -> None:
        """Refuses a name that promises another kind of accuracy than is measured."""
        is_binary = loss in BINARY_LOSSES
        for name in self.names:
            if outputs > 1 and name.endswith("_accuracy") and is_binary != name.startswith("bin"):
                kind = "each output on its own" if is_binary else "the largest output of a row"
                raise ValueError(
                    f"{name} cannot be measured: under this loss, accuracy judges {kind}. "
                    "Ask for 'accuracy'"
                )

    def means(self, sums: Sequence[float], rows: int) -> Scores:
        scores = {"loss": sums[LOSS] / rows}
        for name in self.names:
            mean = sums[_SUMS[name]] / rows
            scores[name] = math.sqrt(mean) if name == _RMSE else mean
        return scores


class _LossOnly(float):
    @property
    def loss(self) -> float:
        return float(self)


@functools.cache
def _tuple_type(names: tuple[str, ...]) -> Any:
    methods = {"__slots__": (), "__reduce__": lambda self: (as_result, (self._asdict(),))}
    return type("Scores", (namedtuple("Scores", names),), methods)


def as_result(scores: Scores) -> Any:
    """A named tuple, or as in Keras a float when there is only the loss. Both have `.loss`."""
    if len(scores) == 1:
        return _LossOnly(scores["loss"])
    return _tuple_type(tuple(scores))(*scores.values())
