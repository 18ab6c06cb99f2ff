"""Draws the loss: over epochs, over model sizes, and around a model's weights."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fastnn._arrays import real_number, whole_number
from fastnn._device import Array
from fastnn.models import History, Sequential
from fastnn.plot._canvas import PLAIN, canvas, colors, legend, new_figure, shorten

_PARTS: list[tuple[str, str, Literal["-", "--"]]] = [
    ("", "training", "-"),
    ("val_", "validation", "--"),
]
_Run = dict[str, tuple[Array, Sequence[float]]]
"""Each score's epochs, from 1, and its values."""


def learning_curves(
    history: History | Mapping[Any, Any],
    metrics: str | Sequence[str] | None = None,
    *,
    log: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """A panel for each metric, with its training and validation values by epoch.

    Args:
        history: What `fit` returned, its `history`, or a dict of either by name, to compare runs.
        metrics: Which to draw. By default all, or on `ax` the loss.
        log: Draws the loss on a logarithmic axis.
    """
    runs = _runs(history)
    known = list(dict.fromkeys(key.removeprefix("val_") for run in runs.values() for key in run))
    if not known:
        raise ValueError("the history has no epochs")
    if metrics is None:
        metrics = known if ax is None else "loss"
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names or set(names) - set(known):
        raise ValueError(f"the history has {', '.join(known)}, but metrics is {metrics!r}")
    if ax is None:
        rows = math.ceil(len(names) / 3)
        columns = math.ceil(len(names) / rows)
        figure = new_figure(1 + 4.2 * columns, 3.8 * rows)
        panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(names))]
    elif len(names) == 1:
        figure, panels = canvas(ax)[0], [ax]
    else:
        raise ValueError(f"one ax takes one metric, not {len(names)}")

    for panel, name in zip(panels, names, strict=True):
        _draw_metric(panel, runs, name)
        if log and name == "loss":
            panel.set_yscale("log")
    return figure


def _runs(history: object) -> dict[str, _Run]:
    if not isinstance(history, (History, Mapping)):
        raise TypeError(f"history must be what fit returned, not a {type(history).__name__}")
    named = history if isinstance(history, Mapping) else {"": history}
    if not all(isinstance(run, (History, Mapping)) for run in named.values()):
        named = {"": history}
    return {str(name): _points(run) for name, run in named.items()}


def _points(run: History | Mapping[str, Sequence[float]]) -> _Run:
    points = {}
    for name, values in (run.history if isinstance(run, History) else run).items():
        epochs: Sequence[int] = ()
        if isinstance(run, History):
            epochs = run.validation_epoch if name.startswith("val_") else run.epoch
        if len(epochs) != len(values):
            epochs = range(len(values))
        points[name] = np.add(epochs, 1), values
    return points


def _draw_metric(ax: Axes, runs: dict[str, _Run], name: str) -> None:
    """One run's parts differ in colour. Several runs do, and their parts in line style."""
    palette, styles = colors(max(len(runs), 2)), {}
    entries: dict[str, Line2D] = {}
    for index, (title, run) in enumerate(runs.items()):
        for part, (prefix, part_name, style) in enumerate(_PARTS):
            epochs, values = run.get(prefix + name, ((), ()))
            if len(values):
                color = palette[index if len(runs) > 1 else part]
                marker = "." if len(values) <= 30 else ""
                (line,) = ax.plot(epochs, values, linestyle=style, marker=marker, color=color)
                entries.setdefault(title if len(runs) > 1 else part_name, line)
                styles[part_name] = Line2D([], [], color="gray", linestyle=style)
    named = [*entries.items(), *(styles.items() if len(runs) > 1 and len(styles) > 1 else ())]
    if len(named) > 1:
        legend(ax, [line for _, line in named], [shorten(title) for title, _ in named])
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5]))
    ax.set_xlabel("epoch")
    ax.set_ylabel(name, **PLAIN)
    ax.grid(alpha=0.3)


