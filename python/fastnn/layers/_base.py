"""What all layers share."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastnn._arrays import FLOAT32, FLOAT64, DType, clean, numeric, owned, whole_number
from fastnn._claims import changes, reads
from fastnn._device import CPU, Array, Device, device_of, to_host
from fastnn._sparse import is_sparse
from fastnn._undoing import are_finite
from fastnn.regularizers import Regularizer

if TYPE_CHECKING:
    from fastnn._stack import Stack

Shape: TypeAlias = tuple[int, ...]
"""The shape of one example, without the batch axis."""

Operation: TypeAlias = tuple[Any, ...]
"""The name of an `add_` method of the native Network, then its arguments. Tables are NumPy's."""

_Value = TypeVar("_Value")


class Setting(Generic[_Value]):
    """A checked attribute of a layer, whose change reaches every model that holds the layer."""

    def __init__(self, check: Callable[[Any], _Value]):
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, layer: Layer | None, owner: type) -> _Value:
        value: _Value = getattr(layer, self._name, self)  # type: ignore[arg-type]
        return value

    def __set__(self, layer: Layer, value: object) -> None:
        checked = self._check(value)
        before = getattr(layer, self._name, checked)
        setattr(layer, self._name, checked)
        if before != checked:
            layer._changed()


class _Alone(NamedTuple):
    """What a layer's latest call on its own was like, and the model that ran it."""

    key: object = None
    model: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Alone, ()


