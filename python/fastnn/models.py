"""The model: a stack of layers, with a loss and an optimizer to train it."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from fastnn import _report, losses, optimizers
from fastnn._arrays import batch_size_or, real_number
from fastnn._claims import CHANGE, READ, TURN, changes, reads
from fastnn._columns import both_in_order, column_names, in_order
from fastnn._device import Array, Device
from fastnn._epochs import Epochs, History
from fastnn._examples import Examples, read_features
from fastnn._graph import Graph
from fastnn._keeping import Keeping
from fastnn._labelling import add_targets, add_weights, weighted_by_class
from fastnn._pickling import Amendment
from fastnn._ranks import ranks_of
from fastnn._scores import Metrics, Scores, as_result
from fastnn._single_step import NO_TRUST, take_step
from fastnn._stack import builds, first_shuffle_seed
from fastnn._targets import ShapeMismatch
from fastnn._training import Trainer
from fastnn.layers import Layer

if TYPE_CHECKING:
    from fastnn.callbacks import Callback
    from fastnn.data import Dataset
    from fastnn.saving._atomic import FilePath

__all__ = ["History", "Sequential", "load_model"]

_NO_METRICS = Metrics()
_KERAS_HOOKS = ("call", "train_step", "test_step", "predict_step", "compute_loss")


class Sequential(Keeping):
    """Layers applied one after another.

    The model builds on its first data, or at once if it starts with `Input`. Layers that are
    already built keep their weights, and give the defaults for `device` and `dtype`.

    Args:
        seed: Fixes the starting weights, the shuffling and the validation split. None draws a
            fresh one, which `model.seed` records.
        device: "cpu" (the default), "cuda" or "cuda:N".
        dtype: "float32" (the default) or "float64".
        precision: "tf32" or "bf16" lets a GPU round the operands of its matrix products.
    """

    _trust = NO_TRUST

    def __init__(
        self,
        layers: Iterable[Layer] | None = None,
        *,
        seed: int | None = None,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        precision: str | None = None,
        name: str = "sequential",
    ):
        self.optimizer: optimizers.Optimizer | None = None
        self.loss: losses.Loss | None = None
        self.history: History | None = None
        """The finished epochs of the latest `fit`, even if it raised."""
        self.stop_training = False
        """A callback sets this to end a `fit` after the current epoch."""
        self._metrics = _NO_METRICS
        self._epochs_trained = 0
        super().__init__(layers, name, seed, device, dtype, precision)

    def __init_subclass__(cls) -> None:
        for name in _KERAS_HOOKS:
            if hasattr(cls, name):
                raise TypeError(
                    f"{cls.__name__} defines {name}, which would never be called, since the steps "
                    "run in native code. Pass your own loss function to compile, or write a loop "
                    "with forward, backward and optimizer.step"
                )

    @changes
    def compile(
        self,
        optimizer: optimizers.Optimizer | str = "rmsprop",
        loss: losses.Loss | losses.LossFunction | str | None = None,
        metrics: Sequence[str] | None = None,
    ) -> None:
        """Chooses how to train. `metrics` may hold "accuracy", "mse" and "mae"."""
        chosen = optimizers.get(optimizer), losses.get(loss), Metrics(metrics)
        chosen[2].require_loss(chosen[1].name)
        self.optimizer, self.loss, self._metrics = chosen
        self._weights_were_set()

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns: "loss", then the metrics."""
        return ["loss", *self._metrics.names]

    @builds(TURN)
    def fit(
        self,
        x: Array,
        y: Array | None = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Iterable[Callback] | Callback | None = None,
        *,
        validation_split: float = 0.0,
        validation_data: Sequence[Array] | Dataset | None = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Array | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Collection[int] = 1,
        comm: Any = None,
    ) -> History:
        """Trains for `epochs - initial_epoch` more passes over the rows.

        If an epoch fails or is interrupted, the model is left as it was at that epoch's start.

        Args:
            x: The features, or a `Dataset` of batches `(x, y)` or `(x, y, sample_weight)`.
            batch_size: Rows in each step; 32 by default.
            verbose: 1 shows a progress bar and a line for each epoch, 2 the lines, 0 nothing.
            validation_split: The share of rows to hold out: a seeded sample that keeps the
                classes' shares, or with `shuffle=False` the last rows.
            validation_data: `(x, y)`, `(x, y, sample_weight)` or a `Dataset`, to measure on.
            class_weight: A factor on the loss of each class's training rows; 1 if not given.
            sample_weight: A factor on each row's loss.
            initial_epoch: The number of the first epoch, for callbacks and the history.
            steps_per_epoch: Batches in an epoch. The next goes on from there, round and round.
            validation_steps: The most batches of `validation_data` to measure on.
            validation_batch_size: Rows in each validating call of an own loss.
            validation_freq: Validates every so many epochs, or after the listed ones, from 1.
            comm: An mpi4py communicator, whose ranks train together. Each passes its own rows,
                and `batch_size` counts those of all.

        Raises:
            ValueError: The data does not fit the model, or is not finite.
            FloatingPointError: The loss stopped being finite.
        """
        with ranks_of(comm) as ranks:
            held_size = batch_size_or(
                validation_batch_size, "validation_batch_size", batch_size_or(batch_size)
            )
            loop = Epochs(epochs, initial_epoch, validation_freq, verbose, callbacks, ranks)
            fraction = real_number(validation_split, "validation_split", 0, 1)
            if fraction and validation_data is not None:
                raise ValueError("pass validation_split or validation_data, not both")
            columns = self._columns or column_names(x)
            x, y = both_in_order(x, y, columns)
            if isinstance(validation_data, (tuple, list)) and len(validation_data) > 1:
                held_x, held_y, *rest = validation_data
                pair = both_in_order(held_x, held_y, columns, "the x of validation_data")
                validation_data = *pair, *rest
            else:
                in_order(validation_data, columns, "validation_data")
            with ranks.feeds(self) as feeds:
                feed, held = feeds.training(
                    (x, y, sample_weight),
                    batch_size,
                    steps_per_epoch,
                    shuffle,
                    class_weight,
                    fraction,
                )
                feeds.graph.require_trainable(self._compiled()[1].name)
                validation = feeds.validation(validation_data, held, held_size, validation_steps)
                with self._device:
                    trainer = ranks.trainer(self, feeds.graph)
                    return loop.run(self, trainer, feed, validation, shuffle, columns)

    @builds(CHANGE)
    def train_on_batch(
        self,
        x: Array,
        y: Array,
        sample_weight: Array | None = None,
        class_weight: Mapping[int, float] | None = None,
        *,
        return_dict: bool = False,
    ) -> Any:
        """Takes one step. Returns the scores that the step met, as `evaluate` returns them."""
        columns = None
        if (names := column_names(x)) is not None:
            x, y = both_in_order(x, y, columns := self._columns or names)
        examples, graph = self._read_labelled(x, y, sample_weight)
        graph.require_trainable(self._compiled()[1].name)
        examples = self._weighted_by_class(examples, graph, class_weight)
        with self._device:
            scores = take_step(self, self._trainer(graph), examples)
        if columns:
            self._columns = columns
        return scores if return_dict else as_result(scores)

    @builds(READ)
    def evaluate(
        self,
        x: Array,
        y: Array | None = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Array | None = None,
        steps: int | None = None,
        *,
        return_dict: bool = False,
        comm: Any = None,
    ) -> Any:
        """The mean loss and the metrics as a named tuple, or without metrics the loss alone.

        `x` may be a `Dataset`, as in `fit`. `verbose=1` or 2 also prints the scores. `steps` is the
        most batches to read. Without it, `batch_size` only sets the rows in a call of an own loss.
        With `comm`, every rank gets the scores of rank 0's model on the rows of all.
        """
        with ranks_of(comm) as ranks, ranks.feeds(self) as feeds:
            verbose = _report.verbosity(verbose, auto=0)
            feed = feeds.evaluation(
                (*both_in_order(x, y, self._columns), sample_weight), batch_size, steps
            )
            with self._device:
                trainer = ranks.trainer(self, feeds.graph)
                scores = trainer.evaluate(feed.stream(), feed.batch_size)
        if verbose and ranks.rank == 0:
            print(_report.format_scores(scores))
        return scores if return_dict else as_result(scores)

    def test_on_batch(
        self, x: Array, y: Array, sample_weight: Array | None = None, *, return_dict: bool = False
    ) -> Any:
        """`evaluate`, on one batch."""
        return self.evaluate(x, y, sys.maxsize, 0, sample_weight, return_dict=return_dict)

    def predict_on_batch(self, x: Array) -> Array:
        """The same as `predict`."""
        return self.predict(x)

    def _compiled(self) -> tuple[optimizers.Optimizer, losses.Loss]:
        if self.optimizer is None or self.loss is None:
            raise RuntimeError("call compile(optimizer, loss) first")
        return self.optimizer, self.loss

    def _read_labelled(
        self,
        x: Array,
        y: Array,
        sample_weight: Array | None = None,
        graph: Graph | None = None,
        may_defer: bool = False,
    ) -> tuple[Examples, Graph]:
        """Checked examples and their graph, which must be `graph` if that is given."""
        loss = self._compiled()[1].name
        examples = read_features(x, self._device, self._dtype)
        graph = graph or self._graph or self._plan(self._layers, examples.shape)
        graph.require_input(examples.shape)
        graph.network_for(loss)
        shape = graph.output_shape
        try:
            add_targets(examples, y, shape, self._dtype, loss, self._metrics, may_defer=may_defer)
        except ShapeMismatch as error:
            raise ValueError(f"{error}{graph.flatten_advice}") from None
        if sample_weight is not None:
            add_weights(examples, sample_weight, self._dtype)
        return examples, graph

    def _weighted_by_class(
        self, examples: Examples, graph: Graph, class_weight: Mapping[int, float] | None
    ) -> Examples:
        if class_weight is None:
            return examples
        loss = self._compiled()[1].name
        return weighted_by_class(examples, class_weight, graph.outputs, self._dtype, loss)

    def _trainer(self, graph: Graph) -> Trainer:
        optimizer, loss = self._compiled()
        self._adopt(graph)
        return Trainer(
            self._device, graph, self.parameters, self._dtype, optimizer, loss, self._metrics
        )

    def _train(
        self,
        trainer: Trainer,
        stream: Iterable[Examples],
        batch_size: int,
        seed: int | None = None,
        progress: _report.Progress | None = None,
    ) -> Scores:
        """One pass of `trainer`, which draws dropout for each step that it takes."""
        taken = trainer.optimizer.iterations
        try:
            return trainer.train(stream, batch_size, seed, self._noise(), progress)
        finally:
            self._draws += trainer.optimizer.iterations - taken

    def _weights_were_set(self) -> None:
        self._trust = NO_TRUST

    def _parts(self) -> list[object]:
        return [*super()._parts(), self.optimizer or self]

    def _require_unchanged(self, trainer: Trainer) -> None:
        """The data was checked for `trainer`, and the copy that undoes an epoch is of its state."""
        now = self.optimizer, self.loss, self._metrics, self._graph
        if now != (trainer.optimizer, trainer.loss, trainer.metrics, trainer.graph):
            raise RuntimeError(
                "a callback compiled, moved or extended the model. Do that between two fits"
            )
        trainer.graph.require_trainable(trainer.loss.name)

    def _shuffle_seed(self) -> int:
        return (first_shuffle_seed(self._seed) + self._epochs_trained) % 2**64

    @reads
    def __getstate__(self) -> dict[str, Any]:
        return {**self._state(), "amendment": Amendment(self)}

    def _state(self) -> dict[str, Any]:
        return {**super().__getstate__(), "is_bound": self._bound_optimizer() is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = Amendment.applied(state.pop("amendment"), state)
        is_bound = state.pop("is_bound")
        super().__setstate__(state)
        if is_bound:  # not every pickler keeps two references to one array as one
            self._compiled()[0]._parameters = self.parameters

    def _bound_optimizer(self) -> optimizers.Optimizer | None:
        """The optimizer, if it holds state for these weights."""
        weights = [weight for layer in self._layers for weight in layer.weights]
        return self.optimizer if self.optimizer and self.optimizer._owns(weights) else None

    def _unbuild(self, layers: Sequence[Layer]) -> None:
        if optimizer := self._bound_optimizer():
            if optimizer.iterations:  # it has learnt something, which must be kept
                return
            optimizer._parameters, optimizer._slots = [], []
        super()._unbuild(layers)

    def _move_state(self, target: Device, parameters: list[Array]) -> None:
        self._weights_were_set()
        if optimizer := self._bound_optimizer():
            optimizer._follow(parameters, target)


def load_model(filepath: FilePath, **options: Any) -> Sequential:
    """Keras's name for `nn.load`."""
    from fastnn.saving import load

    return load(filepath, **options)
