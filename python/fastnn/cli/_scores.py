"""Scores a table's model beside a trivial baseline, in words and pictures."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import fastnn as nn
from fastnn._device import Array
from fastnn.saving._atomic import write_atomically
from fastnn.tables._model import TableModel
from fastnn.tables._table import Table, counted, listed, warn
from fastnn.tables._targets import Target

if TYPE_CHECKING:
    from fastnn.models import History

PICTURES = [
    f"{name}.png"
    for name in ("learning_curves", "confusion_matrix", "roc", "precision_recall", "predictions")
]
_MOST_LISTED_CLASSES = 100
_BLOCK_ROWS = 1 << 14
_NEVER_MET = 1e-15
"""Stands for the probability of a label that training lacked, whose loss would be infinite."""


class Trial(NamedTuple):
    """What a model and the baseline say of some rows: numbers, or log probabilities."""

    target: Target
    outputs: Array
    baseline: Array


def trial(model: TableModel, table: Table, target: Target, known: Target) -> Trial:
    """The baseline always answers the mean of the `known` targets, or their classes' shares."""
    if target.classes is None:
        return Trial(target, model.predict(table), np.full(len(table), known.values.mean()))
    outputs = _log_probabilities(model, table)
    if new := target.classes[outputs.shape[1] :]:
        rows = counted(int((target.values >= outputs.shape[1]).sum()), "row")
        warn(f"the model never learnt {listed(new)}, so it is wrong in {rows}")
        outputs = np.pad(outputs, [(0, 0), (0, len(new))], constant_values=math.log(_NEVER_MET))
    shares = np.bincount(known.values, minlength=len(target.classes)) / len(known.values)
    baseline = np.log(np.maximum(shares, _NEVER_MET))
    return Trial(target, outputs, np.broadcast_to(baseline, outputs.shape))


def _log_probabilities(model: TableModel, table: Table) -> Array:
    """From the logits, so that a row that is surely wrong counts in full."""
    x = model.transform(table)
    blocks = np.array_split(x, 1 + len(x) // _BLOCK_ROWS)
    logits = np.concatenate([model.network.forward(b, logits=True) for b in blocks], dtype=float)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def report(trials: list[Trial]) -> None:
    """The scores over all the trials' rows, and if there are several, each one's first score."""
    target, outputs, baseline = _pooled(trials)
    ours, theirs = _measure(target, outputs), _measure(target, baseline)
    trivial = "the mean" if target.classes is None else "the classes' shares"
    print(f"  {'':18}{'model':>12}{'baseline':>12}  (always {trivial})")
    for name, score in ours.items():
        print(f"  {name:18}{_figure(name, score):>12}{_figure(name, theirs[name]):>12}")
    if len(trials) > 1:
        name = next(iter(ours))
        scores = [_measure(each.target, each.outputs)[name] for each in trials]
        print(
            f"  {name} by fold: {' '.join(_figure(name, score) for score in scores)} (mean "
            f"{_figure(name, np.mean(scores))}, deviation {_figure(name, np.std(scores))})"
        )
    if target.classes is not None and len(target.classes) <= _MOST_LISTED_CLASSES:
        _print_classes(target.classes, target.values, outputs.argmax(axis=1))


def _print_classes(classes: list[Any], y: Array, chosen: Array) -> None:
    """Not by `nn.metrics`, whose import takes several times as long as a small table's training."""
    right, said, true = (
        np.bincount(v, minlength=len(classes)) for v in (y[y == chosen], chosen, y)
    )
    scores = right / np.maximum([said, true, (said + true) / 2], 0.5)
    width = max(18, *(len(str(label)) + 1 for label in classes))
    print(f"\n  {'':{width}}{'precision':>12}{'recall':>12}{'F1':>12}{'rows':>12}")
    for label, each, rows in zip(classes, scores.T, true, strict=True):
        print(f"  {label!s:{width}}{''.join(f'{score:12.4f}' for score in each)}{rows:12,}")


def draw(trials: list[Trial], history: History | None, folder: Path) -> list[str]:
    """Writes the pictures, and returns their paths."""
    target, outputs, _ = _pooled(trials)
    figures = {"learning_curves": nn.plot.learning_curves(history or {}, ["loss"], log=True)}
    if target.classes is None:
        figures["predictions"] = _predictions(target, outputs)
    else:
        scores = nn.metrics.classification_report(target.values, np.exp(outputs), target.classes)
        for plot in nn.plot.confusion_matrix, nn.plot.roc, nn.plot.precision_recall:
            figures[plot.__name__] = plot(scores)
    paths = [str(folder / f"{name}.png") for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        figure.savefig(picture := io.BytesIO(), format="png")
        write_atomically(path, picture.getvalue())
    return paths


def _pooled(trials: list[Trial]) -> Trial:
    first = trials[0].target
    parts = zip(*((t.target.values, t.outputs, t.baseline) for t in trials), strict=True)
    values, outputs, baseline = map(np.concatenate, parts)
    return Trial(Target(first.name, values, first.classes), outputs, baseline)


def _measure(target: Target, outputs: Array) -> dict[str, float]:
    y = target.values
    if target.classes is None:
        squared = np.mean((outputs - y) ** 2)
        explained = 1 - squared / y.var() if np.ptp(y) else math.nan
        return {"R2": explained, "RMSE": math.sqrt(squared), "MAE": np.mean(abs(outputs - y))}
    is_right, support = outputs.argmax(axis=1) == y, np.bincount(y)
    recalls = np.bincount(y, is_right)[support > 0] / support[support > 0]
    return {
        "accuracy": is_right.mean(),
        "balanced accuracy": recalls.mean(),
        "log loss": abs(outputs[np.arange(len(y)), y].mean()),
    }


def _figure(name: str, score: Any) -> str:
    return "-" if math.isnan(score) else format(score, ".5g" if name in ("RMSE", "MAE") else ".4f")


def _predictions(target: Target, outputs: Array) -> Any:
    from fastnn.plot._canvas import PLAIN, canvas, shorten

    figure, ax = canvas(None, 5.5, 5)
    is_crowded = len(outputs) > 1000
    ax.scatter(
        target.values, outputs, 6 if is_crowded else 16, alpha=0.25 if is_crowded else 0.7, lw=0
    )
    ax.axline((target.values.mean(),) * 2, slope=1, color="grey", lw=1)
    ax.set_xlabel(f"true {shorten(target.name)}", **PLAIN)
    ax.set_ylabel(f"predicted {shorten(target.name)}", **PLAIN)
    ax.set_title(f"R² {_figure('R2', _measure(target, outputs)['R2'])} on held-out rows")
    return figure
