"""Callbacks that set the learning rate. Each logs the rate of every epoch as "learning_rate"."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from fastnn._arrays import real_number, whole_number
from fastnn.callbacks._base import Callback, Logs, Outlook
from fastnn.callbacks._monitor import Patient
from fastnn.optimizers import Optimizer


class _SettingRate(Callback):
    @property
    def _optimizer(self) -> Optimizer:
        return self.model._compiled()[0]

    def _prepare(self, outlook: Outlook) -> None:
        if self._optimizer.schedule is not None:
            raise ValueError(
                f"{type(self).__name__} sets the learning rate, but the optimizer's follows a "
                "schedule: use one or the other"
            )
        outlook.names.add("learning_rate")
        super()._prepare(outlook)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs.setdefault("learning_rate", self._optimizer.learning_rate)


class ReduceLROnPlateau(_SettingRate, Patient):
    """Multiplies the rate by `factor` after `patience` epochs in which `monitor` has not improved.

    It then waits `cooldown` epochs before it counts again, and never goes below `min_lr`.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ):
        super().__init__(monitor, mode, verbose, patience, min_delta)
        self.factor = real_number(factor, "factor", 0, 1)
        self.cooldown = whole_number(cooldown, "cooldown", 0)
        self.min_lr = real_number(min_lr, "min_lr", 0)

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self._rest = 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        super().on_epoch_end(epoch, logs)
        if (value := self._value(logs)) is None:
            return
        self._rest = max(self._rest - 1, 0)
        if self._improves(value) or self._rest:
            self.wait = 0
            return
        self.wait += 1
        optimizer = self._optimizer
        if self.wait >= self.patience and optimizer.learning_rate > self.min_lr:
            optimizer.learning_rate = max(optimizer.learning_rate * self.factor, self.min_lr)
            self.wait, self._rest = 0, self.cooldown
            self._say(epoch, f"reducing the learning rate to {optimizer.learning_rate:.4g}")


class LearningRateScheduler(_SettingRate):
    """Sets the rate before each epoch to `schedule(epoch, rate)`, or `schedule(epoch)`."""

    def __init__(self, schedule: Callable[..., float], verbose: int = 0):
        if not callable(schedule):
            raise TypeError(f"schedule must be a function of the epoch, not {schedule!r}")
        self.schedule, self.verbose = schedule, verbose
        try:
            inspect.signature(schedule).bind(0, 0.0)
            self._arity = 2
        except TypeError:
            self._arity = 1

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        rate = self.schedule(*(epoch, self._optimizer.learning_rate)[: self._arity])
        rate = rate.item() if hasattr(rate, "item") else rate
        self._optimizer.learning_rate = real_number(rate, f"the rate for epoch {epoch}", 0)
        if self.verbose and self._reports:
            print(f"Epoch {epoch + 1}: setting the learning rate to {rate:.4g}", flush=True)
