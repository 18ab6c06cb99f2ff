"""A table in memory: named columns, each holding its distinct cells once."""

from __future__ import annotations

import collections
import difflib
import functools
import itertools
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastnn._device import Array
from fastnn.tables import _cells


class TableWarning(UserWarning):
    """Something in a table was skipped, repaired or found suspect."""


def warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=3)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [f"{name!r:.60}" for name in itertools.islice(names, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


@dataclass(eq=False)
class Column:
    """Row `i` holds `cells[codes[i]]`. `cells` is a list, or an array of numbers."""

    name: str
    cells: Any
    codes: Array
    is_categorical: bool = False
    """Whether its source declares it so."""
    readings: dict[object, Any] = field(default_factory=dict, init=False)
    """What `_spelling` has already made of it."""

    @classmethod
    def of(cls, name: str, values: Any) -> Column:
        """From a sequence, an array or a pandas Series."""
        dtype = getattr(values, "dtype", None)
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return cls(name, np.asarray(values), np.arange(len(values)))
        try:
            if hasattr(values, "factorize"):
                codes, distinct = values.factorize(use_na_sentinel=False)
                return cls(name, list(distinct), codes, str(dtype) == "category")
            seen: dict[object, int] = collections.defaultdict(itertools.count().__next__)
            codes = np.fromiter(map(seen.__getitem__, values), np.intp, len(values))
        except (TypeError, NotImplementedError) as error:
            raise ValueError(f"each cell of column {name!r} must be one value: {error}") from None
        return cls(name, list(seen), codes)

    @functools.cached_property
    def counts(self) -> Array:
        """The rows that hold each cell."""
        return np.bincount(self.codes, minlength=len(self.cells))

    @functools.cached_property
    def categories(self) -> Column:
        """The same rows, with the distinct keys for cells."""
        cells, codes = self.cells, self.codes
        if isinstance(cells, np.ndarray):
            cells, places = np.unique(cells, return_inverse=True)
            codes = places[codes]
        keys = Column.of(self.name, list(map(_cells.key, cells)))
        return Column(self.name, keys.cells, keys.codes[codes])

    def take(self, rows: Array) -> Column:
        """Those rows, with no trace of the others."""
        codes = self.codes[rows]
        is_used = np.bincount(codes, minlength=len(self.cells)) > 0
        if isinstance(self.cells, np.ndarray):
            cells: Any = self.cells[is_used]
        else:
            cells = list(itertools.compress(self.cells, is_used.tolist()))
        return replace(self, cells=cells, codes=(np.cumsum(is_used) - 1)[codes])


@dataclass(eq=False)
class Table:
    columns: list[Column]
    places: Array
    """Each row's line in its file, or else its position."""
    place: str = "row"
    is_file: bool = False
    has_names: bool = True
    decimal: str | None = None
    date_order: str | None = None
    has_semicolons: bool = False
    """Such files often come from where 1.234 is over a thousand."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.date_order not in (None, "dmy", "mdy"):
            raise ValueError(f"date_order must be 'dmy' or 'mdy', not {self.date_order!r}")

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Array) -> Table:
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, places=self.places[rows])

    def without(self, names: Iterable[str]) -> Table:
        gone = self.find(names)
        return replace(self, columns=[column for column in self.columns if column not in gone])

    def find(self, names: Iterable[str]) -> list[Column]:
        """The columns with exactly these names, or else with other spellings of them."""
        spellings = collections.defaultdict(list)
        for column in self.columns:
            spellings[_cells.name_key(column.name)].append(column)
        found: dict[Column, str] = {}
        for name in names:
            alike = spellings[_cells.name_key(name)]
            matches = [column for column in alike if column.name == _cells.tidy(name)] or alike
            if not matches:
                raise ValueError(no_such_column(name, [column.name for column in self.columns]))
            if len(matches) > 1:
                raise ValueError(f"{len(matches)} columns are named {name!r}: rename all but one")
            if matches[0] in found:
                raise ValueError(f"{found[matches[0]]!r} and {name!r} name the same column")
            found[matches[0]] = name
        return list(found)

    def option(self, name: str, value: str = "") -> str:
        """How this table's user would pass an option."""
        if self.is_file:
            return f"--{name.replace('_', '-')} {value}".strip()
        return f"{name}={value!r}" if value else f"{name}="

    def example(self, column: Column, is_chosen: Array) -> str:
        """The first of the chosen cells, and where it is."""
        row = np.argmax(is_chosen[column.codes])
        text = _cells.as_text(column.cells[column.codes[row]])
        return f"{text!r:.60} in column {column.name!r}, {self.place} {self.places[row]}"


def no_such_column(name: str, names: Collection[str]) -> str:
    by_key = {_cells.name_key(other): other for other in names}
    close = difflib.get_close_matches(_cells.name_key(name), by_key, 1)
    hint = f" (did you mean {by_key[close[0]]!r}?)" if close else ""
    return f"there is no column {name!r}{hint} among {listed(names)}"


def as_table(data: Any, decimal: str | None = None, date_order: str | None = None) -> Table:
    """From a DataFrame, a list of dicts, or an array whose columns are then named 0, 1, ..."""
    if isinstance(data, Table):
        return data
    has_names = True
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        named = data.items()
    elif isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        named = _by_column(data).items()
    else:
        kind = type(data).__name__
        data = np.asarray(data, object if isinstance(data, Sequence) else None)
        if data.ndim != 2:
            advice = f" of shape {data.shape}. Reshape your data into rows" * bool(data.ndim)
            raise (ValueError if data.ndim else TypeError)(
                "a table is a pandas DataFrame, a list with a dict for each row, or a 2-D array "
                f"that is not sparse, but this is a {kind}{advice}"
            )
        named, has_names = enumerate(data.T), False
    columns = [Column.of(_cells.tidy(str(name)), values) for name, values in named]
    return Table(
        columns, np.arange(len(data)), has_names=has_names, decimal=decimal, date_order=date_order
    )


def _by_column(rows: Sequence[Mapping[Any, object]]) -> dict[object, list[object]]:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    keys = {name: _cells.name_key(str(name)) for name in names}
    spelling = {key: name for name, key in keys.items()}
    if len(spelling) < len(keys) and all(len({keys[n] for n in row}) == len(row) for row in rows):
        # Rows differ in how they spell one name.
        return _by_column([{spelling[keys[name]]: row[name] for name in row} for row in rows])
    return {name: [row.get(name) for row in rows] for name in names}
