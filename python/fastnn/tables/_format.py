"""Checks the plain data that makes a network a table's model. docs/saving.md defines it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fastnn.layers import Embedding
from fastnn.models import Sequential
from fastnn.saving._reading import _fields, _typed, _unknown
from fastnn.tables._encoding import CYCLES, used, width

VERSION = 1

_MEASURE = "fill origin width mean deviation flag blanks"
_KINDS = {
    "number": f"{_MEASURE} unit",
    "date": f"{_MEASURE} cycles",
    "category": "categories pooled",
    "embedded": "categories pooled pooled_id",
    "dropped": "reason",
}


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _are_texts(value: Any) -> bool:
    is_list = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return is_list and len(set(value)) == len(value)


_TESTS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["name", "kind", "unit", "reason"], lambda value: isinstance(value, str)),
    **dict.fromkeys(["flag", "grouped", "non_negative"], lambda value: isinstance(value, bool)),
    **dict.fromkeys(["pooled", "pooled_id"], lambda value: type(value) is int and value >= 0),
    **dict.fromkeys(["width", "deviation"], lambda value: _is_finite(value) and value > 0),
    **dict.fromkeys(["fill", "origin", "mean"], _is_finite),
    **dict.fromkeys(["blanks", "leaks"], _are_texts),
    "categories": lambda value: _are_texts(value) and bool(value),
    "cycles": lambda value: _are_texts(value) and set(value) <= CYCLES.keys(),
    "decimal": lambda value: value in (None, ".", ","),
    "date_order": lambda value: value in (None, "dmy", "mdy"),
}


def check(network: Sequential) -> None:
    """Raises ValueError unless the network's extras are well formed, and fit its layers."""
    top = _typed(network.extras.get("preprocessing"), dict, "the preprocessing")
    if top.get("version") != VERSION:
        raise _unknown(f"version {top.get('version')!r} of the preprocessing")
    _section(top, "version columns spelling target leaks", "the preprocessing")
    _section(top["spelling"], "decimal date_order grouped", "the spelling")
    for rule in _typed(top["columns"], list, "columns"):
        kind = _typed(rule, dict, "a column").get("kind")
        if not isinstance(kind, str) or kind not in _KINDS:
            raise _unknown(f"the kind of column {kind!r}")
        _section(rule, f"name kind {_KINDS[kind]}", f"column {rule.get('name')!r}")
    if not _are_texts([rule["name"] for rule in top["columns"]]):
        raise ValueError("its preprocessing names a column twice")

    outputs = 1
    if "classes" in network.extras:
        _section(top["target"], "name", "the target")
        classes = _typed(network.extras["classes"], list, "classes")
        outputs = len(classes)
        if not all(isinstance(c, (str, int, float)) for c in classes) or len({*classes}) < outputs:
            raise ValueError("the classes must be distinct strings, numbers or booleans")
    else:
        _section(top["target"], "name mean deviation non_negative", "the target")
    graph = network._built_graph()
    needed = (sum(map(width, used(top))),), (outputs,)
    if needed != (found := (graph.input_shape, graph.output_shape)):
        raise ValueError(
            f"its table needs inputs and outputs {needed}, but its layers have {found}"
        )
    ids = sum(layer.input_dim for layer in network.layers if isinstance(layer, Embedding))
    for rule in used(top):
        if rule["kind"] == "embedded" and rule["pooled_id"] + len(rule["categories"]) >= ids:
            raise ValueError(f"column {rule['name']!r} has ids that its embedding lacks")


def _section(section: object, fields: str, what: str) -> None:
    for field, value in _fields(section, fields, what).items():
        if field in _TESTS and not _TESTS[field](value):
            raise ValueError(f"the {field} of {what} cannot be {value!r:.60}")
