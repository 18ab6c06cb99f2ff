"""Reads a CSV, TSV or Parquet file. CleverCSV detects the dialect, and Arrow reads Parquet."""

from __future__ import annotations

import collections
import contextlib
import csv
import importlib
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastnn._device import Array
from fastnn.tables import _cells
from fastnn.tables._table import Column, Table, counted, no_such_column, warn

_DELIMITERS = [",", ";", "\t", "|"]
_TOP_LINES = 100
"""The lines that show the dialect, and among which the header is."""
_TOTALS = ("total", "totals", "grand total", "sum")
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
"""How zip (which .xlsx and .ods are), .xls and gzip files start."""
_ESCAPE = re.compile(r"""(\\[\\"',;|\t\r\n])|\\""")
"""An escape, or else a backslash that has nothing to escape and is text, as in a path."""


@dataclass(frozen=True)
class Layout:
    """What the user says about a file. None leaves it to the file."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    skip_rows: int | None = None
    decimal: str | None = None
    date_order: str | None = None


def library(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise ImportError(f"{purpose} needs {package}, which the extra 'all' installs") from error


def is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".pq"))


def read_table(path: str, expected: Sequence[str], layout: Layout) -> Table:
    """The table in a local file. Its header is the line that has most of the `expected` names."""
    data = Path(path).read_bytes()
    try:
        if is_parquet(path) or data[:4] == data[-4:] == b"PAR1":
            table = _parquet(data)
        elif data.startswith(_ARCHIVES):
            raise ValueError("it is a workbook or is compressed: save it as CSV, or unpack it")
        else:
            table = _delimited(_decode(data, layout.encoding), expected, layout)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    table.is_file, table.decimal, table.date_order = True, layout.decimal, layout.date_order
    return table


def _parquet(data: bytes) -> Table:
    parquet, arrow = (library(name, "Parquet") for name in ("pyarrow.parquet", "pyarrow"))
    try:
        source = parquet.ParquetFile(arrow.BufferReader(data)).read()
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"cannot read it as Parquet: {error}") from None
    columns = []
    for name, values in zip(source.column_names, source.columns, strict=True):
        if name.startswith("__index_level_"):  # pandas' row labels
            continue
        is_whole = arrow.types.is_integer(values.type) and not values.null_count
        if is_whole or arrow.types.is_floating(values.type):
            cells = values.to_numpy()
        elif arrow.types.is_nested(values.type):
            cells = [None if cell is None else str(cell) for cell in values.to_pylist()]
        else:
            cells = values.to_pylist()
        columns.append(Column.of(_cells.tidy(name), cells))
        columns[-1].is_categorical = arrow.types.is_dictionary(values.type)
    return Table(columns, np.arange(source.num_rows) + 1)


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff").replace("\0", "")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a text encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding} text. For CSV, name its encoding with --encoding: "
            "Windows often writes cp1252, or utf-16"
        ) from None


def _delimited(text: str, expected: Sequence[str], layout: Layout) -> Table:
    skipped = layout.skip_rows or 0
    lines = io.StringIO(text, newline="").readlines()[skipped:]
    dialect = _dialect("".join(lines[:_TOP_LINES]), layout.delimiter)
    rows, places = _records(lines, skipped, dialect)
    is_filled = np.array([bool("".join(row).strip()) for row in rows], bool)
    if not is_filled.any():
        raise ValueError(f"it is empty{' after --skip-rows' * bool(skipped)}")
    blanks = places[~is_filled]
    rows, places = list(itertools.compress(rows, is_filled.tolist())), places[is_filled]

    top = _header(rows[: _TOP_LINES if layout.skip_rows is None else 1], expected)
    if top:
        warn(f"took line {places[top]} as the header, and skipped the text above it")
    if len(blanks := blanks[blanks > places[top]]):
        warn(f"skipped {counted(len(blanks), 'empty row')}, the first at line {blanks[0]}")
    names, rows, places = rows[top], rows[top + 1 :], places[top + 1 :]
    if len(names) > 1 and names in rows:
        raise ValueError(f"line {places[rows.index(names)]} repeats the header: delete it")
    table = Table(_columns(names, rows, places), places, "line")
    table.has_semicolons = dialect["delimiter"] == ";"
    _refuse_totals(table)
    return table


def _dialect(sample: str, delimiter: str | None) -> dict[str, Any]:
    clevercsv, found = library("clevercsv", "reading CSV"), None
    with contextlib.suppress(clevercsv.Error):
        found = clevercsv.Detector().detect(sample, [delimiter] if delimiter else _DELIMITERS)
    if found is None and delimiter is None and sample.strip():
        raise ValueError("cannot tell what separates its cells: pass --delimiter")
    # Apostrophes pass for quotes too easily, and would join rows.
    has_apostrophes = found and found.quotechar == "'" and sample.startswith("'")
    return {
        "delimiter": delimiter or (found and found.delimiter) or ",",
        "quotechar": "'" if has_apostrophes else '"',
        "escapechar": "\\" if found and found.escapechar == "\\" else None,
    }


def _records(
    lines: list[str], skipped: int, dialect: dict[str, Any]
) -> tuple[list[list[str]], Array]:
    """The rows, and the line on which each starts."""
    if dialect["escapechar"]:
        lines = [_ESCAPE.sub(lambda found: found[1] or "\\\\", line) for line in lines]
    reader = csv.reader(lines, skipinitialspace=True, strict=True, **dialect)
    rows, ends = [], [0]
    limit = csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error as error:
        raise ValueError(
            f"line {skipped + ends[-1] + 1} is not valid CSV ({error}): check its quotes, or if "
            "it is above the header, pass --skip-rows"
        ) from None
    finally:
        csv.field_size_limit(limit)
    places = np.array(ends[:-1], int) + skipped + 1
    if len(long := places[np.diff(ends) > 1]):
        warn(f"quotes hold line breaks in {counted(len(long), 'row')}, the first at line {long[0]}")
    return rows, places


def _header(rows: list[list[str]], expected: Sequence[str]) -> int:
    wanted = set(map(_cells.name_key, expected))
    names = [[name for name in row if name.strip()] for row in rows]
    widest = max(map(len, names))
    ranks = [(len(wanted & {*map(_cells.name_key, row)}), 2 * len(row) > widest) for row in names]
    top = ranks.index(max(ranks))
    if not ranks[top][0]:
        raise ValueError(
            f"{no_such_column(expected[0], list(map(_cells.tidy, names[top])))}. If those are not "
            "the column names, see --skip-rows, --delimiter and --encoding"
        )
    return top


def _columns(names: list[str], rows: list[list[str]], places: Array) -> list[Column]:
    names = list(map(_cells.tidy, names))
    named = max(place for place, name in enumerate(names) if name) + 1
    lengths = collections.Counter(map(len, rows))
    usual = lengths.most_common(1)[0][0] if rows else named
    length = len(names) if usual < named or len(names) in lengths else usual
    for row, place in zip(rows, places, strict=True) if lengths.keys() - {length} else ():
        if len(row) != length:
            raise _ragged(place, len(row), length)
    flat = list(itertools.chain.from_iterable(rows))
    columns = []
    for position, name in itertools.zip_longest(range(length), names[:length]):
        column = Column.of(name or f"Unnamed: {position}", flat[position::length])
        if name or "".join(column.cells).strip():
            if name is None:
                raise _ragged(places[0], length, len(names))
            columns.append(column)
    return columns


def _ragged(line: int, found: int, needed: int) -> ValueError:
    return ValueError(
        f"line {line} has {counted(found, 'cell')}, but the table has {needed}: look for a "
        "missing or unquoted separator, or see --delimiter and --skip-rows"
    )


def _refuse_totals(table: Table) -> None:
    for column in table.columns if len(table) > 2 else ():
        last = column.codes[-1]
        if key := _cells.key(column.cells[last]):
            if key.rstrip(":") in _TOTALS and column.counts[last] == 1:
                raise ValueError(f"line {table.places[-1]} holds totals, not an example: delete it")
            return
