"""Rebuilds a model from its file, checking each claim of the description before it acts on it."""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors

from fastnn._arrays import whole_number
from fastnn._device import Array, get_device
from fastnn._structure import Structure
from fastnn._undoing import are_finite
from fastnn.layers import Input, Layer, Normalization, Shape
from fastnn.losses import Loss, LossFunction
from fastnn.models import Sequential
from fastnn.saving import _format, _limits
from fastnn.saving._atomic import FilePath

_SECTIONS = "version name dtype precision input_shape layers random training extras"
_SINCE_VERSION_2 = "columns tensors checksum"
_CHANGED = "its description does not match its checksum, so it was damaged or edited"


def load(
    filepath: FilePath,
    *,
    device: str = "cpu",
    compile: bool = True,
    loss: Loss | LossFunction | None = None,
    schedule: Callable[[int], float] | None = None,
) -> Sequential | Any:
    """The model that `save` wrote, ready to predict or to train on; for a table, a `TableModel`.

    Args:
        device: Where to put it, wherever it was trained.
        compile: False leaves out the optimizer, the loss and the metrics.
        loss, schedule: Your own functions, if the model had any. Only training and `evaluate`
            need them.

    Raises:
        ValueError: The file is damaged, is not a fastnn model, or needs a later release.
    """
    get_device(device)
    own = {"loss": loss, "schedule": schedule}
    for family, function in own.items():
        if function is not None and (not callable(function) or isinstance(function, type)):
            raise TypeError(f"{family} must be the function that the model had, not {function!r}")
    name = os.fspath(filepath)
    try:
        with open(name, "rb") as raw:  # which also gives the usual errors about a path
            _limits.require_memory(_limits.require_small_header(raw))
        with safetensors.safe_open(name, "numpy") as file:
            model = _Reader(file, own).model(compile)
        loaded: object = model
        if "preprocessing" in model.extras:
            from fastnn.tables import TableModel

            loaded = TableModel(model)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"cannot load {name}: it is cut short, damaged, or not a safetensors file ({error})"
        ) from None
    except RecursionError:
        raise ValueError(f"cannot load {name}: its description is nested too deeply") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"cannot load {name}: {error}") from None
    for family, function in own.items():
        if function is not None:
            raise ValueError(f"{family}= has no use: no own {family} was loaded from {name}")
    model.to(device)
    return loaded


def load_weights(model: Structure, path: FilePath) -> None:
    model._require_weights()
    saved = load(path, compile=False)
    saved = getattr(saved, "network", saved)
    ours, theirs = (
        [layer for layer in each.layers if layer.weights or isinstance(layer, Normalization)]
        for each in (model, saved)
    )
    if (needed := list(map(_outline, ours))) != (found := list(map(_outline, theirs))):
        raise ValueError(f"{os.fspath(path)} holds {found}, but this model has {needed}")
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if not a.weights]
    if model.built:  # raises if the statistics do not fit
        stand_ins = dict(pairs)
        model._plan([stand_ins.get(a, a) for a in model.layers], model._built_graph().input_shape)
    model.set_weights(saved.parameters)
    model._columns = saved._columns or model._columns
    for layer, source in pairs:
        if isinstance(layer, Normalization) and isinstance(source, Normalization):
            layer._statistics = source._statistics
            layer._changed()


def _outline(layer: Layer) -> str:
    """What must agree for one layer's numbers to mean the same in another."""
    if isinstance(layer, Normalization):
        return f"Normalization{layer.method, layer.transform, layer.axis, layer.columns}"
    return f"{type(layer).__name__}{[weight.shape for weight in layer.weights]}"


