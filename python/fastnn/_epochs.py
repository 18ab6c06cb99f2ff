"""The loop over epochs: validation, callbacks, the history, and what is printed."""

from __future__ import annotations

import numbers
import time
from collections.abc import Collection, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from fastnn import _claims, _report
from fastnn._arrays import whole_number
from fastnn._feeds import Feed
from fastnn._labelling import check_deferred
from fastnn._ranks import Ranks
from fastnn._scores import Scores
from fastnn._training import Trainer
from fastnn._undoing import Guard

if TYPE_CHECKING:
    from fastnn.callbacks import Callback
    from fastnn.models import Sequential

# Work is counted in weights times rows. This much takes about ten milliseconds.
_WORK_IN_A_CALL, _WEIGHTS_FOR_OVERHEAD, _ROWS_FOR_A_STEP = 1 << 29, 1000, 32


class History:
    """What `fit` measured: `history` maps each name, such as "loss", to one float per epoch."""

    def __init__(self, params: dict[str, Any] | None = None) -> None:
        self.history: dict[str, list[float]] = {}
        self.epoch: list[int] = []
        """The number of each finished epoch, from `initial_epoch`."""
        self.validation_epoch: list[int] = []
        """Those that were validated, which the "val_" lists belong to."""
        self.params = params or {}
        """`verbose`, `epochs`, and the `steps` in an epoch."""

    def __getstate__(self) -> dict[str, Any]:
        """Takes the lists in one call, which a fit on another thread cannot split."""
        parts = self.epoch, self.validation_epoch, self.history.items()
        lazily = chain(self.history.values())  # which starts to read the dict only in that call
        lists = filter(list.__instancecheck__, lazily)  # users add other values too
        taken: list[list[Any]] = list(map(list, chain(parts, lists)))
        epoch, validated, items, *copies = taken
        history = {}
        for name, value in items:
            if not isinstance(value, list):
                history[name] = value
            elif values := copies.pop(0):  # empty while its first epoch is being recorded
                history[name] = values
        return {**vars(self), "epoch": epoch, "validation_epoch": validated, "history": history}

    def _record(self, epoch: int, logs: Scores) -> None:
        """Does nothing for an epoch that it already has."""
        if self.epoch and self.epoch[-1] >= epoch:
            return
        lists: list[list[Any]] = [self.epoch, *[self.validation_epoch] * ("val_loss" in logs)]
        values = [*[epoch] * len(lists), *logs.values()]
        lists += [self.history.setdefault(name, []) for name in logs]
        any(map(list.append, lists, values))  # in one call, which Ctrl-C cannot split


