"""Keeps a pickle or a deep copy of a model whole while another thread changes the model.

A pickler reads the arrays after `__getstate__` has returned, when no claim can be held. So the
state ends with an `Amendment`, which is read last. If any write overlapped, it holds a snapshot.
"""

from __future__ import annotations

import copy
import threading
from typing import TYPE_CHECKING, Any

from fastnn import _claims

if TYPE_CHECKING:
    from fastnn.models import Sequential

_Snapshot = tuple[dict[str, Any], list[Any], list[dict[str, Any]]]
"""A model's state, its layers and any optimizer, and copies of their attributes."""


class Amendment:
    """Make it under a claim on `model`."""

    def __init__(self, model: Sequential):
        self._model, self._latest, thread = model, _claims.latest_write, threading.get_ident()
        # A writer that waits for the present claim has announced itself already.
        self._is_awaited = any(claim.thread != thread for claim in list(_claims.writing))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._latest is _claims.latest_write and not self._is_awaited:
            return tuple, ()
        return tuple, (_claims.holding(_claims.READ, (self._model,), self._snapshot),)

    def _snapshot(self) -> _Snapshot:
        model = self._model
        parts = [*model._layers, *filter(None, [model.optimizer])]
        state = {**model._state(), "history": copy.deepcopy(model.history)}
        return state, parts, copy.deepcopy([vars(part) for part in parts])

    @staticmethod
    def applied(amendment: Amendment | tuple[Any, ...], state: dict[str, Any]) -> dict[str, Any]:
        """`state`, or else the snapshot's. A shallow copy gets the amendment itself."""
        if isinstance(amendment, Amendment) or not amendment:
            return state
        later, parts, attributes = amendment
        for part, values in zip(parts, attributes, strict=True):
            part.__setstate__(values)
        return dict(later)
