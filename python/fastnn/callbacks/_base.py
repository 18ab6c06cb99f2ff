"""The protocol of callbacks, and the checks that come before any training."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from fastnn.models import Sequential

Logs: TypeAlias = dict[str, Any]

_HOOKS = tuple(
    f"on_{part}_{end}" for part in ("epoch", "train", "test") for end in ("begin", "end")
)
_BATCH_HOOKS = tuple(
    f"on_{part}batch_{end}" for part in ("", "train_", "test_") for end in ("begin", "end")
)


@dataclass
class Outlook:
    """What a callback will find in `logs`."""

    names: set[str]
    is_open: bool = False
    """Whether an earlier callback is the user's, which may add any name."""

    def require(self, name: str, owner: object) -> None:
        if name == "gradient_norm":  # measured only on request
            self.names.add(name)
        if name not in self.names and not self.is_open:
            raise never_logged(name, self.names, owner)


def never_logged(name: str, names: Iterable[str], owner: object) -> ValueError:
    logged = sorted(names)
    advice = ""
    if name.startswith("val_") and "val_loss" not in logged:
        advice = ". Pass validation_split or validation_data, and a validation_freq that is reached"
    return ValueError(
        f"{type(owner).__name__} needs {name!r}, but this fit logs only {', '.join(logged)}{advice}"
    )


class Callback:
    """The base of all callbacks. Override any of the `on_` methods.

    `self.model` is the model, and setting its `stop_training` ends the fit after this epoch.
    `self.params` holds `verbose`, `epochs` and `steps`. Epochs count from 0.
    """

    model: Sequential
    params: dict[str, Any]
    _reports = True
    """Whether it prints and writes. Of the ranks with a callback of its class, the first does."""

    def set_model(self, model: Sequential) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Logs) -> None:
        """Before the first epoch."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Before each epoch."""

    def on_test_begin(self, logs: Logs) -> None:
        """Before each validation."""

    def on_test_end(self, logs: Logs) -> None:
        """After each validation, with its scores."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """With the epoch's scores. What it adds to them reaches later callbacks and the history."""

    def on_train_end(self, logs: Logs) -> None:
        """With the last epoch's scores, unless the fit failed."""

    def _prepare(self, outlook: Outlook) -> None:
        """Raises if this fit cannot serve the callback, and adds the names that it will log."""
        home = getattr(self.on_epoch_end, "__module__", None) or ""
        outlook.is_open |= not home.startswith("fastnn.callbacks")

    def _close(self) -> None:
        """Releases what the callback holds, however the fit ended."""


class LambdaCallback(Callback):
    """A callback from functions, each of which takes the arguments of the method that it names."""

    def __init__(
        self,
        on_epoch_begin: Callable[[int, Logs], object] | None = None,
        on_epoch_end: Callable[[int, Logs], object] | None = None,
        on_train_begin: Callable[[Logs], object] | None = None,
        on_train_end: Callable[[Logs], object] | None = None,
        **others: Callable[..., object] | None,
    ):
        usual = {
            "on_epoch_begin": on_epoch_begin,
            "on_epoch_end": on_epoch_end,
            "on_train_begin": on_train_begin,
            "on_train_end": on_train_end,
        }
        for hook, function in (usual | others).items():
            if hook not in _HOOKS + _BATCH_HOOKS:
                raise TypeError(f"unknown hook {hook!r}; choose from {', '.join(_HOOKS)}")
            if function is not None:
                if not callable(function):
                    raise TypeError(f"{hook} must be a function, not {function!r}")
                setattr(self, hook, function)


def checked_callbacks(callbacks: Iterable[Callback] | Callback) -> list[Callback]:
    found = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in found:
        if not isinstance(callback, Callback):
            raise TypeError(
                f"callbacks must be instances of fastnn's Callback, such as EarlyStopping(), "
                f"not {callback!r}"
            )
        for hook in _BATCH_HOOKS:
            if hasattr(callback, hook):
                raise ValueError(
                    f"{type(callback).__name__} has {hook}, which would never be called: an "
                    "epoch runs in native code. Use on_epoch_end, a learning-rate schedule, "
                    "or a loop over train_on_batch"
                )
    return found