class Epochs:
    """One call of `fit`. Making it checks the options, and changes nothing."""

    def __init__(
        self,
        epochs: int,
        initial_epoch: int,
        validation_freq: int | Collection[int],
        verbose: int | str,
        callbacks: Iterable[Callback] | Callback | None,
        ranks: Ranks,
    ):
        self._ranks, self._claim = ranks, _claims.innermost()
        self._finished: list[tuple[int, Scores]] = []
        """The latest epochs whose steps are kept, which the history may not have yet."""
        self._last = whole_number(epochs, "epochs", 0)
        self._numbers = range(whole_number(initial_epoch, "initial_epoch", 0), self._last)
        if self._numbers.start > self._last:
            raise ValueError(
                f"initial_epoch={initial_epoch} is beyond epochs={epochs}, which is the number "
                "of the last epoch and not a count"
            )
        self._validated = _validated_epochs(validation_freq, self._last)
        self._verbose = _report.verbosity(verbose, auto=1) * (ranks.rank == 0)
        self._callbacks: list[Callback] = []
        if callbacks:
            from fastnn.callbacks._base import checked_callbacks

            self._callbacks = checked_callbacks(callbacks)
        options = {"initial_epoch": self._numbers.start, "validation_freq": self._validated}
        ranks.require_same({"epochs": self._last, **options})

    def run(
        self,
        model: Sequential,
        trainer: Trainer,
        training: Feed,
        validation: Feed | None,
        shuffle: bool,
        columns: tuple[str, ...] | None,
    ) -> History:
        history = History({"verbose": self._verbose, "epochs": self._last, "steps": training.steps})
        ranks, earlier_history = self._ranks, model.history
        if self._callbacks or not self._numbers:
            check_deferred(training.whole, trainer.loss.name)
        self._follow_first(trainer, with_slots=True)
        kinds = ranks.gather([type(callback).__name__ for callback in self._callbacks])
        if any(kinds):
            self._introduce(model, trainer, history, validation is not None, kinds[: ranks.rank])
        self._claim.take(_claims.WRITE)  # a first guard makes the optimizer's state
        counters = [(model, "_epochs_trained"), (model, "_draws"), (self, "_finished")]
        guard = Guard(trainer.device, trainer.parameters, trainer.optimizer, counters, self._claim)
        earlier, model._columns = model._columns, columns
        try:
            model._weights_were_set()
            model.history, model.stop_training = history, False
            self._claim.admit_readers()
            self._loop(model, trainer, guard, history, training, validation, shuffle)
            if any(kinds):
                self._follow_first(trainer)
        except FloatingPointError:
            try:
                check_deferred(training.whole, trainer.loss.name)
            except ValueError as error:
                model.history = earlier_history
                raise error from None
            raise
        finally:
            self._record(history)
            if not history.epoch:
                model._columns = earlier
            self._claim.admit_readers()  # a pipeline's thread may have to predict before it ends
            self._call("_close")
        return history

    def _follow_first(self, trainer: Trainer, with_slots: bool = False) -> None:
        if type(self._ranks) is not Ranks:
            self._claim.take(_claims.WRITE)
            self._ranks.follow_first(trainer, with_slots)
            self._claim.admit_readers()

    def _record(self, history: History) -> None:
        for epoch, logs in self._finished:
            history._record(epoch, logs)

    def _loop(
        self,
        model: Sequential,
        trainer: Trainer,
        guard: Guard,
        history: History,
        training: Feed,
        validation: Feed | None,
        shuffle: bool,
    ) -> None:
        claim = self._claim
        logs: Scores = {}
        self._call("on_train_begin", {})
        if validation is None and not (self._callbacks or self._verbose):
            self._run_unwatched(model, trainer, guard, history, training, shuffle)
            claim.admit_readers()
        for epoch in self._numbers[len(history.epoch) :]:
            if any(self._ranks.gather(bool(model.stop_training))):
                model.stop_training = True
                break
            title, start = f"Epoch {epoch + 1}/{self._last}", time.perf_counter()
            with guard, _report.progress_bar(title, training.rows, self._verbose) as progress:
                self._call("on_epoch_begin", epoch, {})
                if self._callbacks:
                    model._require_unchanged(trainer)
                seed = model._shuffle_seed() if shuffle else None
                stream = training.stream()
                if training.whole is None:  # whose own threads may use the model
                    stream = claim.sharing_between(stream)
                else:
                    claim.take(_claims.WRITE)
                logs = model._train(trainer, stream, training.batch_size, seed, progress)
                model._epochs_trained += 1
                claim.admit_readers()
                if validation is not None and epoch + 1 in self._validated:
                    logs |= self._validate(trainer, validation)
                self._ranks.gather(None)  # all keep the epoch, or all undo it
                self._finished = [(epoch, logs)]
            if self._verbose:
                seconds = time.perf_counter() - start
                print(f"{title} - {seconds:.2f}s - {_report.format_scores(logs)}", flush=True)
            self._call("on_epoch_end", epoch, logs)
            self._record(history)
        self._call("on_train_end", logs)

    def _run_unwatched(
        self,
        model: Sequential,
        trainer: Trainer,
        guard: Guard,
        history: History,
        training: Feed,
        shuffle: bool,
    ) -> None:
        """Runs short epochs several to a native call, which saves Python's time between them.

        A group that fails is undone and left to the loop, which finds the epoch at fault.
        """
        rows, steps = training.rows, training.steps
        if not (training.whole and rows and steps and trainer.takes_several_passes()):
            return
        size = sum(parameter.size for parameter in trainer.parameters) + _WEIGHTS_FOR_OVERHEAD
        most = _WORK_IN_A_CALL // (size * (rows + _ROWS_FOR_A_STEP * steps))
        try:
            while not model.stop_training:
                if len(group := self._numbers[len(history.epoch) :][:most]) < 2:
                    return
                with guard:
                    self._claim.take(_claims.WRITE)
                    seed = model._shuffle_seed() if shuffle else None
                    taken, noise = trainer.optimizer.iterations, model._noise()
                    scores = trainer.train_passes(
                        training.whole, training.batch_size, seed, noise, len(group)
                    )
                    model._draws += trainer.optimizer.iterations - taken
                    model._epochs_trained += len(group)
                    self._finished = list(zip(group, scores, strict=True))
                self._claim.admit_readers()
                self._record(history)
        except Exception:
            if not trainer.has_failed:  # such as an error from a signal's handler
                raise

    def _introduce(
        self,
        model: Sequential,
        trainer: Trainer,
        history: History,
        has_validation: bool,
        earlier: list[list[str]],
    ) -> None:
        """Lets each callback see what it will get, and refuse it.

        `earlier` names the classes of the callbacks on each lower rank.
        """
        from fastnn.callbacks._base import Outlook

        names = {"loss", *trainer.metrics.names}
        numbers = self._numbers
        if has_validation and (not numbers or any(n + 1 in self._validated for n in numbers)):
            names |= {f"val_{name}" for name in names}
        outlook = Outlook(names)
        for callback in self._callbacks:
            callback._reports = not any(type(callback).__name__ in kinds for kinds in earlier)
            callback.set_params(history.params)
            callback.set_model(model)
            callback._prepare(outlook)
        trainer.measures_gradient = any(self._ranks.gather("gradient_norm" in outlook.names))

    def _validate(self, trainer: Trainer, validation: Feed) -> Scores:
        self._call("on_test_begin", {})
        scores = trainer.validate(validation.stream(), validation.batch_size)
        self._call("on_test_end", scores)
        return {f"val_{name}": value for name, value in scores.items()}

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)


def _validated_epochs(frequency: int | Collection[int], last: int) -> Collection[int]:
    """The epochs to validate, counted from 1."""
    if isinstance(frequency, (int, numbers.Number, str)) or not isinstance(frequency, Collection):
        period = whole_number(frequency, "validation_freq")
        return range(period, last + 1, period)
    return {whole_number(epoch, "each epoch of validation_freq") for epoch in frequency}
