"""What is to be predicted: class labels or numbers."""

from __future__ import annotations

import collections
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastnn._device import Array
from fastnn.tables import _cells, _spelling
from fastnn.tables._encoding import announce_strays
from fastnn.tables._learning import measured
from fastnn.tables._table import Column, Table, counted, listed, warn

_MOST_NUMBERED_CLASSES = 10
_NUMBER_LABELS = {
    int: re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII),
    float: re.compile(r"-?(0|[1-9]\d{0,8})\.(0|\d{0,3}[1-9])", re.ASCII),
}
"""Text that is written back the same from a number."""


@dataclass
class Target:
    name: str
    values: Array
    """For each row a number, or the position of its label."""
    classes: list[Any] | None = None

    def take(self, rows: Array) -> Target:
        return replace(self, values=self.values[rows])


def choose_task(column: Column) -> tuple[str, str]:
    """The task that suits a target, and why."""
    if (reading := measured(column, ["number"])) is None:
        return "classification", "holds labels"
    values = np.unique(np.fmin(*reading.values)[reading.is_read])
    is_few = len(values) <= min(_MOST_NUMBERED_CLASSES, len(column.codes) // 3)
    if len(values) <= 2 or (is_few and not (values % 1).any()):
        return "classification", f"holds only {counted(len(values), 'different number')}"
    return "regression", f"holds {len(values):,} different numbers"


def read_labels(column: Column, known: list[Any] | None = None) -> tuple[Target, Array]:
    """The target of every row, and the rows that have one. New labels follow those `known`."""
    keys = column.categories
    is_numeric = measured(column, ["number"]) is not None
    classes = list(known or ())
    places = {_cells.key(label): place for place, label in enumerate(classes)}
    absent = {""} | (set(_cells.BLANKS) - places.keys() if is_numeric else set())
    spellings: dict[str, collections.Counter[Any]] = collections.defaultdict(collections.Counter)
    cells = column.cells.tolist() if isinstance(column.cells, np.ndarray) else column.cells
    for (cell, key), count in collections.Counter(
        zip(map(cells.__getitem__, column.codes), keys.codes.tolist(), strict=True)
    ).items():
        if keys.cells[key] not in absent:
            spellings[keys.cells[key]][_label(cell)] += count
    new = {key: seen.most_common(1)[0][0] for key, seen in spellings.items() if key not in places}
    for kind, pattern in _NUMBER_LABELS.items():
        if all(isinstance(label, str) and pattern.fullmatch(label) for label in new.values()):
            new = {key: kind(label) for key, label in new.items()}
    for key in sorted(new, key=lambda key: (isinstance(new[key], str), new[key])):
        places[key] = len(classes)
        classes.append(new[key])
        if len(spellings[key]) > 1:
            warn(f"the labels {listed(spellings[key])} are taken as one class")
        is_odd = key in _cells.BLANKS or (is_numeric and not key[-1].isdecimal())
        if is_odd and known is None:
            warn(f"{new[key]!r} is taken as a class: empty those cells if it means no label")
    values = np.array([-1 if key in absent else places[key] for key in keys.cells])[keys.codes]
    # A model from Python may tell apart labels that share a key.
    exact = {label: place for place, label in enumerate(known or ()) if isinstance(label, str)}
    matches = np.array([exact.get(cell, -1) for cell in cells])[column.codes]
    values = np.where(matches >= 0, matches, values)
    return Target(column.name, values, classes), np.flatnonzero(values >= 0)


def _label(cell: object) -> object:
    is_number = isinstance(cell, (int, float)) and math.isfinite(cell)
    return cell if is_number else _cells.tidy(_cells.as_text(cell))


def read_numbers(
    table: Table, column: Column, learnt: dict[str, Any] | None = None
) -> tuple[Target, Array, dict[str, Any]]:
    """The target of every row, the rows that have one, and the spelling that it was read in."""
    reading = _spelling.read(column, "number")
    is_stray = ~reading.is_read & ~reading.is_blank
    if column.counts[is_stray].sum() > column.counts[reading.is_read].sum():
        raise ValueError(f"regression needs numbers, but found {table.example(column, is_stray)}")
    witnesses = [reading]
    if reading.is_ambiguous.any():
        witnesses += filter(None, (measured(other, ["number"]) for other in table.columns))
    spelling = _spelling.settle(table, witnesses, learnt)
    cells = _spelling.resolved(table, reading, spelling)
    announce_strays(table, reading, np.isnan(cells) & ~reading.is_blank)
    values = cells[column.codes]
    return Target(column.name, values), np.flatnonzero(~np.isnan(values)), spelling


# One slip of the keyboard would swamp a squared error. More such rows may be a real, rare group.
_MOST_SLIPS = 3


def scale(target: Target) -> tuple[dict[str, Any], Array]:
    """How the network's output maps to a regression target, and the outputs to train towards."""
    values = target.values
    low = np.quantile(values, 0.01, method="higher")
    high = np.quantile(values, 0.99, method="lower")
    bounded = values
    if high > low and len(values) >= 20:
        bounded = np.clip(values, low - 10 * (high - low), high + 10 * (high - low))
    if count := int((bounded != values).sum()):
        at = np.argmax(abs(bounded - values))
        are_slips = count <= _MOST_SLIPS
        treatment = f"takes that as {bounded[at]:g}" if are_slips else "keeps them, so check them"
        warn(
            f"{target.name!r} lies far outside its usual range in {counted(count, 'row')}, as far "
            f"as {values[at]:g}: training {treatment}"
        )
        values = bounded if are_slips else values
    size = float(abs(values).max()) or 1.0
    mean, deviation = size * float(np.mean(values / size)), size * float(np.std(values / size))
    deviation = deviation or size * 1e-9  # a constant target stays constant
    rule = {"mean": mean, "deviation": deviation, "non_negative": bool(values.min() >= 0)}
    return rule, (values - mean) / deviation


def unscale(outputs: Array, rule: dict[str, Any]) -> Array:
    values = outputs[:, 0].astype(np.float64) * rule["deviation"] + rule["mean"]
    return np.maximum(values, 0) if rule["non_negative"] else values
