"""Callbacks that write files."""

from __future__ import annotations

import numbers
import os
import string
import time
from pathlib import Path
from typing import Any

from fastnn._arrays import real_number, whole_number
from fastnn.callbacks._base import Callback, Logs, Outlook, never_logged
from fastnn.callbacks._monitor import Monitoring


class ModelCheckpoint(Monitoring):
    """Saves the model after each epoch, or with `save_best_only` whenever `monitor` is its best.

    Args:
        filepath: May hold the epoch, from 1, and logged values: "{epoch:02d}-{loss:.2f}.ckpt".
        initial_value_threshold: The best value so far. It is kept from one fit to the next.
    """

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str = "epoch",
        initial_value_threshold: float | None = None,
    ):
        super().__init__(monitor, mode, verbose)
        if save_freq != "epoch":
            raise ValueError(f"save_freq must be 'epoch', not {save_freq!r}")
        self.filepath = os.fspath(filepath)
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        self.best = self._worst
        if initial_value_threshold is not None:
            self.best = real_number(initial_value_threshold, "initial_value_threshold")
        parts = string.Formatter().parse(self.filepath)
        self._fields = {field for _, field, _, _ in parts if field is not None}

    def _prepare(self, outlook: Outlook) -> None:
        for name in sorted(self._fields - {"epoch"}):
            outlook.require(name, self)
        self._validates = "val_loss" in outlook.names
        if self.save_best_only:
            super()._prepare(outlook)
        else:
            Callback._prepare(self, outlook)
        path = self._path(0, dict.fromkeys(self._fields, 0.0))
        if path.is_dir():
            raise IsADirectoryError(f"ModelCheckpoint needs a file's name, but {path} is a folder")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        best = self.best
        if self.save_best_only:
            value = self._value(logs)
            if value is None or not self._beats(value, best):
                return
            best = value
        is_skipped = self._validates and "val_loss" not in logs
        if is_skipped and any(name.startswith("val_") for name in self._fields):
            return
        path = self._path(epoch, logs)
        if self._reports:
            path.parent.mkdir(parents=True, exist_ok=True)
            (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self.best = best
        self._say(epoch, f"saved {path}")

    def _path(self, epoch: int, logs: Logs) -> Path:
        if missing := self._fields - {"epoch", *logs}:
            raise never_logged(min(missing), logs, self)
        return Path(self.filepath.format_map({**logs, "epoch": epoch + 1}))


class TensorBoard(Callback):
    """Writes each logged value as "epoch_NAME", to the runs "train" and "validation" of `log_dir`.

    With `histogram_freq`, it adds a histogram of each weight array every so many epochs.
    """

    def __init__(self, log_dir: str | os.PathLike[str] = "logs", histogram_freq: int = 0):
        try:
            from tensorboardX import SummaryWriter
        except ModuleNotFoundError as error:
            raise ImportError(
                "the TensorBoard callback needs tensorboardX, which is in fastnn's extra 'all'. "
                "Run: pip install tensorboardX"
            ) from error
        self.log_dir = os.fspath(log_dir)
        self.histogram_freq = whole_number(histogram_freq, "histogram_freq", 0)
        self._open = SummaryWriter
        self._writers: dict[str, Any] = {}

    def on_train_begin(self, logs: Logs) -> None:
        if self._reports:
            self._writer("train")  # a folder that cannot be written fails before any training

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not self._reports:
            return
        for name, value in logs.items():
            if isinstance(value, numbers.Real):
                writer = self._writer("validation" if name.startswith("val_") else "train")
                writer.add_scalar(f"epoch_{name.removeprefix('val_')}", value, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for position, layer in enumerate(self.model.layers):
                for i, weight in enumerate(layer.get_weights()):
                    tag = f"{position}_{layer.name}/weights_{i}"
                    self._writer("train").add_histogram(tag, weight, epoch)

    def _close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def _writer(self, run: str) -> Any:
        if run not in self._writers:
            # Files are named by the second, so two quick fits would otherwise share a name.
            folder, suffix = os.path.join(self.log_dir, run), f".{time.time_ns()}"
            self._writers[run] = self._open(folder, flush_secs=2, filename_suffix=suffix)
        return self._writers[run]
