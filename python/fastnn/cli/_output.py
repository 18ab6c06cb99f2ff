"""Writes predictions, and keeps every output off the inputs."""

from __future__ import annotations

import csv
import errno
import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastnn.saving._atomic import _mode_to_keep, write_atomically
from fastnn.tables import _cells
from fastnn.tables._files import is_parquet, library

_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-+=@\uff0d\uff0b\uff1d\uff20]")
_SIGNED_NUMBER = re.compile(r" *[-+](\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)? *", re.ASCII)
_QUOTED = ";\t\r\n"
"""A spreadsheet may part cells at any of these, and then run what follows."""


def require_safe(outputs: Sequence[str], inputs: Sequence[str]) -> None:
    """Raises, before any work, if an output cannot be written, or is an input by any name."""
    for output in outputs:
        for source in inputs:
            if os.path.exists(output) and os.path.samefile(output, source):
                raise ValueError(f"writing {output} would overwrite the input {source}")
        if os.path.exists(output) and os.path.samestat(os.stat(output), os.fstat(1)):
            raise ValueError(f"{output} is standard output, which --out cannot name")
        target = Path(os.path.realpath(output))
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, "No folder for the output", output)
        try:
            _mode_to_keep(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, output) from None


def write(columns: Sequence[tuple[str, list[Any]]], path: str | None) -> None:
    """Writes named columns to a file of the kind that its name says, or CSV to standard output."""
    names, values = zip(*columns, strict=True)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two columns would be named {repeated[0]!r}: leave it out of --keep")
    if path and path.lower().endswith((".xlsx", ".xls", ".ods", ".gz", ".zip")):
        raise ValueError(f"{path} would hold plain CSV: name it .csv, .tsv or .parquet")
    if path is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(_delimited(columns, ","))
    elif is_parquet(path):
        arrow, parquet = (library(name, "Parquet") for name in ("pyarrow", "pyarrow.parquet"))
        parquet.write_table(arrow.table(list(values), list(names)), file := io.BytesIO())
        write_atomically(path, file.getvalue())
    else:
        write_atomically(path, _delimited(columns, "\t" if path.lower().endswith(".tsv") else ","))


def _delimited(columns: Sequence[tuple[str, list[Any]]], delimiter: str) -> bytes:
    lines = _Lines()
    cells = ([_inert(name), *map(_inert, values)] for name, values in columns)
    csv.writer(lines, delimiter=delimiter, lineterminator=_QUOTED).writerows(
        zip(*cells, strict=True)
    )
    return lines.getvalue().encode()


class _Lines(io.StringIO):
    """Ends rows with LF. `csv` is given `_QUOTED` as their end, so it quotes cells with those."""

    def write(self, row: str) -> int:
        return super().write(f"{row.removesuffix(_QUOTED)}\n")


def _inert(cell: object) -> str:
    """The cell's text, behind an apostrophe if a spreadsheet would run it as a formula."""
    text = _cells.as_text(cell)
    is_formula = _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
