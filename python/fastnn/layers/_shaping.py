"""Layers that only say what shape an example has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fastnn.layers._base import Layer, Shape, example_shape, indices


class Input(Layer):
    """Fixes the shape of one example, so that a model builds at once."""

    def __init__(
        self, shape: Sequence[int] | int, *, name: str | None = None, trainable: bool = True
    ):
        super().__init__(input_shape=example_shape(shape), name=name, trainable=trainable)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config["shape"] = config.pop("input_shape")
        return config


class Flatten(Layer):
    """Lays each example out as one row."""

    def _output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


class Reshape(Layer):
    """Gives each example `target_shape`, in which one size may be -1 for whatever is left."""

    _arguments = ("target_shape",)

    def __init__(self, target_shape: Sequence[int] | int, **options: Any):
        super().__init__(**options)
        self.target_shape = sizes = indices(target_shape, "target_shape") or (1,)
        if [size for size in sizes if size < 1] not in ([], [-1]):
            raise ValueError(f"target_shape needs positive sizes and at most one -1, not {sizes}")

    def _output_shape(self, shape: Shape) -> Shape:
        count = math.prod(shape)
        rest = count // abs(math.prod(self.target_shape))
        result = tuple(rest if size == -1 else size for size in self.target_shape)
        if math.prod(result) != count:
            raise ValueError(
                f"layer {self.name!r} cannot give shape {self.target_shape} to examples of shape "
                f"{shape}, which hold {count} numbers"
            )
        return result
