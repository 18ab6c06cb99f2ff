"""A trained network together with its table's preprocessing."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastnn._device import Array
from fastnn.models import Sequential
from fastnn.saving._atomic import FilePath
from fastnn.tables import _format
from fastnn.tables._encoding import Rule, encode
from fastnn.tables._table import as_table, counted
from fastnn.tables._targets import unscale


class TableModel:
    """What `nn.load` gives for a table's model. It takes a DataFrame or a list of dicts.

    `decimal` ("." or ",") and `date_order` ("dmy" or "mdy") say how text is spelled, where that is
    not as in training.

    Attributes:
        network: The `Sequential`, whose `extras` hold the preprocessing.
    """

    def __init__(self, network: Sequential):
        _format.check(network)
        self.network = network

    @property
    def extras(self) -> dict[str, Any]:
        return self.network.extras

    @property
    def classes_(self) -> Array:
        """The labels, in the order of `predict_proba`'s columns."""
        if "classes" not in self.extras:
            raise AttributeError("a regression model has no classes_")
        classes = self.extras["classes"]
        return np.array(classes, None if len(set(map(type, classes))) == 1 else object)

    @property
    def columns_(self) -> dict[str, str]:
        """How each column is treated, in words."""
        return {rule["name"]: _describe(rule) for rule in self.extras["preprocessing"]["columns"]}

    @property
    def leaks_(self) -> list[str]:
        """The columns that alone nearly determined the target in training."""
        return list(self.extras["preprocessing"]["leaks"])

    def transform(
        self, rows: Any, *, decimal: str | None = None, date_order: str | None = None
    ) -> Array:
        """The network's input for each row."""
        return encode(as_table(rows, decimal, date_order), self.extras["preprocessing"])

    def predict(self, rows: Any, **spelling: str | None) -> Array:
        """A label, or a number in the target's units, for each row."""
        outputs = self.network.predict(self.transform(rows, **spelling))
        if "classes" in self.extras:
            return self.classes_[outputs.argmax(axis=1)]
        return unscale(outputs, self.extras["preprocessing"]["target"])

    def predict_proba(self, rows: Any, **spelling: str | None) -> Array:
        """Each row's probability of each of `classes_`."""
        if "classes" not in self.extras:
            raise ValueError("a regression model has no probabilities")
        outputs = self.network.predict(self.transform(rows, **spelling)).astype(np.float64)
        return outputs / outputs.sum(axis=1, keepdims=True)

    def summary(self) -> None:
        """Prints how each column is treated."""
        columns, leaks = self.columns_, self.leaks_
        width = max(map(len, columns))
        for name, treatment in columns.items():
            print(
                f"  {name:{width}}  {treatment}{'; nearly determines the target' * (name in leaks)}"
            )

    def save(self, filepath: FilePath) -> None:
        """Writes one safetensors file, for `nn.load`."""
        self.network.save(filepath, include_optimizer=False)


def _describe(rule: Rule) -> str:
    if rule["kind"] == "dropped":
        return f"dropped: {rule['reason']}"
    if "categories" in rule:
        count = len(rule["categories"])
        parts = [f"{count:,} {'category' if count == 1 else 'categories'}"]
        parts += ["embedded" if rule["kind"] == "embedded" else "one-hot"]
        parts += ["empty is one of them"] * ("" in rule["categories"])
        parts += [f"{counted(rule['pooled'], 'rare value')} pooled"] * bool(rule["pooled"])
        return ", ".join(parts)
    parts = [f"number in {rule['unit']}" if rule.get("unit") else rule["kind"], "scaled"]
    parts += [f"cycles ({', '.join(rule['cycles'])})"] if rule.get("cycles") else []
    return ", ".join(parts + ["empty cells filled and flagged"] * rule["flag"])