def loss_against_size(
    models: Iterable[Sequential],
    x: Array,
    y: Array,
    *,
    validation_data: tuple[Array, Array] | None = None,
    log: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Each trained model's loss against its number of parameters."""
    models = sorted(models, key=lambda model: model.count_params())
    if not models:
        raise ValueError("models is empty")
    sizes = [model.count_params() for model in models]
    parts = [(x, y)] if validation_data is None else [(x, y), validation_data]
    losses = [[model.evaluate(*data).loss for model in models] for data in parts]

    figure, ax = canvas(ax)
    lines = [
        ax.plot(sizes, values, style + "o", color=color)[0]
        for values, (_, _, style), color in zip(losses, _PARTS, colors(2), strict=False)
    ]
    if validation_data is not None:
        legend(ax, lines, [name for _, name, _ in _PARTS])
    ax.set(xlabel="parameters", ylabel="loss", xscale="log", yscale="log" if log else "linear")
    ax.grid(alpha=0.3)
    return figure


def loss_surface(
    model: Sequential,
    x: Array,
    y: Array,
    *,
    span: float = 1.0,
    steps: int = 25,
    seed: int = 0,
    ax: Axes | None = None,
) -> Figure:
    """Contours of the loss on a plane through the model's weights, from `steps`**2 evaluations.

    With exactly two trainable weights, those are the axes, and `span` is in their units. Otherwise
    the axes are random directions, in which each array is as long as the array that it moves.
    """
    steps = whole_number(steps, "steps", 2)
    if real_number(span, "span", 0) == 0:
        raise ValueError("span must be more than 0")
    probe = copy.deepcopy(model)
    centre = probe.get_weights()
    directions, origin, titles = _plane(probe, centre, seed)
    offsets = np.linspace(-span, span, steps)

    def loss_at(across: float, up: float) -> float:
        moves = zip(centre, *directions, strict=True)
        probe.set_weights([weight + across * u + up * v for weight, u, v in moves])
        return float(probe.evaluate(x, y).loss)

    here = loss_at(0, 0)
    losses = np.ma.masked_invalid([[loss_at(a, b) for a in offsets] for b in offsets])
    if not losses.count():
        raise ValueError("the loss is not finite anywhere on the surface: try a smaller span")

    figure, ax = canvas(ax, 6, 4.8)
    low, high = losses.min(), losses.max()
    scale: dict[str, Any] = {"levels": 20}
    if 0 < 20 * low < high:
        low = max(low, high * 1e-4)  # an exact fit would spend every level on one point
        scale = {"levels": np.geomspace(low, high * 1.001, 21), "norm": LogNorm()}
        losses = np.ma.maximum(losses, low * 1.001)
    filled = ax.contourf(origin[0] + offsets, origin[1] + offsets, losses, **scale)
    ax.figure.colorbar(filled, ax=ax, label="loss", format="%.3g")
    star = ax.plot(*origin, "*", color="white", markeredgecolor="black", markersize=13)
    legend(ax, star, [f"the model: {here:.4g}"], loc="upper right")
    ax.set_xlabel(titles[0], **PLAIN)
    ax.set_ylabel(titles[1], **PLAIN)
    return figure


def _plane(
    model: Sequential, weights: list[Array], seed: int
) -> tuple[list[list[Array]], list[float], list[str]]:
    """Two directions with an array for each of `weights`, the model's place, and axis titles."""
    owners = [layer for layer in model.layers for _ in layer.weights]
    free = [index for index, layer in enumerate(owners) if layer.trainable]
    count = sum(weights[index].size for index in free)
    if count < 2:
        raise ValueError(f"a surface needs two trainable weights, but the model has {count}")
    directions = [[np.zeros_like(weight) for weight in weights] for _ in range(2)]
    if count == 2:
        entries = [(index, place) for index in free for place in np.ndindex(weights[index].shape)]
        for direction, (index, place) in zip(directions, entries, strict=True):
            direction[index][place] = 1
        origin = [float(weights[index][place]) for index, place in entries]
        return directions, origin, [f"parameters[{i}]{list(place)}" for i, place in entries]

    rng = np.random.default_rng(seed)
    is_all_zero = not any(weights[index].any() for index in free)
    for direction in directions:
        for index in free:
            noise = rng.normal(size=weights[index].shape)
            length = 1 if is_all_zero else np.linalg.norm(weights[index])
            direction[index][...] = noise * length / np.linalg.norm(noise)
    return directions, [0, 0], ["first random direction", "second random direction"]
