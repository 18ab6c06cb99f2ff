"""Copies the weights of a PyTorch MLP into a model, without importing PyTorch."""

from __future__ import annotations

import itertools
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from fastnn._arrays import clean, numeric
from fastnn._device import CPU, Array, to_host
from fastnn._structure import Structure
from fastnn.layers import Dense, Layer, LayerNormalization
from fastnn.saving._format import LEAK

_PARTS = "weight", "bias"
_ADVICE = "list PyTorch's modules in the order of this model's layers, as modules=[...]"
_Module = dict[str, Array]
_Order = Literal["kept", "likely", "lost"]


def load_state_dict(
    model: Structure,
    state_dict: Mapping[str, Any],
    names: Sequence[str] | None,
    layer_norm_eps: float,
    negative_slope: float,
) -> None:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"pass the module's state_dict(), not a {type(state_dict).__name__}")
    model._require_weights()
    _require_settings(model.layers, layer_norm_eps, negative_slope)
    layers = [layer for layer in model.layers if layer.weights]
    modules = _modules(state_dict, np.dtype(model.dtype))
    if names is None:
        names = _match(layers, modules, _order_of(state_dict, modules))
    elif isinstance(names, str) or not len(layers) == len(names) == len(set(names)):
        raise ValueError(
            f"modules must name a different module for each of the {len(layers)} layers "
            f"with weights, but is {names!r}"
        )

    weights = [
        _take(modules, name, part, layer, weight.shape)
        for layer, name in zip(layers, names, strict=True)
        for part, weight in zip(_PARTS, layer.weights, strict=False)
    ]
    if left := [_key(name, part) for name, module in modules.items() for part in module]:
        raise ValueError(f"the model has no place for {', '.join(map(repr, left))}")
    model.set_weights(weights)


def _require_settings(layers: Sequence[Layer], eps: float, slope: float) -> None:
    """Checks what a state dict leaves out, where the two libraries' defaults differ."""
    for layer in layers:
        if isinstance(layer, LayerNormalization) and layer.epsilon != eps:
            raise ValueError(
                f"layer {layer.name!r} has epsilon {layer.epsilon}, but PyTorch's is taken to be "
                f"{eps}: use LayerNormalization(epsilon={eps}), or if the PyTorch model has "
                f"eps={layer.epsilon}, pass layer_norm_eps={layer.epsilon}"
            )
        if getattr(layer, "activation", None) == "leaky_relu" and slope != LEAK:
            raise ValueError(
                f"leaky_relu has the slope {LEAK}, but PyTorch's is taken to be {slope}: "
                f"if the PyTorch model has LeakyReLU({LEAK}), pass negative_slope={LEAK}"
            )


def _modules(state_dict: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, _Module]:
    modules: dict[str, _Module] = {}
    for key, value in state_dict.items():
        name, _, part = str(key).rpartition(".")
        if part not in _PARTS:
            raise ValueError(
                f"{key!r} is not the weight or bias of a Linear, LayerNorm or Embedding module"
            )
        if hasattr(value, "detach"):  # NumPy has no bfloat16
            value = value.detach().cpu().double().numpy()
        array = clean(numeric(CPU, to_host(value), repr(key)), dtype)
        if not np.isfinite(array).all():
            raise ValueError(f"{key!r} holds values that are not finite in {dtype}")
        modules.setdefault(name, {})[part] = array
    return modules


def _order_of(state_dict: Mapping[str, Any], modules: dict[str, _Module]) -> _Order:
    """PyTorch puts each bias right after its weight. Reading a file sorts or scrambles the keys."""
    own = [_key(name, part) for name, found in modules.items() for part in _PARTS if part in found]
    if list(state_dict) != own:
        return "lost"
    return "kept" if isinstance(state_dict, OrderedDict) else "likely"


def _match(layers: Sequence[Layer], modules: dict[str, _Module], order: _Order) -> list[str]:
    """A module for each layer. Matrices and vectors are each taken in their own order."""
    shapes = {
        name: module["weight"].shape for name, module in modules.items() if "weight" in module
    }
    queues = {
        rank: iter(_in_order({n: s for n, s in shapes.items() if len(s) == rank}, order))
        for rank in (1, 2)
    }
    names = []
    for layer in layers:
        name = next(queues[layer.weights[0].ndim], None)
        if name is None:
            raise ValueError(
                f"the state dict has no weight left for layer {layer.name!r}: "
                f"it has {[_key(name, 'weight') for name in shapes]}"
            )
        names.append(name)
    return names


def _in_order(shapes: dict[str, tuple[int, ...]], order: _Order) -> list[str]:
    """By their numbers where names differ in nothing else, so "2" comes before "10"."""
    pieces = {name: re.split(r"([0-9]+)", name) for name in shapes}
    words = {name: tuple(parts[::2]) for name, parts in pieces.items()}
    for first, second in itertools.combinations(shapes, 2):
        if order != "kept" and words[first] != words[second] and shapes[first] == shapes[second]:
            raise ValueError(
                f"{_key(first, 'weight')!r} and {_key(second, 'weight')!r} have one shape, and "
                f"this dict may have lost PyTorch's order: {_ADVICE}"
            )
    if order != "lost" and len(set(words.values())) > 1:
        return list(shapes)
    return sorted(shapes, key=lambda n: [int(p) if i % 2 else p for i, p in enumerate(pieces[n])])


def _take(
    modules: dict[str, _Module], name: str, part: str, layer: Layer, shape: tuple[int, ...]
) -> Array:
    """Removes an array from `modules`, and returns it in this library's layout."""
    key, array = _key(name, part), modules.get(name, {}).pop(part, None)
    if array is None:
        raise ValueError(f"the state dict has no {key!r}, which layer {layer.name!r} needs")
    is_turned = isinstance(layer, Dense)  # Linear's weight is (outputs, inputs)
    expected = shape[::-1] if is_turned else shape
    if array.shape != expected:
        raise ValueError(
            f"{key!r} has shape {array.shape}, but layer {layer.name!r} needs {expected}. "
            f"If it belongs to another layer, {_ADVICE}"
        )
    return array.T if is_turned else array


def _key(name: str, part: str) -> str:
    return f"{name}.{part}" if name else part
