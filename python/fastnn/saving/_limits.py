"""The most that a model file may describe. Writing checks them too, so every saved file loads."""

from __future__ import annotations

import math
from typing import BinaryIO

import numpy as np

from fastnn.layers import Shape

LAYERS = 10_000
AXES = 63
"""NumPy has 64, and one is the batch's."""
NUMBERS = 2**40
"""In one example, before or after any layer."""
CONTAINERS = 1_000_000
VALUES = 10_000_000
HEADER_BYTES = 100_000_000


def require_small_header(file: BinaryIO) -> int:
    """Counts marks, since parsed JSON can be far larger than its text. Returns a bound on that."""
    size = int.from_bytes(file.read(8), "little")
    header = file.read(size) if size <= HEADER_BYTES else b""  # safetensors refuses that one
    # The description is a string in the header, so its marks may be written as escapes.
    containers = sum(
        map(header.count, (b"{", b"[", rb"\u007b", rb"\u007B", rb"\u005b", rb"\u005B"))
    )
    values = sum(map(header.count, (b",", rb"\u002c", rb"\u002C")))
    _require(containers, CONTAINERS, "objects and lists")
    _require(values, VALUES, "values")
    return 6 * len(header) + 512 * containers + 128 * values


def require_memory(size: int) -> None:
    """Raises MemoryError here, where safetensors would abort the process. No page is touched."""
    np.empty(size + 2**21, np.uint8)


def require_few_layers(count: int) -> None:
    _require(count, LAYERS, "layers")


def require_few_axes(count: int) -> None:
    _require(count, AXES, "axes in a shape")


def require_small_shape(shape: Shape) -> None:
    require_few_axes(len(shape))
    _require(math.prod(shape), NUMBERS, "numbers in an example")


def _require(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"a model file cannot have more than {limit:,} {what}")
