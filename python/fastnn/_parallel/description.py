"""Finds where the ranks' models or options differ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fastnn._parallel.channel import Channel
from fastnn.layers import Layer, Normalization

if TYPE_CHECKING:
    from fastnn.models import Sequential

# Names change no result, shapes are compared with the data's, and rank 0 gives the statistics.
_UNCOMPARED = ("name", "input_shape", "mean", "variance", "minimum", "maximum")


def describe(model: Sequential) -> dict[str, object]:
    """All that must be equal on every rank, under the names that an error gives."""
    optimizer, loss = model._compiled()
    return {
        "the number of layers": len(model._layers),
        **{f"layer {i}": _spelled(layer) for i, layer in enumerate(model._layers)},
        "the dtype": model.dtype,
        "the optimizer": _spelled(optimizer),
        "the loss": _spelled(loss),
        "the metrics": model.metrics_names[1:],
    }


def require_equal(channel: Channel, values: Mapping[str, object]) -> None:
    first, *others = channel.gather(dict(values))
    for rank, other in enumerate(others, 1):
        if next(iter(first)) not in other:
            raise ValueError(f"rank 0 and rank {rank} are in different calls of fit and evaluate")
        for name, value in first.items():
            if other.get(name) != value:
                raise ValueError(
                    f"the ranks differ in {name}: rank 0 has {value}, "
                    f"but rank {rank} has {other.get(name)}"
                )


def _spelled(value: Any) -> str:
    """A setting as text that does not depend on the process."""
    if isinstance(value, Layer) or type(value).__module__.startswith("fastnn."):
        skipped = _UNCOMPARED if isinstance(value, Normalization) else _UNCOMPARED[:2]
        config = {k: v for k, v in value.get_config().items() if k not in skipped}
        return (
            f"{type(value).__name__}({', '.join(f'{k}={_spelled(v)}' for k, v in config.items())})"
        )
    if value is None or isinstance(value, (str, int, float, list, tuple)):
        return repr(value)
    return str(getattr(value, "__qualname__", type(value).__name__))
