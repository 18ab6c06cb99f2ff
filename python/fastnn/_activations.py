"""The names of the activations."""

from __future__ import annotations

from fastnn import _cpu

NAMES = (*_cpu.activations, "softmax")

UNFUSED = frozenset(["softmax", *filter(_cpu.is_curve, _cpu.activations)])
"""Those that a matrix product cannot apply as it goes."""


def activation_name(activation: str | None) -> str:
    if activation is None:
        return "linear"
    if activation == "swish":
        return "silu"
    if activation not in NAMES:
        if getattr(activation, "__module__", None) == "fastnn.ops._elementwise":
            return activation_name(getattr(activation, "__name__", ""))
        raise ValueError(f"unknown activation {activation!r}; choose from {', '.join(NAMES)}")
    return activation
