"""The table that `model.summary()` prints."""

from __future__ import annotations

from collections.abc import Sequence

from fastnn.layers import Layer, Shape


def summary(name: str, layers: Sequence[Layer], shapes: Sequence[Shape]) -> str:
    rows = [("Layer (type)", "Output shape", "Parameters")]
    for layer, shape in zip(layers, shapes, strict=True):
        title = f"{layer.name} ({type(layer).__name__})"
        rows.append((title, str((None, *shape)), f"{layer.count_params():,}"))
    first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
    header, *body = (f"{a:<{first}}   {b:<{second}}   {c:>{third}}" for a, b, c in rows)
    rule = "-" * len(header)
    total = sum(layer.count_params() for layer in layers)
    trainable = sum(layer.count_params() for layer in layers if layer.trainable)
    counts = [
        f"Total params: {total:,}",
        f"Trainable params: {trainable:,}",
        f"Non-trainable params: {total - trainable:,}",
    ]
    return "\n".join([f'Model: "{name}"', header, rule, *body, rule, *counts])
