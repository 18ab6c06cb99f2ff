"""Decides from the training rows how to treat each column. The result is plain data."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn._device import Array
from fastnn.tables import _cells, _spelling
from fastnn.tables._encoding import CYCLES, Rule, announce_strays, phase, squashed
from fastnn.tables._spelling import Reading
from fastnn.tables._table import Column, Table, warn

_MOST_ONE_HOT = 32
_MOST_CATEGORIES = 10_000
_MOST_BLANKS = 20
_SAMPLE = 200
_PADDED = re.compile(r"\s*0\d+\s*")
_DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|day|timestamp)$|^date[\W_]")
_VERSION_NAME = re.compile(r"(?i)version|release$|firmware|build$|(^|[\W_])(ver|rev|section)$")
_DOTTED = re.compile(r"\d+\.\d+\.\d+|\d+-\d+-\d+")
_SHORT = re.compile(r"(\d[-.]\d\d?|\d\d[-.]\d)[-.]\d\d")
_DAY_OR_YEAR = re.compile(r"[a-z]+\.?[-/](\d\d?)")
_MEASUREMENT = re.compile(
    r"\D*\d[\d.,' ]*[.,]\d+\D*|\d+:\d\d(:\d\d)?|(\d+ ?[dhms'\"]+[a-z]* ?){2,}"
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|uid|unnamed: \d+)$)|[a-z](Id|ID)$")


def learn(
    table: Table,
    categories: Sequence[str] = (),
    numbers: Sequence[str] = (),
    drop: Sequence[str] = (),
    spelling: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """The `columns` and `spelling` of a preprocessing. The lists name columns to treat so."""
    table.find([*dict.fromkeys(column.name for column in table.columns)])  # refuses repeated names
    table.find([*categories, *numbers, *drop])
    unwanted = [{"name": column.name, **_dropped("as asked")} for column in table.find(drop)]
    table = table.without(drop)
    as_categories, as_numbers = table.find(categories), table.find(numbers)
    readings = {
        column: _spelling.read(column, "number") if column in as_numbers else measured(column)
        for column in table.columns
        if column not in as_categories
    }
    spelling = _spelling.settle(
        table, [reading for reading in readings.values() if reading], spelling
    )
    rules, ids = [], 0
    # By name, so that the columns' order does not change the model.
    for column in sorted(table.columns, key=lambda each: (_cells.name_key(each.name), each.name)):
        may_drop = column not in as_categories + as_numbers and len(table.columns) > 1
        if reading := readings.get(column):
            rule = _measure(table, reading, spelling, may_drop)
        else:
            rule = _category(column, may_drop)
            if column not in as_categories:
                _warn_if_misread(table, column, rule)
        if len(rule.get("categories", ())) > _MOST_ONE_HOT:
            rule |= {"kind": "embedded", "pooled_id": ids}
            ids += 1 + len(rule["categories"])
        rules.append({"name": column.name, **rule})
    return {"columns": rules + unwanted, "spelling": spelling}


def measured(column: Column, kinds: Sequence[str] = ("date", "number")) -> Reading | None:
    """The column as dates or numbers, if it is that but for stray cells."""
    if column.is_categorical:
        return None
    for kind in kinds:
        if not _may_be(column, kind):
            continue
        reading = _spelling.read(column, kind)
        is_read = reading.is_read
        is_stray = ~is_read & ~reading.is_blank
        good, bad = column.counts[is_read].sum(), column.counts[is_stray].sum()
        is_rare = bad < good and bad <= max(1, good // 20)
        is_outnumbered = is_read.sum() >= max(10, 3 * is_stray.sum())  # as by a common "unknown"
        if is_rare or is_outnumbered:
            are_names = _are_codes(column) if kind == "number" else _only_look_like_dates(reading)
            return None if are_names else reading
    return None


def _may_be(column: Column, kind: str) -> bool:
    """Judges from a sample of the distinct cells, which spares reading all of a column of text."""
    sample = Column.of(column.name, column.cells[:: 1 + len(column.cells) // _SAMPLE])
    trial = _spelling.read(sample, kind)
    return bool(trial.is_read.any() and (~trial.is_blank).sum() <= max(30, 3 * trial.is_read.sum()))


def _are_codes(column: Column) -> bool:
    """Whether whole numbers are padded with zeros to one length, as postal codes are."""
    if isinstance(column.cells, np.ndarray):
        return False
    is_padded = [isinstance(cell, str) and bool(_PADDED.fullmatch(cell)) for cell in column.cells]
    if column.counts[is_padded].sum() <= max(1, len(column.codes) // 100):
        return False
    texts = [_cells.as_text(cell).strip() for cell in column.cells]
    return len({len(text) for text in texts if text[:1].isdecimal()}) == 1


def _only_look_like_dates(reading: Reading) -> bool:
    """Whether 1.2.24 is a version, or Mar-24 a day of no year, to judge by the column's others."""
    column = reading.column
    if isinstance(column.cells, np.ndarray):
        return False
    texts = [cell.strip().lower() if isinstance(cell, str) else "" for cell in column.cells]
    if any(map(_SHORT.fullmatch, texts)):
        unread = [_DOTTED.fullmatch(text) for text in itertools.compress(texts, ~reading.is_read)]
        others = sum(map(bool, unread))
        return bool(_VERSION_NAME.search(column.name)) or others > len(texts) // 50
    days = {int(match[1]) for match in map(_DAY_OR_YEAR.fullmatch, texts) if match}
    return len(days) > 12 and min(days) >= 1 and 29 <= max(days) <= 31


