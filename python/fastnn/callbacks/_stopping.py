"""Callbacks that end a fit."""

from __future__ import annotations

from fastnn._arrays import real_number, whole_number
from fastnn._device import Array
from fastnn.callbacks._base import Logs
from fastnn.callbacks._monitor import Monitoring, Patient


class EarlyStopping(Patient):
    """Stops after `patience` epochs in which `monitor` has not improved by over `min_delta`.

    Args:
        baseline: An improvement renews the patience only if it also beats this.
        restore_best_weights: The fit ends with the best epoch's weights, whether or not this
            callback stopped it. The optimizer keeps its latest state.
        start_from_epoch: This many epochs pass before it starts to watch.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0.0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = True,
        start_from_epoch: int = 0,
    ):
        super().__init__(monitor, mode, verbose, patience, min_delta)
        self.baseline = None if baseline is None else real_number(baseline, "baseline")
        self.restore_best_weights = restore_best_weights
        self.start_from_epoch = whole_number(start_from_epoch, "start_from_epoch", 0)

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self.best, self.best_epoch, self.stopped_epoch = self._worst, 0, 0
        self.best_weights: list[Array] | None = None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        value = self._value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        if self._beats(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
        self.wait += 1
        if self._improves(value):
            if self.baseline is None or self._beats(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience:
            self.stopped_epoch, self.model.stop_training = epoch, True
            self._say(epoch, f"stopping early, since {self.monitor} no longer improves")

    def on_train_end(self, logs: Logs) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            self._say(self.best_epoch, f"keeping these weights, with the best {self.monitor}")


class StopAtThreshold(Monitoring):
    """Stops once `monitor` is as good as `threshold`: a loss that low, or an accuracy that high."""

    def __init__(
        self, threshold: float, monitor: str = "loss", mode: str = "auto", verbose: int = 0
    ):
        super().__init__(monitor, mode, verbose)
        self.threshold = real_number(threshold, "threshold")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        value = self._value(logs)
        if value is not None and (value == self.threshold or self._beats(value, self.threshold)):
            self.model.stop_training = True
            self._say(epoch, f"stopping, since {self.monitor} has reached {self.threshold:g}")


class StopAtVanishingGradient(StopAtThreshold):
    """Stops once the mean norm of an epoch's gradients, "gradient_norm", is down to `threshold`."""

    def __init__(self, threshold: float = 1e-4, verbose: int = 0):
        super().__init__(real_number(threshold, "threshold", 0), "gradient_norm", "min", verbose)
