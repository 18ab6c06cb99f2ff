"""Keeps a pickle or a deep copy of a model whole while another thread changes the model.

A pickler reads the arrays after `__getstate__` has returned, when no claim can be held. So the
state ends with an `Amendment`, which is read last. If a write to the model overlapped, it holds the
values from one moment, which are put into the copy's own arrays.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from fastnn import _claims
from fastnn._arrays import owned

if TYPE_CHECKING:
    from fastnn.models import Sequential

_CHANGED_BY_TRAINING = "_epochs_trained", "_draws", "_columns", "history"


class Amendment:
    """Make it under a claim on `model`."""

    def __init__(self, model: Sequential):
        self._model, self._form = model, _form(model)
        self._watch = _claims.Watch((model,))

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._watch.has_seen:
            return dict, ()
        return dict, (_claims.holding(_claims.READ, (self._model,), self._values),)

    def _values(self) -> dict[str, Any]:
        model, optimizer = self._model, self._model.optimizer
        if _form(model) != self._form:
            raise RuntimeError(
                "another thread built, compiled or moved the model while it was being copied"
            )
        values: dict[str, Any] = {
            "model": {name: getattr(model, name) for name in _CHANGED_BY_TRAINING},
            "weights": [weight for layer in model._layers for weight in layer.weights],
            "is_bound": model._bound_optimizer() is not None,
        }
        if optimizer is not None:
            values["optimizer"] = {"iterations": optimizer.iterations}
            values["slots"] = optimizer._slots
            if isinstance(optimizer._learning_rate, float):
                values["optimizer"]["_learning_rate"] = optimizer._learning_rate
        return copy.deepcopy(values)

    @staticmethod
    def applied(amendment: Amendment | dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
        """`state`, with any later values. A shallow copy gets the amendment itself."""
        if isinstance(amendment, Amendment) or not amendment:
            return state
        weights = [weight for layer in state["_layers"] for weight in layer.weights]
        for weight, values in zip(weights, amendment["weights"], strict=True):
            weight[...] = values
        if "optimizer" in amendment:
            slots = list(map(owned, amendment["slots"]))
            vars(state["optimizer"]).update(amendment["optimizer"], _slots=slots)
        return {**state, **amendment["model"], "is_bound": amendment["is_bound"]}


def _form(model: Sequential) -> tuple[object, ...]:
    return model._graph, model.optimizer, model._device, tuple(model._layers)
