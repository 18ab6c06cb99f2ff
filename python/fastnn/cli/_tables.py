"""`fastnn train`, `evaluate` and `predict` on a table's file."""

from __future__ import annotations

import dataclasses
import gc
import time
import warnings
from argparse import Namespace
from pathlib import Path

import numpy as np

import fastnn as nn
from fastnn._device import Array, get_device
from fastnn.cli import _output, _scores
from fastnn.cli._console import say
from fastnn.tables import _encoding, _splits, _targets, _training
from fastnn.tables._files import Layout, library, read_table
from fastnn.tables._model import TableModel
from fastnn.tables._table import Table, TableWarning, counted, listed, warn
from fastnn.tables._targets import Target

_HELD_OUT = 0.2
_LEAST_ROWS = 10
_SETTINGS = ("hidden", "epochs", "batch_size", "drop", "categories", "numbers", "seed", "device")


def run(arguments: Namespace) -> None:
    """Runs the command, and says each distinct warning once, as one line."""
    said = set()

    def show(message: Warning | str, *_details: object, **_more: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            say(f"note: {message}")

    get_device(arguments.device)
    with warnings.catch_warnings():
        warnings.simplefilter("always", TableWarning)
        warnings.showwarning = show
        {"train": _train, "evaluate": _evaluate, "predict": _predict}[arguments.command](arguments)


def _train(arguments: Namespace) -> None:
    start = time.perf_counter()
    outputs = [] if arguments.out is None else [arguments.out]
    if arguments.plots is not None:
        for name in "matplotlib", "sklearn":
            library(name, "--plots")
        Path(arguments.plots).mkdir(parents=True, exist_ok=True)
        outputs += [str(Path(arguments.plots, name)) for name in _scores.PICTURES]
    _output.require_safe(outputs, [arguments.data])
    table = _read(arguments, [arguments.target])
    [column, *_] = table.find([arguments.target, *arguments.drop])
    task, reason = arguments.task, "as --task says"
    if task is None:
        task, reason = _targets.choose_task(column)
        reason = f"since {column.name!r} {reason} (--task overrides)"
    if task == "classification":
        target, rows = _targets.read_labels(column)
        spelling = None
    else:
        target, rows, spelling = _targets.read_numbers(table, column)
    table, target = _labelled(table.without([arguments.target]), target, rows)
    _require_enough(target, arguments)
    _note_lone_labels(table, target)
    print(f"task: {task}, {reason}")

    settings = _settings(arguments)
    if arguments.cv:
        splits = _splits.folds(target, arguments.cv, arguments.seed)
        title = f"{arguments.cv}-fold cross-validation on {counted(len(table), 'row')}"
    else:
        splits = [_splits.hold_out(target, _HELD_OUT, arguments.seed)]
        title = f"{counted(len(splits[0][1]), 'row')} that neither training nor early stopping saw"
    trials = []
    for kept, held in splits:
        known = target.take(kept)
        model = _training.train(table.take(kept), known, settings, spelling=spelling)
        trials.append(_scores.trial(model, table.take(held), target.take(held), known))
    if arguments.cv:
        known, model = target, _training.train(table, target, settings, spelling=spelling)
    history = model.network.history
    epochs = counted(len(history.epoch) if history else 0, "epoch")
    print(f"trained on {counted(len(known.values), 'row')} for {epochs}, with these columns:")
    model.summary()
    if arguments.out is not None:
        model.save(arguments.out)
    print(f"\nscores on {title}:")
    _scores.report(trials)
    if arguments.plots is not None:
        print(f"drew {', '.join(_scores.draw(trials, history, Path(arguments.plots)))}")
    saved = "not saved (see --out)" if arguments.out is None else f"saved as {arguments.out}"
    print(f"\nmodel {saved}; {time.perf_counter() - start:.2f} s")


def _settings(arguments: Namespace) -> _training.Settings:
    given = {name: getattr(arguments, name) for name in _SETTINGS} | {"learning_rate": arguments.lr}
    return _training.Settings(**{name: value for name, value in given.items() if value is not None})


def _require_enough(target: Target, arguments: Namespace) -> None:
    rows, least = len(target.values), max(_LEAST_ROWS, arguments.cv or 0)
    if rows < least:
        raise ValueError(
            f"training and scoring need {least} rows with a target, but there are {rows}"
        )
    if len(target.classes or ()) > rows / 2 and arguments.task is None:
        raise ValueError(
            f"{target.name!r} has {len(target.classes or ()):,} labels in {rows:,} rows, too many "
            "to learn: check --target, or pass --task"
        )


def _note_lone_labels(table: Table, target: Target) -> None:
    """A footnote under the table, or a slip of the keyboard, would otherwise become a class."""
    if target.classes is None:
        return
    if len(lone := np.flatnonzero(np.bincount(target.values)[target.values] == 1)):
        labels = listed(target.classes[label] for label in target.values[lone])
        warn(
            f"{counted(len(lone), 'label')} in only one row, the first at {table.place} "
            f"{table.places[lone[0]]}: {labels}"
        )


def _evaluate(arguments: Namespace) -> None:
    model = _load(arguments)
    preprocessing = model.extras["preprocessing"]
    name = preprocessing["target"]["name"]
    table = _read(arguments, [name, *_inputs(model)])
    _note_gaps(model, table)
    [column] = table.find([name])
    if (classes := model.extras.get("classes")) is None:
        target, rows, _ = _targets.read_numbers(table, column, preprocessing["spelling"])
    else:
        target, rows = _targets.read_labels(column, classes)
    table, target = _labelled(table, target, rows)
    trial = _scores.trial(model, table, target, target)
    print(f"scores on {counted(len(table), 'row')}:")
    _scores.report([trial])


def _predict(arguments: Namespace) -> None:
    if arguments.out is not None:
        _output.require_safe([arguments.out], [arguments.data, arguments.model])
    model = _load(arguments)
    if arguments.proba and "classes" not in model.extras:
        raise ValueError(f"--proba is for a classifier, but {arguments.model} predicts numbers")
    table = _read(arguments, _inputs(model))
    _note_gaps(model, table)
    columns = [
        (column.name, [column.cells[code] for code in column.codes.tolist()])
        for column in table.find(arguments.keep)
    ]
    name = f"predicted_{model.extras['preprocessing']['target']['name']}"
    columns.append((name, model.predict(table).tolist()))
    if arguments.proba:
        shares = model.predict_proba(table).astype(np.float32).T
        names = [f"probability_{label}" for label in model.classes_]
        columns += zip(names, map(list, shares), strict=True)
    _output.write(columns, arguments.out)


def _load(arguments: Namespace) -> TableModel:
    model = nn.load(arguments.model, device=arguments.device)
    if not isinstance(model, TableModel):
        raise ValueError(f"{arguments.model} is not a table's model: it names no columns")
    return model


def _inputs(model: TableModel) -> list[str]:
    return [rule["name"] for rule in _encoding.used(model.extras["preprocessing"])]


def _note_gaps(model: TableModel, table: Table) -> None:
    """Names what the model accepts but knows nothing about: new categories, and rows of blanks."""
    if not len(table):
        return
    is_blank = np.ones(len(table), bool)
    for rule in _encoding.used(model.extras["preprocessing"]):
        [column] = table.find([rule["name"]])
        if "categories" not in rule:
            is_blank &= _encoding.reading_of(column, rule).is_blank[column.codes]
            continue
        keys = column.categories
        is_blank &= np.array([not key for key in keys.cells])[keys.codes]
        is_new = _encoding.category_positions(column, rule["categories"]) < 0
        if is_new.any():
            first = np.arange(len(column.cells)) == column.codes[is_new.argmax()]
            rows = counted(int(is_new.sum()), "row")
            warn(f"pooled a new or rare category in {rows}: {table.example(column, first)}")
    if len(places := table.places[is_blank]):
        rows = counted(len(places), "row")
        warn(f"all the model's columns are empty in {rows}, the first at {table.place} {places[0]}")


def _read(arguments: Namespace, expected: list[str]) -> Table:
    layout = Layout(*(getattr(arguments, field.name) for field in dataclasses.fields(Layout)))
    gc.disable()  # it would search the rows again and again, and they hold no cycles
    try:
        table = read_table(arguments.data, expected, layout)
    finally:
        gc.enable()
    table.find(expected)
    if not len(table) and arguments.command != "predict":
        raise ValueError(f"{arguments.data} has no rows under its header")
    return table


def _labelled(table: Table, target: Target, rows: Array) -> tuple[Table, Target]:
    if not len(rows):
        raise ValueError(f"no row has a value for {target.name!r}")
    if not len(skipped := np.delete(table.places, rows)):
        return table, target
    warn(
        f"skipped {counted(len(skipped), 'row')} with no value for {target.name!r}, "
        f"the first at {table.place} {skipped[0]}"
    )
    return table.take(rows), target.take(rows)
