"""Trains a model on a table. The estimators and the command line are both fronts on this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnn import layers
from fastnn._arrays import real_number, whole_number
from fastnn._device import Array
from fastnn.callbacks import EarlyStopping, ReduceLROnPlateau
from fastnn.models import Sequential
from fastnn.optimizers import AdamW
from fastnn.tables import _encoding, _format, _targets
from fastnn.tables._leaks import find_leaks
from fastnn.tables._learning import learn
from fastnn.tables._model import TableModel
from fastnn.tables._splits import hold_out
from fastnn.tables._table import Table, counted, listed, warn
from fastnn.tables._targets import Target

_EMBEDDING_SIZE = 8
_LEAST_GAIN = 1e-4
_SMALL = 5000
"""Below this many rows, those that stopped the training are too precious to leave unlearnt."""
_LAST_EPOCHS = 5


@dataclass(frozen=True)
class Settings:
    """docs/tables.md describes these under the estimators' names."""

    hidden: Sequence[int] = (64, 64)
    dropout: float = 0.0
    weight_decay: float = 0.2
    learning_rate: float = 5e-3
    batch_size: int | None = None
    epochs: int = 200
    validation_fraction: float = 0.15
    patience: int = 12
    drop: Sequence[str] = ()
    categories: Sequence[str] = ()
    numbers: Sequence[str] = ()
    seed: int = 0
    device: str = "cpu"
    verbose: int = 0


def train(
    table: Table,
    target: Target,
    settings: Settings,
    weights: Array | None = None,
    spelling: dict[str, Any] | None = None,
) -> TableModel:
    """Learns the preprocessing and the network from these rows, and from no others.

    `spelling` is that of a regression target, which the other columns share.
    """
    if len(table) < 2:
        raise ValueError(f"cannot learn from {counted(len(table), 'sample')}")
    if weights is not None:
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError("weights must be finite, at least 0, and not all zero")
        if not weights.all():  # such rows must not shape the scaling, or decide when to stop
            kept = np.flatnonzero(weights)
            return train(table.take(kept), target.take(kept), settings, weights[kept], spelling)
        weights = weights / weights.mean()  # what counts as a gain must not depend on their scale
    extras: dict[str, Any] = {}
    if target.classes is None:
        scaling, y = _targets.scale(target)
    else:
        scaling, y = {}, target.values
        extras["classes"] = target.classes
        if len(target.classes) < 2:
            raise ValueError(f"{target.name!r} has only one class, {target.classes[0]!r}")
    preprocessing = learn(table, settings.categories, settings.numbers, settings.drop, spelling)
    if not _encoding.used(preprocessing):
        dropped = listed(f"{rule['name']}: {rule['reason']}" for rule in preprocessing["columns"])
        raise ValueError(f"no column is left to learn from{dropped and f' ({dropped})'}")
    x = _encoding.encode(table, preprocessing)
    leaks = find_leaks(x, preprocessing, target)
    for name in leaks:
        warn(
            f"column {name!r} alone nearly determines {target.name!r}: if it is not known before "
            f"the target is, leave it out with {table.option('drop')}"
        )
    network = _network(preprocessing, target, settings)
    _fit(network, x, y, weights, target, settings)
    preprocessing |= {"target": {"name": target.name, **scaling}, "leaks": leaks}
    network.extras = {"preprocessing": {"version": _format.VERSION, **preprocessing}, **extras}
    return TableModel(network)


def _network(preprocessing: dict[str, Any], target: Target, settings: Settings) -> Sequential:
    rules = _encoding.used(preprocessing)
    ends = np.cumsum([_encoding.width(rule) for rule in rules]).tolist()
    stack: list[layers.Layer] = [layers.Input((ends[-1],))]
    if embedded := {end - 1: r for end, r in zip(ends, rules, strict=True) if "pooled_id" in r}:
        ids = sum(1 + len(rule["categories"]) for rule in embedded.values())
        stack.append(layers.Embedding(ids, _EMBEDDING_SIZE, columns=list(embedded)))
    for units in settings.hidden:
        stack.append(layers.Dense(units, "relu"))
        if settings.dropout:
            stack.append(layers.Dropout(settings.dropout))
    classes = target.classes
    stack.append(layers.Dense(1) if classes is None else layers.Dense(len(classes), "softmax"))
    network = Sequential(stack, seed=settings.seed, device=settings.device)
    optimizer = AdamW(settings.learning_rate, settings.weight_decay)
    network.compile(optimizer, "mse" if classes is None else "cross_entropy")
    return network


def _fit(
    network: Sequential,
    x: Array,
    y: Array,
    weights: Array | None,
    target: Target,
    settings: Settings,
) -> None:
    share = real_number(settings.validation_fraction, "validation_fraction", 0, 1)
    patience = whole_number(settings.patience, "n_iter_no_change")
    kept, held = hold_out(target, share, settings.seed + 1)
    batch_size = settings.batch_size
    if batch_size is None:
        batch_size = int(np.clip(2 ** round(np.log2(len(x) / 32)), 16, 256))

    def rows(chosen: Array) -> list[Array]:
        return [each[chosen] for each in (x, y, weights) if each is not None]

    monitor = "val_loss" if len(held) else "loss"
    x_kept, y_kept, *weights_kept = rows(kept)
    history = network.fit(
        x_kept,
        y_kept,
        batch_size,
        whole_number(settings.epochs, "max_iter"),
        2 if settings.verbose else 0,
        [
            ReduceLROnPlateau(monitor, 0.3, max(patience // 3, 1), min_delta=_LEAST_GAIN),
            EarlyStopping(monitor, _LEAST_GAIN, patience),
        ],
        validation_data=rows(held) if len(held) else None,
        sample_weight=weights_kept[0] if weights_kept else None,
    )
    if len(held) and len(x) < _SMALL:
        network._compiled()[0].learning_rate = settings.learning_rate / 5
        network.fit(
            x, y, batch_size, min(_LAST_EPOCHS, len(history.epoch)), 0, sample_weight=weights
        )
        network.history = history