def _warn_if_misread(table: Table, column: Column, rule: Rule) -> None:
    """For a column that is not read as numbers or dates, but whose cells may be meant so."""
    if column.is_categorical or isinstance(column.cells, np.ndarray):
        return
    outcome = "left out" if rule["kind"] == "dropped" else "read as categories"
    keep = table.option("categories")
    for kind, remedy in ("number", f"with {table.option('numbers')}"), ("date", "by mending them"):
        if _may_be(column, kind):
            reading = _spelling.read(column, kind)
            is_text = ~reading.is_read & ~reading.is_blank
            if 0 < column.counts[is_text].sum() <= column.counts[reading.is_read].sum():
                warn(
                    f"{table.example(column, is_text)} is one of too many cells that are not "
                    f"{kind}s, so the column is {outcome}: settle it {remedy} or with {keep}"
                )
                return
    keys = column.categories.cells
    sample = [key for key in keys[:: 1 + len(keys) // _SAMPLE] if key not in _cells.BLANKS]
    found = [key for key in sample if _MEASUREMENT.fullmatch(key)]
    if len(keys) > _MOST_ONE_HOT and len(found) > len(sample) / 2:
        warn(
            f"column {column.name!r} is {outcome}, since cells such as {found[0]!r:.60} are no "
            f"numbers: write them as plain ones, or name the column in {keep}"
        )


def _dropped(reason: str) -> Rule:
    return {"kind": "dropped", "reason": reason}


def _constancy(counts: Array, may_drop: bool) -> str | None:
    others = counts.sum() - counts.max()
    if not others:
        return "constant"
    return "nearly constant" if may_drop and others <= min(20, counts.sum() // 100) else None


def _category(column: Column, may_drop: bool) -> Rule:
    keys, counts = column.categories.cells, column.categories.counts
    if keys == [""]:
        return _dropped("empty")
    if reason := _constancy(counts, may_drop):
        return _dropped(reason)
    filled = counts[[key != "" for key in keys]]
    if may_drop and len(filled) > max(0.9 * filled.sum(), 5):
        return _dropped("like an id")
    least = 1 if counts.sum() < 50 else 3 if counts.sum() < 1000 else 5
    common = sorted(
        (-count, key) for key, count in zip(keys, counts, strict=True) if count >= least
    )
    if not common:
        return _dropped("every value is rare")
    kept = sorted(key for _, key in common[:_MOST_CATEGORIES])
    return {"kind": "category", "categories": kept, "pooled": len(keys) - len(kept)}


def _measure(table: Table, reading: Reading, spelling: dict[str, Any], may_drop: bool) -> Rule:
    column = reading.column
    cells = _spelling.resolved(table, reading, spelling)
    blanks = _learn_blanks(table, reading, np.isnan(cells) & ~reading.is_blank)
    values = np.sort(cells[column.codes])
    values = values[~np.isnan(values)]
    if not len(values):
        return _dropped("empty")
    counts, empty = np.unique(values, return_counts=True)[1], len(table) - len(values)
    if reason := _constancy(np.append(counts, empty), may_drop):
        return _dropped(reason)
    rule = {"kind": reading.kind, **_scaling(values), "flag": empty > 0, "blanks": blanks}
    if reading.kind == "date":
        days = (values[-1] - values[0]) / _cells.DAY
        spanned = [cycle for cycle, length in CYCLES.items() if days >= 0.75 * length]
        return rule | {"cycles": [c for c in spanned if np.ptp(phase(values, c)) > 1e-6]}
    if may_drop and len(counts) > max(0.98 * len(table), 10) and _is_serial(column.name, values):
        return _dropped("like an id")
    if _DATE_NAME.search(column.name) and values[0] > 20_000 and values[-1] < 60_000:
        warn(
            f"column {column.name!r} is read as numbers: if they are a spreadsheet's day counts, "
            "format them as dates"
        )
    return rule | {"unit": reading.unit}


def _learn_blanks(table: Table, reading: Reading, is_stray: Array) -> list[str]:
    """The commonest stray cells, such as "unknown". They are announced now, and not again."""
    column = reading.column
    keys = {place: _cells.key(column.cells[place]) for place in np.flatnonzero(is_stray)}
    rows: collections.Counter[str] = collections.Counter()
    for place, key in keys.items():
        rows[key] += column.counts[place]
    blanks = sorted(sorted(rows, key=lambda key: (-rows[key], key))[:_MOST_BLANKS])
    is_stray[list(keys)] = [key in blanks for key in keys.values()]
    announce_strays(table, reading, is_stray)
    return blanks


def _is_serial(name: str, values: Array) -> bool:
    """Whether sorted values that hardly repeat only number the rows. A short run may be years."""
    if (values % 1).any():
        return False
    is_run = values[-1] - values[0] < 3 * len(values)  # with gaps where rows are held out
    return bool(_ID_NAME.search(name) or (is_run and (0 <= values[0] <= 10 or len(values) > 300)))


def _scaling(values: Array) -> dict[str, float]:
    """For sorted values: a squashing that tames outliers or a long tail, then a standardization."""
    values = np.clip(values, -1e150, 1e150)
    low, lower, median, upper, high = np.quantile(
        values, [0.02, 0.25, 0.5, 0.75, 0.98], method="nearest"
    )
    gaps = abs(values - median)
    spread = max(upper - lower, (high - low) / 4) or (
        np.median(gaps[gaps > 0]) if gaps.any() else 1
    )
    origin, width = median, 3 * spread
    if high - median > 5 * (median - low) and len(above := values[values > low]):
        origin, width = low, np.quantile(above, 0.1, method="nearest") - low
    least, most = squashed(np.array([low, high]), origin, width)
    shaped = np.clip(squashed(values, origin, width), least - 1, most + 1)
    # A rare value must not become a huge input.
    deviation = max(shaped.std(), min(np.ptp(shaped), 1) / 5) or 1
    scaling = {"origin": origin, "width": width, "mean": shaped.mean(), "deviation": deviation}
    return {name: float(value) for name, value in {"fill": median, **scaling}.items()}
