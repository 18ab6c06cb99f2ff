"""Turns a model into a description and tensors, and writes them."""

from __future__ import annotations

import io
import json
import warnings
from typing import Any

import numpy as np
import safetensors.numpy

from fastnn._device import Array, to_host
from fastnn._undoing import are_finite
from fastnn.losses import CustomLoss
from fastnn.models import Sequential
from fastnn.saving import _format, _limits
from fastnn.saving._atomic import FilePath, write_atomically


def save(model: Sequential, path: FilePath, include_optimizer: bool) -> None:
    shapes = model._built_graph().shapes
    _limits.require_few_layers(len(model.layers))
    for shape in shapes:
        _limits.require_small_shape(shape)
    layers, weights, tensors = [], {}, {}
    for position, (layer, shape) in enumerate(zip(model.layers, shapes, strict=False)):
        layers.append(_describe(layer, "layer"))
        kind = _format.KINDS["layer"][layers[-1]["kind"]]
        for name, weight in zip(kind.weights(layer, shape), layer.weights, strict=True):
            weights[_format.layer_tensor(position, name)] = host = to_host(weight)
            if not are_finite([host]):
                raise ValueError(f"not saved: the {name} of layer {layer.name!r} is not finite")
        for name in kind.statistics:
            if (values := getattr(layer, kind.argument(name))) is not None:
                tensors[_format.layer_tensor(position, name)] = values

    training = None
    if include_optimizer and model.optimizer is not None:
        training, slots = _training(model, list(weights))
        tensors |= slots
    if type(model) is not Sequential:
        message = f"a file holds no code, so this {type(model).__name__} will load as a Sequential"
        warnings.warn(message, stacklevel=5)
    # safetensors reads an array's memory, whatever its strides.
    arrays = {name: np.asarray(array, order="C") for name, array in (weights | tensors).items()}
    description = {
        "version": _format.VERSION,
        "name": str(model.name),
        "dtype": model.dtype,
        "precision": None if model._precision == "full" else model._precision,
        "input_shape": shapes[0],
        "columns": model._columns,
        "layers": layers,
        "random": {
            "seed": model.seed,
            "epochs": model._epochs_trained,
            "dropout_batches": model._draws,
        },
        "training": training,
        "extras": _checked_extras(model.extras),
        "tensors": {name: _format.tensor_checksum(array) for name, array in arrays.items()},
        "checksum": 0,
    }
    text = _format.sealed(json.dumps(description, allow_nan=False, default=_plain_number))
    _limits.require_memory(2 * sum(array.nbytes for array in arrays.values()) + 8 * len(text))
    try:
        content = safetensors.numpy.save(arrays, {_format.METADATA_KEY: text})
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"not saved: {error}. Its limit is {_limits.HEADER_BYTES:,} bytes"
        ) from None
    _limits.require_small_header(io.BytesIO(content))
    write_atomically(path, content)


def _training(model: Sequential, weights: list[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    optimizer, loss = model._compiled()
    described = _describe(optimizer, "optimizer")
    steps, slots = optimizer.iterations, optimizer._slots
    if optimizer._parameters and model._bound_optimizer() is None:
        message = "the optimizer's state belongs to other weights, so only its settings are saved"
        warnings.warn(message, stacklevel=6)
        steps, slots = 0, []
    names = _format.KINDS["optimizer"][described["kind"]].slots[: len(slots)]
    tensors = {
        _format.slot_tensor(name, weight): to_host(array)
        for name, slot in zip(names, slots, strict=True)
        for weight, array in zip(weights, slot, strict=True)
    }
    return {
        "loss": _describe(loss.function if type(loss) is CustomLoss else loss, "loss"),
        "metrics": model.metrics_names[1:],
        "optimizer": described,
        "steps": steps,
        "slots": names,
    }, tensors


def _describe(thing: Any, family: str) -> dict[str, Any]:
    kinds = _format.KINDS[family]
    name = next((name for name, kind in kinds.items() if type(thing) is kind.type), None)
    if name is None:
        if family in ("loss", "schedule"):
            return {"kind": _format.OWN, "name": getattr(thing, "__name__", type(thing).__name__)}
        raise TypeError(
            f"a file holds no code, so it cannot hold the {family} {type(thing).__name__}: "
            "use one of fastnn's own classes, or pickle the model"
        )
    description: dict[str, Any] = {"kind": name}
    for field in kinds[name].fields.split():
        is_rate = family == "optimizer" and field == "learning_rate"
        value = thing._learning_rate if is_rate else getattr(thing, kinds[name].argument(field))
        if field in _format.NESTED and callable(value):
            value = _describe(value, _format.NESTED[field])
        elif field in _format.FLAGS:
            value = bool(value)
        description[field] = str(value) if field == "name" else value
    return description


def _checked_extras(extras: object) -> object:
    try:
        if isinstance(extras, dict) and json.loads(json.dumps(extras, allow_nan=False)) == extras:
            return extras
        cause = "they would come back changed"
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise TypeError(
        "model.extras must be a dict of strings, finite numbers, booleans, None, lists, and dicts "
        f"whose keys are strings, but {cause}. For an array, use its tolist()"
    )


def _plain_number(value: object) -> object:
    """A setting that was assigned later, such as `optimizer.momentum`, may be NumPy's."""
    if not isinstance(value, np.generic):
        raise TypeError(f"a model file cannot hold the setting {value!r}")
    return value.item()
