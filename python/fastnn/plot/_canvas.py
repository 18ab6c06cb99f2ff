"""Figures, colours and text that the plots share."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastnn._device import Array

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which dollar signs and underscores are only characters."""


class _Figure(Figure):
    """pyplot never hears of it, so it needs no display and is freed like any object."""

    def _repr_png_(self) -> bytes:  # a notebook shows plain figures only once pyplot has made one
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def new_figure(width: float, height: float) -> Figure:
    return _Figure(figsize=(width, height), layout="constrained")


def canvas(ax: Axes | None, width: float = 6, height: float = 4.2) -> tuple[Figure, Axes]:
    """`ax`, or axes on a new figure of that size in inches, and the figure that holds them."""
    if ax is None:
        ax = new_figure(width, height).subplots()
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax.figure.figure, ax  # ax.figure may be a subfigure


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    # Given the labels, matplotlib would drop those that start with an underscore.
    box = ax.legend(handles, ["-"] * len(labels), fontsize="small", **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)


def colors(count: int) -> Array:
    """That many different colours, as RGBA rows."""
    if count <= 20:
        return matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2][:count])
    return matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count))


def shorten(name: str, length: int = 28) -> str:
    """`name` without its middle if it is too long, since either end may tell names apart."""
    if len(name) <= length:
        return name
    return f"{name[: length // 2]}\N{HORIZONTAL ELLIPSIS}{name[-((length - 1) // 2) :]}"
