"""Callbacks that watch one of the logged values."""

from __future__ import annotations

import math

from fastnn._arrays import real_number, whole_number
from fastnn.callbacks._base import Callback, Logs, Outlook, never_logged

_LOWER_IS_BETTER = ("loss", "error", "mse", "mae", "entropy", "huber", "poisson", "gradient_norm")
_HIGHER_IS_BETTER = ("acc", "accuracy", "auc")


class Monitoring(Callback):
    def __init__(self, monitor: str, mode: str, verbose: int):
        if not isinstance(monitor, str):
            raise TypeError(f"monitor must be a name such as 'val_loss', not {monitor!r}")
        if mode not in ("auto", "min", "max"):
            raise ValueError(f"mode must be 'auto', 'min' or 'max', not {mode!r}")
        if mode == "auto" and monitor.lower().endswith(_LOWER_IS_BETTER + _HIGHER_IS_BETTER):
            mode = "min" if monitor.lower().endswith(_LOWER_IS_BETTER) else "max"
        self.monitor, self.mode, self.verbose = monitor, mode, verbose

    @property
    def _worst(self) -> float:
        return -math.inf if self.mode == "max" else math.inf

    def _prepare(self, outlook: Outlook) -> None:
        outlook.require(self.monitor, self)
        if self.mode == "auto":
            raise ValueError(
                f"{type(self).__name__} cannot tell whether {self.monitor!r} should fall or rise: "
                "pass mode='min' or mode='max'"
            )
        self._awaits_validation = self.monitor.startswith("val_") and "val_loss" in outlook.names
        super()._prepare(outlook)

    def _value(self, logs: Logs) -> float | None:
        """None in an epoch that `validation_freq` skips."""
        if self.monitor in logs:
            return float(logs[self.monitor])
        if self._awaits_validation and "val_loss" not in logs:
            return None
        raise never_logged(self.monitor, logs, self)

    def _beats(self, value: float, other: float, margin: float = 0.0) -> bool:
        return value - margin > other if self.mode == "max" else value + margin < other

    def _say(self, epoch: int, message: str) -> None:
        if self.verbose and self._reports:
            print(f"Epoch {epoch + 1}: {message}", flush=True)


class Patient(Monitoring):
    """Counts in `wait` the measurements since the value last improved by over `min_delta`."""

    def __init__(self, monitor: str, mode: str, verbose: int, patience: int, min_delta: float):
        super().__init__(monitor, mode, verbose)
        self.patience = whole_number(patience, "patience", 0)
        self.min_delta = real_number(min_delta, "min_delta", 0)

    def on_train_begin(self, logs: Logs) -> None:
        self.wait, self._mark = 0, self._worst

    def _improves(self, value: float) -> bool:
        improves = self._beats(value, self._mark, self.min_delta)
        if improves:
            self._mark = value
        return improves
