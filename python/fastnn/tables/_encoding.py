"""Applies a model's preprocessing, in training and in serving. docs/saving.md defines it."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from fastnn._device import Array
from fastnn.tables import _cells, _spelling
from fastnn.tables._table import Column, Table, counted, warn

Rule: TypeAlias = dict[str, Any]
"""How one column is treated, as plain data."""

LIMIT = 5.0
"""A scaled number is clipped to this many standard deviations."""
CYCLES = {"year": 365.2425, "month": 30.436875, "week": 7, "day": 1}
"""Their lengths in days."""


def used(preprocessing: dict[str, Any]) -> list[Rule]:
    return [rule for rule in preprocessing["columns"] if rule["kind"] != "dropped"]


def width(rule: Rule) -> int:
    """The network's inputs that come from one column."""
    if rule["kind"] == "category":
        return len(rule["categories"])
    if rule["kind"] == "embedded":
        return 1
    return int(1 + rule["flag"] + 2 * len(rule.get("cycles", ())))


def encode(table: Table, preprocessing: dict[str, Any]) -> Array:
    """The network's float32 input for each row."""
    rules = used(preprocessing)
    features = np.zeros((len(table), sum(map(width, rules))), np.float32)
    if not len(table):
        return features
    if not table.has_names and len(table.columns) != (count := len(preprocessing["columns"])):
        raise ValueError(f"the array has {len(table.columns)} columns, but training had {count}")
    columns = table.find(rule["name"] for rule in rules)
    readings = {
        column: reading_of(column, rule)
        for column, rule in zip(columns, rules, strict=True)
        if rule["kind"] in _spelling.OPTIONS
    }
    spelling = _spelling.settle(table, list(readings.values()), preprocessing["spelling"])
    start = 0
    for column, rule in zip(columns, rules, strict=True):
        block = features[:, start : (start := start + width(rule))]
        if rule["kind"] == "embedded":
            block[:, 0] = rule["pooled_id"] + 1 + category_positions(column, rule["categories"])
        elif rule["kind"] == "category":
            positions = category_positions(column, rule["categories"])
            block[np.arange(len(table)), positions] = positions >= 0
        else:
            values = _spelling.resolved(table, readings[column], spelling)
            _report_strays(table, readings[column], values, rule["blanks"])
            block[:] = _measures(values, rule)[column.codes]
    return features


def reading_of(column: Column, rule: Rule) -> _spelling.Reading:
    return _spelling.read(column, rule["kind"], rule.get("unit", ""))


def squashed(values: Array, origin: float, width: float) -> Array:
    """Straight within `width` of `origin`, and logarithmic beyond."""
    with np.errstate(over="ignore"):
        return np.arcsinh(np.clip((values - origin) / width, -1e300, 1e300))


def phase(seconds: Array, cycle: str) -> Array:
    """How far through the cycle each moment is, from 0 to 1."""
    days = seconds / _cells.DAY
    if cycle == "day":
        return days % 1
    if cycle == "week":
        return np.floor(days) % 7 / 7
    dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
    period = dates.astype("datetime64[Y]" if cycle == "year" else "datetime64[M]")
    first, following = period.astype(dates.dtype), (period + 1).astype(dates.dtype)
    return (dates - first) / (following - first)


def _measures(values: Array, rule: Rule) -> Array:
    is_empty = np.isnan(values)
    values = np.where(is_empty, rule["fill"], values)
    scaled = (squashed(values, rule["origin"], rule["width"]) - rule["mean"]) / rule["deviation"]
    parts = [np.clip(scaled, -LIMIT, LIMIT)]
    for cycle in rule.get("cycles", ()):
        angle = 2 * np.pi * phase(values, cycle)
        parts += [np.sin(angle) * ~is_empty, np.cos(angle) * ~is_empty]
    return np.stack(parts + [is_empty] * rule["flag"], axis=1, dtype=np.float32)


def category_positions(column: Column, categories: list[str]) -> Array:
    """Each row's place among `categories`, or -1."""
    known = dict(zip(categories, range(len(categories)), strict=True))
    # pandas reads "NA" as empty, so a blank that training never met stands for one that it did.
    blank = next((known[key] for key in _cells.BLANKS if key in known), -1)
    keys = column.categories
    places = [known.get(key, blank if key in _cells.BLANKS else -1) for key in keys.cells]
    return np.array(places)[keys.codes]


def _report_strays(
    table: Table, reading: _spelling.Reading, values: Array, blanks: list[str]
) -> None:
    column = reading.column
    is_stray = np.isnan(values) & ~reading.is_blank
    for place in np.flatnonzero(is_stray):
        is_stray[place] = _cells.key(column.cells[place]) not in blanks
    # One stray among the blanks of a sparse column does not show that the column is wrong.
    if not reading.is_read.any() and column.counts[is_stray].sum() >= min(2, len(table)):
        raise ValueError(f"{table.example(column, is_stray)} is not a {reading.kind}")
    announce_strays(table, reading, is_stray)


def announce_strays(table: Table, reading: _spelling.Reading, is_stray: Array) -> None:
    if count := int(reading.column.counts[is_stray].sum()):
        what = "finite number" if reading.kind == "number" else "date"
        others = f", as with {counted(count - 1, 'other cell')}" if count > 1 else ""
        cell = table.example(reading.column, is_stray)
        warn(f"{cell} is not a {what}, so it counts as empty{others}")
