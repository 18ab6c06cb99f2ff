"""The most that a model file may describe. Writing checks them too, so every saved file loads."""

from __future__ import annotations

import math

from fastnn.layers import Shape

LAYERS = 10_000
AXES = 63
"""NumPy has 64, and one is the batch's."""
NUMBERS = 2**40
"""In one example, before or after any layer."""
CONTAINERS = 1_000_000
VALUES = 10_000_000


def require_small_text(text: str) -> None:
    """Parsed JSON takes up to 25 times the memory of its text, so this counts marks beforehand."""
    _require(text.count("{") + text.count("["), CONTAINERS, "objects and lists")
    _require(text.count(","), VALUES, "values")


def require_few_layers(count: int) -> None:
    _require(count, LAYERS, "layers")


def require_few_axes(count: int) -> None:
    _require(count, AXES, "axes in a shape")


def require_small_shape(shape: Shape) -> None:
    require_few_axes(len(shape))
    _require(math.prod(shape), NUMBERS, "numbers in an example")


def _require(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"a model file's description cannot have more than {limit:,} {what}")
