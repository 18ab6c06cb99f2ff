"""Data sets whose files have known checksums: finds a true copy of each file, or downloads one."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn.datasets import idx


class Published(NamedTuple):
    title: str
    subfolder: str
    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]
    """SHA-256 of each of `idx.NAMES`, unpacked, because distributions recompress the files."""

    def checksum(self, name: str) -> str:
        return self.checksums[idx.NAMES.index(name)]


def data_folder() -> Path:
    """Where data sets are kept: `FASTNN_DATA`, or else `fastnn` in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("FASTNN_DATA") or cache / "fastnn").expanduser()


def load(source: Published, path: str | os.PathLike[str] | None) -> idx.Splits:
    if path is None:
        contents = _read_or_download(source, data_folder() / source.subfolder)
    else:
        folder = Path(path).expanduser()
        contents = idx.for_each_name(lambda name: _read(source, name, idx.require(folder, name)))
    x_train, y_train, x_test, y_test = map(idx.as_array, contents)
    return (x_train, y_train), (x_test, y_test)


class _OtherDataError(ValueError):
    """A well-formed file with another checksum. It may be the user's own, so it is left alone."""


def _read(source: Published, name: str, paths: list[Path]) -> NDArray[np.uint8]:
    """The content of the first of `paths` that is a true copy of the file `name`."""
    import hashlib  # slow to import

    problem = ValueError(f"{name} is missing")
    for path in paths:
        try:
            content = idx.read_bytes(path)
        except ValueError as damage:
            if not isinstance(problem, _OtherDataError):
                problem = damage
            continue
        if hashlib.sha256(content.data).hexdigest() == source.checksum(name):
            return content
        problem = _OtherDataError(
            f"{path}: its checksum is not that of {source.title}; delete or move the file if it "
            "is damaged, or read other data with fastnn.datasets.idx.load_data"
        )
    raise problem


def _read_or_download(source: Published, folder: Path) -> list[NDArray[np.uint8]]:
    def read(name: str) -> NDArray[np.uint8]:
        return _read(source, name, idx.find(folder, name))

    def attempt(name: str) -> NDArray[np.uint8] | ValueError:
        try:
            return read(name)
        except _OtherDataError:
            raise
        except ValueError as problem:
            return problem

    found = dict(zip(idx.NAMES, idx.for_each_name(attempt), strict=True))
    if lacking := {name: why for name, why in found.items() if isinstance(why, ValueError)}:
        from fastnn.datasets._download import download

        mirrors = os.environ.get("FASTNN_MIRROR", "").replace(",", " ").split() or source.mirrors
        try:
            download({name: source.checksum(name) for name in lacking}, mirrors, folder)
        except OSError as error:
            damage = "".join(f"{why}; " for name, why in lacking.items() if idx.find(folder, name))
            files = ", ".join(f"{name}.gz" for name in lacking)
            raise OSError(
                f"cannot download {source.title} ({damage}{error}); put {files} in {folder}, "
                "or set FASTNN_DATA or FASTNN_MIRROR"
            ) from error
    return [read(name) if isinstance(got, ValueError) else got for name, got in found.items()]
