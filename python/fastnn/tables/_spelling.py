"""Reads whole columns as numbers or dates, and settles what 1.234 and 01/02/2024 mean."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnn._device import Array
from fastnn.tables import _cells
from fastnn.tables._table import Column, Table

OPTIONS = {"number": ("decimal", (".", ",")), "date": ("date_order", ("dmy", "mdy"))}
"""For each kind, the option that settles its spelling, and its value for each reading."""

_NOT_PLAIN = re.compile(r"[^-+.\deE \n]", re.ASCII)
_THOUSANDS = re.compile(r" *[-+]?[1-9]\d{0,2}\.\d{3} *")
_NO_VALUE = {"", "NA", "NaN"}


@dataclass(eq=False)
class Reading:
    """A column's distinct cells as numbers or as seconds."""

    column: Column
    kind: str
    values: Array
    """A row for each of the two spellings. NaN where that one is impossible."""
    is_blank: Array
    unit: str = ""
    has_both_marks: bool = False
    """Whether a cell such as 1,234.5 shows that thousands are parted."""

    @property
    def is_read(self) -> Array:
        return ~np.isnan(self.values).all(axis=0)

    @property
    def is_ambiguous(self) -> Array:
        return ~np.isnan(self.values).any(axis=0) & (self.values[0] != self.values[1])

    def proves(self, spelling: int) -> Array:
        return ~np.isnan(self.values[spelling]) & np.isnan(self.values[1 - spelling])

    def groups(self, spelling: int) -> Array:
        """The cells, such as 1,234, whose one mark this spelling takes to part the thousands."""
        return abs(self.values[spelling]) > abs(self.values[1 - spelling])


def read(column: Column, kind: str, unit: str | None = None) -> Reading:
    """A number may bear `unit`, which by default is the column's commonest."""
    if (kind, unit) not in column.readings:
        reading = _numbers(column, unit) if kind == "number" else _dates(column)
        column.readings[kind, unit] = column.readings[kind, reading.unit] = reading
    return column.readings[kind, unit]  # type: ignore[no-any-return]


def _numbers(column: Column, unit: str | None) -> Reading:
    if (plain := _plain_numbers(column.cells)) is not None:
        return Reading(column, "number", plain, np.isnan(plain[0]))
    *both, units = zip(*map(_cells.number, column.cells), strict=True)
    values = np.array(both)
    if unit is None:
        found = collections.Counter(units[i] for i in np.flatnonzero(~np.isnan(values).all(axis=0)))
        unit, count = found.most_common(1)[0] if found else ("", 0)
        if count < 10 and not _cells.CURRENCY.fullmatch(unit):
            unit = ""  # a few, such as 1st and 2nd, are names
    values[:, [other not in ("", unit) for other in units]] = np.nan
    numbers = itertools.compress(column.cells, ~np.isnan(values).all(axis=0))
    has_both = any(isinstance(cell, str) and "," in cell and "." in cell for cell in numbers)
    return Reading(column, "number", values, _blanks(column, values), unit, has_both)


def _plain_numbers(cells: Any) -> Array | None:
    """What `_cells.number` gives, many times faster, if every cell is as a program writes it."""
    if isinstance(cells, np.ndarray):
        return np.broadcast_to(cells.astype(np.float64), (2, len(cells)))
    with contextlib.suppress(TypeError, ValueError):
        if not _NOT_PLAIN.search("\n".join(set(cells) - _NO_VALUE)):
            point = [math.nan if cell in _NO_VALUE else float(cell) for cell in cells]
            comma = [
                value if "." not in cell else _without_point(cell)
                for cell, value in zip(cells, point, strict=True)
            ]
            return np.array([point, comma])
    return None


def _without_point(cell: str) -> float:
    return float(cell.replace(".", "")) if _THOUSANDS.fullmatch(cell) else math.nan


def _dates(column: Column) -> Reading:
    values = np.array(list(map(_cells.moment, column.cells))).reshape(-1, 2).T
    return Reading(column, "date", values, _blanks(column, values))


def _blanks(column: Column, values: Array) -> Array:
    is_blank = np.isnan(values).all(axis=0)
    for place in np.flatnonzero(is_blank):
        is_blank[place] = _cells.key(column.cells[place]) in _cells.BLANKS
    return is_blank


def settle(
    table: Table, readings: Sequence[Reading], learnt: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The spelling of `table`: by its options, or else as `learnt`, or else as its cells prove.

    Raises:
        ValueError: A cell could mean two things, and nothing decides, or the evidence conflicts.
    """
    spelling: dict[str, Any] = {}
    for kind, (option, _) in OPTIONS.items():
        alike = [reading for reading in readings if reading.kind == kind]
        spelling[option] = getattr(table, option) or _infer(table, kind, alike, learnt or {})
    mark = int(spelling["decimal"] == ",")
    is_grouped = any(
        r.has_both_marks or r.groups(mark).any() for r in readings if r.kind == "number"
    )
    spelling["grouped"] = is_grouped or bool(learnt and learnt["grouped"])
    return spelling


def _infer(table: Table, kind: str, readings: list[Reading], learnt: dict[str, Any]) -> str | None:
    option, choices = OPTIONS[kind]
    proofs = {
        choice: (reading.column, is_proof)
        for index, choice in enumerate(choices)
        for reading in readings
        if (is_proof := reading.proves(index)).any()
    }
    known = learnt.get(option)
    possible = {*proofs, known} - {None}
    unclear = [reading for reading in readings if reading.is_ambiguous.any()]
    if not unclear:
        return possible.pop() if len(possible) == 1 else None
    if kind == "number" and not proofs:
        if not possible and not table.has_semicolons:
            possible = {"."}
        mark = int(possible == {","})
        # Thousands are too bold a reading where no cell, now or in training, speaks for them.
        bold = [reading for reading in unclear if reading.groups(mark).any()]
        if bold and not learnt.get("grouped"):
            possible, unclear = set(), bold
    if len(possible) == 1:
        return possible.pop()
    facts = [f"{table.example(*proof)} needs {choice!r}" for choice, proof in proofs.items()]
    facts += [f"training had {known!r}"] if possible and known else []
    cell = table.example(unclear[0].column, unclear[0].is_ambiguous)
    reason = f" ({'; '.join(facts)})" if facts else ""
    remedy = " or ".join(table.option(option, choice) for choice in choices)
    if kind == "date" and not learnt:
        remedy += f", or {table.option('categories')} if these are no dates"
    raise ValueError(f"{cell} could be either of two {kind}s{reason}: pass {remedy}")


def resolved(table: Table, reading: Reading, spelling: dict[str, Any]) -> Array:
    """Each distinct cell's value, or NaN. A cell that has only one reading keeps it."""
    option, choices = OPTIONS[reading.kind]
    index = int(spelling[option] == choices[1])
    is_contrary = reading.proves(1 - index)
    if getattr(table, option) and is_contrary.any():
        cell = table.example(reading.column, is_contrary)
        raise ValueError(f"{cell} does not fit {table.option(option, choices[index])}")
    values = np.where(is_contrary, reading.values[1 - index], reading.values[index])
    return np.where(np.isfinite(values), values, np.nan)
