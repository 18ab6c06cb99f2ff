"""Draws a classification report."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fastnn._device import Array
from fastnn.plot._canvas import PLAIN, canvas, colors, legend, shorten

if TYPE_CHECKING:
    from fastnn.metrics import Curve, Report

_MOST_NUMBERED = 26
_MOST_TICKS = 50
_MOST_NAMED_CURVES = 10


def confusion_matrix(report: Report, *, normalize: bool = False, ax: Axes | None = None) -> Figure:
    """True classes down, predicted classes across; for multi-label, four counts for each label.

    `normalize` shows each row's shares in place of its counts.
    """
    _require_report(report)
    rows = columns = [shorten(name) for name in report.class_names]
    counts = report.confusion_matrix.reshape(len(rows), -1)
    if report.multi_label:
        counts = counts[:, ::-1]
        columns = ["true\npositive", "false\nnegative", "false\npositive", "true\nnegative"]
    values = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) if normalize else counts

    side, margin = min(max(0.45 * len(rows), 3), 9), 0.07 * max(map(len, rows))
    is_slanted = not report.multi_label and margin > 0.8 * side / min(len(rows), _MOST_TICKS)
    width = 4 if report.multi_label else side
    figure, ax = canvas(ax, width + margin + 1.6, side + 0.9 + 0.7 * margin * is_slanted)
    # The square root keeps rare mistakes visible beside a full diagonal.
    norm = PowerNorm(0.5, 0, 1 if normalize else counts.max())
    image = ax.imshow(values, cmap="Blues", norm=norm, aspect="auto", interpolation="nearest")
    ticks = PercentFormatter(1) if normalize else None
    bar = ax.figure.colorbar(image, ax=ax, format=ticks, label="share" if normalize else "rows")
    bar.locator = MaxNLocator(5, integer=not normalize, steps=[1, 2, 5, 10])

    for axis, names in (ax.xaxis, columns), (ax.yaxis, rows):
        stride = math.ceil(len(names) / _MOST_TICKS)
        size = "medium" if len(names) <= _MOST_NUMBERED else "small"
        axis.set_ticks(range(0, len(names), stride), names[::stride], fontsize=size, **PLAIN)
    if is_slanted:
        for label in ax.get_xticklabels():
            label.set(rotation=45 if len(rows) <= _MOST_NUMBERED else 90, rotation_mode="anchor")
            label.set(ha="right", va="center")
    if not report.multi_label:
        ax.set(xlabel="predicted", ylabel="true", title=f"Accuracy {report.accuracy:.2%}")
    if len(rows) <= _MOST_NUMBERED:
        _write_cells(ax, values, norm(values) > 0.6, normalize, width / len(columns))
    return figure


def _write_cells(
    ax: Axes, values: Array, is_dark: Array, as_shares: bool, cell_inches: float
) -> None:
    """Zeros stay blank, so that the mistakes stand out."""
    size = min(10, cell_inches * 72 / (0.75 * (4 if as_shares else len(str(values.max())))))
    for row, column in np.argwhere(values):
        value, color = values[row, column], "white" if is_dark[row, column] else "black"
        text = str(value) if not as_shares else f"{value:.0%}" if value > 0.005 else "<1%"
        ax.text(column, row, text, ha="center", va="center", color=color, fontsize=size, **PLAIN)


def roc(
    report: Report, classes: Sequence[int | str] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Each class's ROC curve against the rest. `classes` picks some, by number or by name."""
    _require_report(report)
    figure, ax = _curves(report, report.roc, classes, ax, "AUC", "default", "lower right")
    ax.plot([0, 1], [0, 1], ":", color="gray", linewidth=1, zorder=1)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return figure


def precision_recall(
    report: Report, classes: Sequence[int | str] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Each class's precision against its recall. `classes` picks some, by number or by name."""
    _require_report(report)
    figure, ax = _curves(report, report.pr, classes, ax, "AP", "steps-pre", "lower left")
    ax.set(xlabel="recall", ylabel="precision")
    return figure


def _curves(
    report: Report,
    curves: Sequence[Curve],
    classes: Sequence[int | str] | None,
    ax: Axes | None,
    area: str,
    style: str,
    corner: str,
) -> tuple[Figure, Axes]:
    drawn = [index for index in _chosen(report, classes) if len(curves[index].x)]
    if not drawn:
        raise ValueError("there is no curve to draw: y_true needs rows in a class and outside it")
    named, rest = drawn, []
    if len(drawn) > _MOST_NAMED_CURVES and classes is None:
        ranked = sorted(drawn, key=lambda index: curves[index].area)
        named, rest = ranked[:5], ranked[5:]

    labels = [f"{shorten(report.class_names[i])} ({area} {curves[i].area:.3f})" for i in named]
    is_beside = len(named) > 3
    figure, ax = canvas(ax, 5 + is_beside * (0.6 + 0.07 * max(map(len, labels))), 4.6)
    faint = [
        ax.plot(*curves[index][:2], color="0.8", linewidth=0.8, drawstyle=style)[0]
        for index in rest
    ]
    lines = [
        ax.plot(*curves[index][:2], color=color, drawstyle=style)[0]
        for index, color in zip(named, colors(len(named)), strict=True)
    ]
    if rest:
        lines.append(faint[0])
        labels.append(f"{len(rest)} better classes")
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if is_beside else {"loc": corner}
    legend(ax, lines, labels, **place)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if len(drawn) > 1:
        ax.set_title(f"Mean {area} {np.mean([curves[index].area for index in drawn]):.4f}")
    ax.grid(alpha=0.3)
    return figure, ax


def _chosen(report: Report, classes: Sequence[int | str] | None) -> list[int]:
    names = report.class_names
    if classes is None:
        return [1] if len(names) == 2 and not report.multi_label else list(range(len(names)))
    classes = [classes] if isinstance(classes, (str, int)) else classes
    for item in classes:
        if item not in (names if isinstance(item, str) else range(len(names))):
            raise ValueError(f"the report has no class {item!r}")
    return [names.index(item) if isinstance(item, str) else int(item) for item in classes]


def _require_report(report: object) -> None:
    from fastnn.metrics import Report

    if not isinstance(report, Report):
        raise TypeError(
            "pass the result of nn.metrics.classification_report(y_true, y_pred), "
            f"not a {type(report).__name__}"
        )