class Layer:
    """The base of all layers.

    Args:
        input_shape: On a model's first layer, stands for an `Input`.
        trainable: False freezes the weights. It may also be set at any time.
    """

    trainable = Setting(bool)

    _arguments: ClassVar[tuple[str, ...]] = ()
    """The constructor's own arguments, each of which is also an attribute."""
    _default_name = "layer"
    _has_weights = False
    _demand: str | None = None
    """What a layer that refuses some finite inputs asks of them. It then has `_refused`."""
    _seen_shape: Shape | None = None
    """The shape of examples that the layer was shown outside any model."""
    _frame: tuple[int, tuple[str, ...]] | None = None
    """The layer's position in a model that learnt from a data frame, and that frame's names."""
    _alone = _Alone()
    _revision = 0
    _latest_change: ClassVar[object] = object()
    """Replaced when any layer changes, so that one comparison shows that none has."""

    def __init__(
        self,
        *,
        input_shape: Sequence[int] | None = None,
        input_dim: int | None = None,
        name: str | None = None,
        trainable: bool = True,
        **unknown: object,
    ):
        if unknown:
            advice = ": the model's seed fixes all randomness" * ("seed" in unknown)
            raise TypeError(f"{type(self).__name__} has no argument {', '.join(unknown)}{advice}")
        self.name = name or self._default_name
        self._trainable = bool(trainable)
        shape = input_dim if input_shape is None else input_shape
        self.input_shape = None if shape is None else example_shape(shape)
        self.weights: list[Array] = []
        """The live parameter arrays, once the layer is built."""
        self._device = CPU

    def __init_subclass__(cls) -> None:
        for name in "call", "build":
            if hasattr(cls, name):
                raise TypeError(
                    f"{cls.__name__} defines {name}, which would never be called, since layers run "
                    "in native code. Apply your own function between two models, in a loop with "
                    "forward and backward"
                )
        cls._default_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def trainable_weights(self) -> list[Array]:
        return list(self.weights) if self.trainable else []

    @property
    def non_trainable_weights(self) -> list[Array]:
        return [] if self.trainable else list(self.weights)

    @reads
    def get_weights(self) -> list[Array]:
        """NumPy copies of the weights."""
        return [np.array(to_host(weight)) for weight in self.weights]

    @changes
    def set_weights(self, weights: Sequence[Array]) -> None:
        assign_weights(self.weights, weights)

    def count_params(self) -> int:
        return sum(weight.size for weight in self.weights)

    def get_config(self) -> dict[str, Any]:
        """The arguments with which `type(layer)(**config)` makes this layer, without weights."""
        names = ("name", "trainable", *self._arguments, *["input_shape"] * bool(self.input_shape))
        return {name: _plain(getattr(self, name)) for name in names}

    def __call__(self, x: Array, training: bool = False) -> Array:
        """Runs this layer alone, and builds it if need be. A vector is one example."""
        known, model = self._alone
        if type(x) is np.ndarray and x.ndim > 1 and known == self._key(x, CPU):
            return model(x, training)
        if isinstance(x, Layer):
            raise TypeError("layers are not joined by calls: list them in Sequential([...])")
        home = device_of(x)
        x = x if is_sparse(x) else numeric(home, x, "x")
        if x.ndim == 1 and not self._takes_one_number():
            return self(x[None], training)[0]
        if known != (key := self._key(x, home)):
            self._alone = _Alone(key, model := self._model_for(home, x.dtype))
        return model(x, training)

    def _key(self, x: Array, home: Device) -> object:
        dtype = self.weights[0].dtype if self.weights else None
        # A forked process draws its own dropout.
        return x.shape[1:], x.dtype, home, id(self), self._device, dtype, os.getpid()

    def _model_for(self, home: Device, given: DType) -> Stack:
        from fastnn._stack import Stack

        if self.weights:  # which decide the device and dtype
            return Stack([self], self.name, None, None, None, None)
        dtype = FLOAT64 if given.char == "d" and not self._has_weights else FLOAT32
        return Stack([self], self.name, None, home.name, dtype, None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def __setattr__(self, name: str, value: object) -> None:
        # A built model would not notice, and would then be saved as another than it is.
        if name in self._arguments and name in self.__dict__:
            raise AttributeError(
                f"the {name} of layer {self.name!r} is fixed: make a new layer, and give it any "
                "weights with set_weights"
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, weights=owned(state["weights"]))

    def _changed(self) -> None:
        self._revision += 1
        Layer._latest_change = object()

    def _takes_one_number(self) -> bool:
        """Whether each example is known to be a single number."""
        return self.input_shape == (1,)

    def _output_shape(self, shape: Shape) -> Shape:
        """The shape that an input of `shape` becomes. Raises if the layer cannot take it."""
        return shape

    def _require_dtype(self, dtype: DType) -> None:
        """Raises if the layer cannot be in a model of `dtype`."""

    def _operations(self, shape: Shape, dtype: DType) -> list[Operation]:
        return []

    def _starting_weights(self, shape: Shape, seed: Sequence[int], dtype: DType) -> list[Array]:
        return []

    def _refused(self, inputs: Array) -> Array:
        """Marks the entries of NumPy `inputs` that break `_demand`."""
        raise NotImplementedError

    def _build(self, shape: Shape, seed: Sequence[int], device: Device, dtype: DType) -> None:
        """Creates the weights, unless they exist."""
        if not self.weights:
            drawn = self._starting_weights(shape, seed, dtype)
            self.weights = [device.keep(weight.astype(dtype, copy=False)) for weight in drawn]
            self._device = device

    def _weight(self, index: int) -> Array:
        if not self.weights:
            raise AttributeError(f"layer {self.name!r} has no weights until it is built")
        return self.weights[index]

    def _require_built_width(self, shape: Shape) -> None:
        """Checks the last axis of `shape` against the first of any weights."""
        if self.weights and len(self.weights[0]) != shape[-1]:
            advice = f" in the last axis of {shape}: is a Flatten() missing?" * (len(shape) > 1)
            raise ValueError(
                f"layer {self.name!r} was built for {len(self.weights[0])} inputs, "
                f"but gets {shape[-1]}{advice}"
            )


def assign_weights(live: Sequence[Array], given: Sequence[Array]) -> None:
    """Copies `given` into `live`, or raises and changes nothing."""
    if len(given) != len(live):
        raise ValueError(f"expected {len(live)} weight arrays, but got {len(given)}")
    checked = []
    for i, (weight, value) in enumerate(zip(live, given, strict=True)):
        value = numeric(CPU, to_host(value), f"weights[{i}]")
        if value.shape != weight.shape:
            raise ValueError(f"weights[{i}] has shape {value.shape}, but {weight.shape} is needed")
        value = clean(value, weight.dtype)
        if not are_finite([value]):
            raise ValueError(f"weights[{i}] holds values that are not finite in {weight.dtype}")
        checked.append(device_of(weight).take(value.copy()))  # as `given` may be live too
    for weight, value in zip(live, checked, strict=True):
        with device_of(weight):
            weight[...] = value


def example_shape(shape: Sequence[int] | int) -> Shape:
    sizes = shape if isinstance(shape, Sequence) else (shape,)
    return tuple(whole_number(size, "each size in an input shape") for size in sizes) or (1,)


def penalty(regularizer: Regularizer | None) -> tuple[float, float]:
    """As the native Network takes it."""
    return (0.0, 0.0) if regularizer is None else regularizer._factors


def indices(given: Iterable[int] | int, name: str) -> tuple[int, ...]:
    """One integer, or several, as a tuple."""
    listed = given if isinstance(given, Iterable) else (given,)
    return tuple(whole_number(index, f"each entry of {name}", -(2**63)) for index in listed)


def column_list(columns: Iterable[int] | int | None) -> tuple[int, ...] | None:
    listed = None if columns is None else indices(columns, "columns")
    if listed == ():
        raise ValueError("columns is empty: list at least one, or pass None for all")
    return listed


def chosen_columns(layer: str, columns: Sequence[int] | None, width: int) -> Any:
    """An index that picks `columns`, in their order, from a last axis of `width`."""
    if columns is None:
        return slice(None)
    for column in columns:
        if not -width <= column < width:
            raise ValueError(f"layer {layer!r} lists column {column}, but gets {width} columns")
    chosen = [column % width for column in columns]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"layer {layer!r} lists a column twice in {list(columns)}")
    return chosen


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value