class _Reader:
    """Takes each function that it uses out of `own`."""

    def __init__(self, file: Any, own: dict[str, Any]):
        self._file, self._own = file, own
        self._unread = set(file.keys())
        self._weights: dict[str, Shape] = {}
        self._found: dict[str, int] = {}
        """The checksum of each tensor that was read."""

    def model(self, compile: bool) -> Sequential:
        text = (self._file.metadata() or {}).get(_format.METADATA_KEY)
        if text is None:
            raise ValueError(
                "it is a safetensors file, but not a fastnn model. For PyTorch's weights, build "
                "the model and call load_torch_state_dict(safetensors.numpy.load_file(path))"
            )
        top = _description(text)
        if top["version"] == 1 or top["checksum"] == _format.text_checksum(text):
            return self._model(top, compile)
        try:  # which may tell where the damage is
            self._model(top, compile)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{_CHANGED}: {error}") from None
        raise ValueError(_CHANGED)

    def _model(self, top: dict[str, Any], compile: bool) -> Sequential:
        self._dtype = top["dtype"]
        if self._dtype not in tuple(_format.TENSOR_TYPES):
            raise _unknown(f"the dtype {self._dtype!r}")
        _limits.require_few_axes(len(_typed(top["input_shape"], list, "input_shape")))
        layers: list[Layer] = [Input(top["input_shape"])]
        shape = layers[0].input_shape or ()
        _limits.require_small_shape(shape)
        _limits.require_few_layers(len(_typed(top["layers"], list, "layers")))
        for position, description in enumerate(top["layers"]):
            layers.append(self._layer(description, position, shape))
            shape = layers[-1]._output_shape(shape)
            _limits.require_small_shape(shape)

        random = _fields(top["random"], "seed epochs dropout_batches", "the random state")
        model = Sequential(
            layers,
            seed=whole_number(random["seed"], "seed", 0),
            dtype=self._dtype,
            precision=top["precision"],
            name=_typed(top["name"], str, "name"),
        )
        model._epochs_trained = _count(random, "epochs")
        model._draws = _count(random, "dropout_batches")
        model.extras = _typed(top["extras"], dict, "extras")
        model._columns = _columns(top.get("columns"))
        if not compile:
            self._unread = {name for name in self._unread if not name.startswith("optimizer.")}
        elif top["training"] is not None:
            self._compile(model, top["training"])
        if self._unread:
            raise ValueError(f"its description has no place for the tensor {min(self._unread)!r}")
        expected = _typed(top.get("tensors", self._found), dict, "tensors")
        for name, checksum in self._found.items():
            if checksum != expected.get(name):
                raise ValueError(f"the tensor {name!r} does not match its checksum: it is damaged")
        return model

    def _layer(self, description: object, position: int, shape: Shape) -> Layer:
        kind, statistics = _kind(description, "layer"), {}
        for name in kind.statistics:
            if (key := _format.layer_tensor(position, name)) in self._unread:
                statistics[kind.argument(name)] = self._tensor(key, "float64")
        layer: Layer = self._make(description, "layer", **statistics)
        _typed(layer.name, str, "a layer's name")
        for name, needed in kind.weights(layer, shape).items():
            key = _format.layer_tensor(position, name)
            self._weights[key] = needed
            layer.weights.append(layer._device.keep(self._tensor(key, self._dtype, needed)))
            if not are_finite(layer.weights[-1:]):
                raise ValueError(f"the tensor {key!r} is not finite")
        return layer

    def _compile(self, model: Sequential, section: object) -> None:
        training = _fields(section, "loss metrics optimizer steps slots", "the training state")
        optimizer = self._make(training["optimizer"], "optimizer")
        metrics = _typed(training["metrics"], list, "metrics")
        model.compile(optimizer, self._make(training["loss"], "loss"), metrics)
        optimizer.iterations = _count(training, "steps")
        slots, known = training["slots"], _kind(training["optimizer"], "optimizer").slots
        if slots not in ([], list(known)):
            raise ValueError(f"its optimizer keeps {list(known)}, not {slots!r}")
        if slots or optimizer.iterations:
            optimizer._slots = [
                [
                    self._tensor(_format.slot_tensor(slot, key), self._dtype, shape)
                    for key, shape in self._weights.items()
                ]
                for slot in slots
            ]
            optimizer._follow(model.parameters, model._device)

    def _make(self, description: Any, family: str, **arguments: Any) -> Any:
        if family in self._own and _typed(description, dict, family).get("kind") == _format.OWN:
            name = _fields(description, "kind name", f"the own {family}")["name"]
            function, self._own[family] = self._own[family], None
            return _format.Missing(family, str(name)) if function is None else function
        kind = _kind(description, family)
        _fields(description, f"kind {kind.fields}", f"the {family} {description['kind']!r}")
        for field in kind.fields.split():
            value = description[field]
            if field in _format.NESTED and isinstance(value, dict):
                value = self._make(value, _format.NESTED[field])
            elif field in _format.FLAGS:
                _typed(value, bool, field)
            elif isinstance(value, int) and abs(value) > sys.float_info.max:
                raise ValueError(f"{field} is too large for a float")
            elif field in ("target_shape", "axis") and isinstance(value, list):
                _limits.require_few_axes(len(value))
            arguments[kind.argument(field)] = value
        return kind.type(**arguments)

    def _tensor(self, name: str, dtype: str, shape: Shape | None = None) -> Array:
        if name not in self._unread:
            raise ValueError(f"its description needs the tensor {name!r}, which it lacks")
        entry, code = self._file.get_slice(name), _format.TENSOR_TYPES[dtype]
        if entry.get_dtype() != code:
            raise ValueError(f"the tensor {name!r} is {entry.get_dtype()}, not {code}")
        if shape not in (None, found := tuple(entry.get_shape())):
            raise ValueError(
                f"the tensor {name!r} has shape {found}, but its description needs {shape}"
            )
        self._unread.remove(name)
        _limits.require_memory(math.prod(found) * np.dtype(dtype).itemsize)
        tensor = self._file.get_tensor(name)
        self._found[name] = _format.tensor_checksum(tensor)
        return tensor


