"""Draws examples beside what a model makes of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastnn._arrays import whole_number
from fastnn._classes import host_numbers, is_multi_label, names_for, read_labels, read_outputs
from fastnn._device import Array
from fastnn.models import Sequential
from fastnn.plot._canvas import PLAIN, canvas, colors, legend, new_figure, shorten

_MOST_NAMED_CLASSES = 20


def images(
    x: Array,
    y_true: Array | None = None,
    y_pred: Array | None = None,
    class_names: Iterable[object] | None = None,
    *,
    count: int = 24,
    only_mistakes: bool = False,
    from_logits: bool | None = None,
) -> Figure:
    """The first `count` images, each under its predicted class, and its true one if that differs.

    Args:
        x: Grey `(rows, height, width)` or colour `(rows, height, width, 3)` images, or flattened
            square ones.
        y_true, y_pred, class_names, from_logits: As in `nn.metrics.classification_report`.
    """
    count = whole_number(count, "count")
    pictures = _pictures(host_numbers(x, "x"))
    multi_label = y_true is not None and y_pred is not None and is_multi_label(y_true)
    outputs = None if y_pred is None else read_outputs(y_pred, from_logits, None, multi_label)
    labels = None if y_true is None else read_labels(y_true, outputs)
    for name, given in ("y_true", labels), ("y_pred", outputs.chosen if outputs else None):
        if given is not None and len(given) != len(pictures):
            raise ValueError(f"x has {len(pictures)} rows, but {name} has {len(given)}")
    if outputs is not None:
        names = names_for(class_names, outputs.scores.shape[1])
    elif labels is not None:  # these rows need not reach the last class
        names = names_for(class_names, labels.max() + 1, or_more=True)

    is_wrong = np.zeros(len(pictures), bool)
    if outputs is not None and labels is not None:
        is_wrong = (outputs.chosen != labels).reshape(len(labels), -1).any(axis=1)
    elif only_mistakes:
        raise ValueError("only_mistakes needs y_true and y_pred")
    shown = (np.flatnonzero(is_wrong) if only_mistakes else np.arange(len(pictures)))[:count]

    def spell(classes: Array) -> str:
        chosen = np.flatnonzero(classes) if multi_label else [classes]
        return shorten(", ".join(names[index] for index in chosen) or "none", 20)

    def title(row: int) -> str:
        if outputs is None:
            return "" if labels is None else spell(labels[row])
        text = spell(outputs.chosen[row])
        if not multi_label:
            text += f" ({outputs.probabilities(outputs.scores[row, outputs.chosen[row]]):.0%})"
        if labels is not None and is_wrong[row]:
            text += f"\ntrue: {spell(labels[row])}"
        return text

    return _grid(pictures[shown], [title(row) for row in shown], is_wrong[shown])


def _pictures(x: Array) -> Array:
    if x.ndim == 2 and math.isqrt(x.shape[1]) ** 2 == x.shape[1]:
        x = x.reshape(len(x), math.isqrt(x.shape[1]), math.isqrt(x.shape[1]))
    if not x.size or not (x.ndim == 3 or (x.ndim == 4 and x.shape[3] in (1, 3))):
        raise ValueError(
            f"x has shape {x.shape}, but images are (rows, height, width), "
            "(rows, height, width, 3) or flattened squares"
        )
    return x


def _grid(pictures: Array, titles: list[str], is_wrong: Array) -> Figure:
    if not titles:
        figure = new_figure(3, 1)
        figure.text(0.5, 0.5, "No mistakes", ha="center", va="center")
        return figure
    columns = min(len(titles), max(6, math.ceil(math.sqrt(len(titles)))))
    rows = math.ceil(len(titles) / columns)
    longest = max(len(line) for title in titles for line in title.split("\n"))
    figure = new_figure(max(1.3, 0.08 * longest) * columns, (1.6 if longest else 1.3) * rows)
    values = pictures.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = finite.min(initial=0), finite.max(initial=0)
    values = (values - low) / (high - low or 1)  # one scale for all, so that they compare
    for index, (picture, title) in enumerate(zip(values, titles, strict=True)):
        ax = figure.add_subplot(rows, columns, index + 1, xticks=[], yticks=[])
        ax.imshow(picture, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
        ax.set_title(title, fontsize=9, **PLAIN)
        if is_wrong[index]:
            ax.title.set_color("tab:red")
            ax.spines[:].set(color="tab:red", linewidth=2)
    return figure


def decision_boundary(
    model: Sequential,
    x: Array,
    y: Array,
    class_names: Iterable[object] | None = None,
    *,
    steps: int = 300,
    from_logits: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The class that a model of two features predicts at each place, under the examples."""
    steps = whole_number(steps, "steps", 2)
    points = host_numbers(x, "x").astype(np.float64)
    if points.shape[1:] != (2,) or not len(points):
        raise ValueError(f"a decision boundary needs x of shape (rows, 2), not {points.shape}")
    labels = read_labels(y, read_outputs(model.predict(points), from_logits))
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.08 * (high - low), 1)
    if not any(getattr(layer, "transform", None) for layer in model.layers):
        low -= margin  # but below the data, a logarithm or a root may be undefined
    across, up = np.linspace(low, high + margin, steps).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    outputs = read_outputs(model.predict(grid), from_logits)
    names = [shorten(name) for name in names_for(class_names, outputs.scores.shape[1])]
    regions, palette = outputs.chosen.reshape(steps, steps), colors(len(names))

    is_named = len(names) <= _MOST_NAMED_CLASSES
    figure, ax = canvas(ax, 5.4 + is_named * (0.6 + 0.07 * max(map(len, names))), 4.8)
    extent = across[0], across[-1], up[0], up[-1]
    ax.imshow(palette[regions], origin="lower", extent=extent, aspect="auto", alpha=0.3)
    for index in np.unique(regions)[1:]:
        ax.contour(across, up, regions == index, [0.5], colors="0.35", linewidths=0.7)
    size = float(np.clip(8000 / len(points), 4, 30))
    fills = palette[labels]
    ax.scatter(points[:, 0], points[:, 1], s=size, c=fills, edgecolors="k", linewidths=size / 60)
    if is_named:
        dot: dict[str, Any] = {"marker": "o", "linestyle": "", "markeredgecolor": "0.2"}
        dots = [Line2D([], [], color=color, **dot) for color in palette]
        legend(ax, dots, names, loc="upper left", bbox_to_anchor=(1, 1))
    titles = getattr(x, "columns", ("first feature", "second feature"))
    ax.set_xlabel(str(titles[0]), **PLAIN)
    ax.set_ylabel(str(titles[1]), **PLAIN)
    return figure
