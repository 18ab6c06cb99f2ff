"""TFRecord files of `tf.train.Example` records.

The `tfrecord` package parses the records and computes their checksums. Its own file reader
compares no checksum, and allocates whatever a damaged length asks for, so the frames are read here.
"""

from __future__ import annotations

import gzip
import os
import warnings
import zlib
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from fastnn.data._elements import Element
from fastnn.data._orders import Turn
from fastnn.data._stages import Stage, Stream

_DTYPES = {"float_list": np.float32, "int64_list": np.int64, "bytes_list": object}


class Records(Stage):
    is_batched = False

    def __init__(self, paths: Sequence[str], compression: str | None, names: Sequence[str] | None):
        if compression not in (None, "", "GZIP", "gzip"):
            raise ValueError(f"compression_type must be None or 'GZIP', not {compression!r}")
        if not paths:
            raise ValueError("from_tfrecord was given no files")
        for path in paths:
            os.stat(path)  # a missing file should not wait for the end of an epoch to be found
        try:
            import tfrecord
        except ImportError as error:
            raise ImportError(
                "from_tfrecord needs the package tfrecord, which fastnn's extra 'all' installs"
            ) from error
        self._checksum = tfrecord.TFRecordWriter.masked_crc
        self._message = tfrecord.example_pb2.Example
        self._paths, self._is_compressed, self._names = paths, bool(compression), names

    def read(self, turn: Turn, start: int = 0) -> Stream:
        for path in self._paths:
            count = 0
            with closing(self._frames(path)) as frames:
                try:
                    for record in frames:
                        if start:
                            start -= 1
                        else:
                            yield self._parse(record)
                        count += 1
                except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
                    raise ValueError(f"cannot read record {count} of {path}: {error}") from None
            if not count:
                warnings.warn(f"{path} holds no records", stacklevel=2)

    def _frames(self, path: str) -> Generator[bytes, None, None]:
        """Each is a length of 8 bytes and its checksum of 4, then the record and its checksum."""
        with gzip.open(path) if self._is_compressed else open(path, "rb") as file:
            while header := file.read(12):
                if len(header) == 12 and self._checksum(header[:8]) != header[8:]:
                    raise ValueError(
                        "its length has the wrong checksum, so the file is damaged or is not a "
                        "TFRecord file. A gzip file needs compression_type='GZIP'"
                    )
                record = file.read(int.from_bytes(header[:8], "little")) if header[11:] else b""
                checksum = file.read(4)
                if len(checksum) < 4:
                    raise ValueError("the file is truncated")
                if self._checksum(record) != checksum:
                    raise ValueError("it has the wrong checksum, so the file is damaged")
                yield record

    def _parse(self, record: bytes) -> Element:
        from google.protobuf.message import DecodeError
        from google.protobuf.unknown_fields import UnknownFieldSet

        try:
            example = self._message.FromString(record)
        except DecodeError:
            example = None
        if example is None or len(UnknownFieldSet(example)):
            raise ValueError("it is not a tf.train.Example")
        features = example.features.feature
        for name in self._names or ():
            if name not in features:
                raise ValueError(f"it has no feature {name!r}, only {sorted(features)}")
        return {name: _values(features[name]) for name in self._names or sorted(features)}


def _values(feature: Any) -> Any:
    kind = feature.WhichOneof("kind") or "float_list"
    values = getattr(feature, kind).value
    return np.array(list(values) if kind == "bytes_list" else values, _DTYPES[kind])