def _description(text: str) -> dict[str, Any]:
    try:
        top = _typed(json.loads(text), dict, "its description")
    except json.JSONDecodeError as error:
        raise ValueError(f"its description is not JSON ({error})") from None
    version = whole_number(top.get("version"), "its format version")
    if version > _format.VERSION:
        raise ValueError(
            f"it has format version {version}, and this release of fastnn reads up to "
            f"version {_format.VERSION}: upgrade fastnn"
        )
    return _fields(top, _SECTIONS + f" {_SINCE_VERSION_2}" * (version > 1), "its description")


def _columns(names: object) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"columns must be a list of strings, not {names!r:.60}")
    return tuple(names)


def _kind(description: object, family: str) -> _format.Kind:
    name = _typed(description, dict, f"the {family}").get("kind")
    if not isinstance(name, str) or name not in _format.KINDS[family]:
        raise _unknown(f"the {family} {name!r}")
    return _format.KINDS[family][name]


def _fields(section: object, fields: str, what: str) -> dict[str, Any]:
    """`section`, which must have exactly these fields: to skip one could change the results."""
    found: dict[str, Any] = _typed(section, dict, what)
    if extra := found.keys() - fields.split():
        raise _unknown(f"the field {min(extra)!r} of {what}")
    if missing := fields.split() - found.keys():
        raise ValueError(f"{what} lacks the field {min(missing)!r}")
    return found


def _typed(value: object, expected: type, what: str) -> Any:
    if not isinstance(value, expected):
        raise ValueError(f"{what} must be a {expected.__name__}, not {value!r:.60}")
    return value


def _count(section: dict[str, Any], field: str) -> int:
    count = whole_number(section[field], field, 0)
    if count >= 2**62:
        raise ValueError(f"{field} is too large: {count}")
    return count


def _unknown(what: str) -> ValueError:
    return ValueError(f"{what} is unknown to this release of fastnn; a later one may know it")
