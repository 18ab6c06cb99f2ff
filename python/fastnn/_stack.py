"""Running a model's layers without a loss: predictions, and the passes of an own training loop."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from fastnn import _claims, _cpu
from fastnn._arrays import batch_size_or, clean, numeric, owned, require_device
from fastnn._claims import READ, WRITE, changes, holding
from fastnn._columns import in_order, without_names
from fastnn._device import CPU, Array, Device, device_of
from fastnn._examples import Examples, read_features
from fastnn._graph import Graph
from fastnn._lazy import is_dataset, needs_blocks
from fastnn._structure import DROPOUT_STREAM, SHUFFLE_STREAM, Structure
from fastnn.layers import Layer
from fastnn.optimizers._base import mark_gradients

_Method = TypeVar("_Method", bound=Callable[..., Any])

_Tape: TypeAlias = "tuple[_cpu.Network, tuple[bool, bool], int, list[Array], Device]"
"""A forward pass: its network, `training` and `logits`, noise, values, and where x was."""


_FEW_ROWS = 64
"""A prediction that is cheap to repeat takes no claim, unless a write turns out to overlap it."""

_UNBUILT = object()


def builds(rights: int) -> Callable[[_Method], _Method]:
    """Claims the model for a method that may build it. Refused first data leaves it unbuilt.

    That puts three frames between the method and its caller.
    """

    def decorate(method: _Method) -> _Method:
        def run(self: Stack, held: int, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
            if self._graph is not None:
                return method(self, *arguments, **options)
            if held == READ:  # another thread's first call failed while this one waited
                return _UNBUILT
            if rights == READ:  # a forked child can finish the building, so need not wait for it
                _claims.innermost().undo = lambda: None
            unbuilt = [layer for layer in self._layers if not layer.weights]
            try:
                return method(self, *arguments, **options)
            except (ValueError, TypeError, MemoryError):
                holding(WRITE, (self,), self._unbuild, unbuilt)
                raise

        @functools.wraps(method)
        def call(self: Stack, *arguments: Any, **options: Any) -> Any:
            while True:
                held = WRITE if rights == READ and self._graph is None else rights
                result = holding(held, (self,), run, self, held, arguments, options)
                if result is not _UNBUILT:
                    return result

        return cast(_Method, call)

    return decorate


class Stack(Structure):
    _draws = 0
    """How many batches have drawn dropout."""

    def _forget_passes(self) -> None:
        self._gradients: list[Array | None] = []
        self._gradients_as_of: object = None
        self._tape: _Tape | None = None

    @property
    def gradients(self) -> list[Array | None]:
        """For each of `parameters`, an array that `backward` overwrites, or None if frozen."""
        if self._gradients_as_of is not Layer._latest_change or not self._gradients:
            self._gradients_as_of = Layer._latest_change
            parameters = self.parameters
            learns = [layer.trainable for layer in self._layers for _ in layer.weights]
            kept = self._gradients or [None] * len(parameters)
            self._gradients = [
                (self._device.zeros(p.shape, p.dtype) if old is None else old) if wanted else None
                for p, wanted, old in zip(parameters, learns, kept, strict=True)
            ]
            mark_gradients(self._gradients)
        return list(self._gradients)

    def predict(
        self,
        x: Array,
        batch_size: int | None = None,
        verbose: int | str = 0,
        steps: int | None = None,
    ) -> Array:
        """The outputs for the rows of `x`, on the device that holds `x`.

        `x` may be a `Dataset` of batches. `steps` is the most batches to read. Without it,
        `batch_size` changes nothing; like `verbose`, it is accepted as in Keras.
        """
        latest = _claims.latest_write
        if not _claims.writing and (graph := self._graph) and graph.is_on_cpu:
            try:
                network, layers = graph.whole, self._layers
                if steps is None and len(x) <= _FEW_ROWS and latest is _claims.latest_write:
                    result = _cpu.try_predict(
                        network, layers, x, graph.input_shape, graph.output_shape
                    )
                    if result is not None and latest is _claims.latest_write:
                        return result
            except (TypeError, ValueError):
                pass  # x has no length, or the model was changing: the general way will tell
        return self._predict(x, batch_size, steps)

    @builds(READ)
    def _predict(self, x: Array, batch_size: int | None, steps: int | None) -> Array:
        graph, x = self._graph, without_names(in_order(x, self._columns))
        if graph is not None and graph.is_on_cpu and steps is None:
            ends = graph.input_shape, graph.output_shape
            if (result := _cpu.try_predict(graph.whole, self._layers, x, *ends)) is not None:
                return result
        if steps is not None or is_dataset(x) or needs_blocks(self._device, self._dtype, x):
            return self._predict_blocks(x, batch_size, steps)
        return self._predict_any(x)

    def _predict_blocks(self, x: Array, batch_size: int | None, steps: int | None) -> Array:
        from fastnn.data._passes import batches_of, each_x, limited

        dataset = x if is_dataset(x) else batches_of([x], batch_size_or(batch_size))
        dataset._require_fixed_order()
        result, seed = np.empty(0, self._dtype), first_shuffle_seed(self._seed)
        with closing(each_x(limited(dataset, steps, "steps"), self._predict_any, seed)) as parts:
            for part in parts:  # growing in place never holds the outputs twice
                result.resize((len(result) + len(part), *part.shape[1:]), refcheck=False)
                result[-len(part) :] = part
        return result

    def _predict_any(self, x: Array) -> Array:
        examples, graph = self._read(x)
        device, home, network = self._device, examples.home, graph.whole
        result = home.empty((len(examples), graph.outputs), self._dtype)
        done = 0
        with device:
            for chunk, _ in examples.chunks(device, row_bytes=graph.outputs * result.itemsize):
                part = result[done : done + len(chunk)]
                out = part if home is device else device.empty(part.shape, part.dtype)
                self._infer(network.predict, examples, chunk, out)
                if out is not part:
                    part[...] = device.download(out)
                done += len(chunk)
        return result.reshape(done, *graph.output_shape)

    def __call__(self, x: Array, training: bool = False) -> Array:
        """Equals `predict`, but with `training` it applies dropout."""
        return self._forward(x, True, False)[0] if training else self.predict(x)

    def forward(self, x: Array, training: bool = False, logits: bool = False) -> Array:
        """Equals `predict`, and keeps what `backward` needs.

        With `training`, it applies dropout. With `logits`, it stops before a final softmax or
        sigmoid.
        """
        self._tape = None
        result, self._tape = self._forward(x, training, logits)
        return result

    @builds(WRITE)  # it counts dropout's draws
    def _forward(self, x: Array, training: bool, logits: bool) -> tuple[Array, _Tape]:
        examples, graph = self._read(x if type(x) is np.ndarray else in_order(x, self._columns))
        device, rows, kind = self._device, len(examples), (bool(training), bool(logits))
        network = graph.network(*kind)
        draws = training and graph.has_dropout and rows > 0
        noise = self._noise() if draws else 0
        with device:
            values = [device.empty((rows, width), self._dtype) for width in network.widths()]
            self._infer(network.forward, examples, examples.copy_to(device), values, noise)
            if draws:
                self._draws += 1
            result = examples.home.take(values[-1].copy()).reshape(rows, *graph.output_shape)
            return result, (network, kind, noise, values, examples.home)

    @changes
    def backward(self, grad: Array) -> Array:
        """Overwrites `gradients`, and returns the gradient at the last `forward`'s input.

        `grad` is the gradient at what that call returned. The regularizers' gradients are added.
        """
        graph = self._graph
        if self._tape is None or graph is None:
            raise RuntimeError("backward needs a call to forward first: model(x) keeps nothing")
        network, kind, noise, values, home = self._tape
        if graph.network(*kind) is not network:
            raise RuntimeError("a layer's settings changed after forward: call forward again")
        device, source, rows = self._device, device_of(grad), len(values[0])
        if source is not CPU:
            require_device(device, grad, "grad")
        with device:
            grad, shape = numeric(source, grad, "grad"), (rows, *graph.output_shape)
            if grad.shape != shape:
                raise ValueError(f"grad has shape {grad.shape}, but forward returned {shape}")
            result = device.empty(values[0].shape, self._dtype)
            if rows:
                grad = device.take(clean(grad, self._dtype)).reshape(values[-1].shape)
                network.backward(
                    device.place(), self.parameters, values, grad, self.gradients, result, noise
                )
            else:
                for gradient in self.gradients:
                    if gradient is not None:
                        gradient[...] = 0
            return home.take(result).reshape(rows, *graph.input_shape)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_tape": None, "_gradients_as_of": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._gradients = [None if g is None else owned([g])[0] for g in self._gradients]

    def _noise(self) -> int:
        """Seeds the dropout of the next batch."""
        if self._graph is not None and not self._graph.has_dropout:
            return 0
        return (_first_of(DROPOUT_STREAM, self._seed) + self._draws) % 2**64

    def _infer(
        self, entry: Callable[..., Any], examples: Examples, chunk: Examples, *rest: Any
    ) -> None:
        if len(chunk):
            parameters = self.parameters
            status = entry(self._device.place(), parameters, chunk.native_features(), *rest)[0]
            if status == "bad_features":
                raise self._built_graph().explain_bad_features(examples, parameters)

    def _read(self, x: Array) -> tuple[Examples, Graph]:
        examples = read_features(x, self._device, self._dtype)
        graph = self._graph_for(examples.shape)
        self._adopt(graph)
        return examples, graph


def first_shuffle_seed(seed: int) -> int:
    return _first_of(SHUFFLE_STREAM, seed)


@functools.lru_cache(maxsize=128)
def _first_of(stream: int, seed: int) -> int:
    return int(np.random.SeedSequence((stream, seed)).generate_state(1, np.uint64)[0])
