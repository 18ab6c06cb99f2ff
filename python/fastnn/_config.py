"""The settings of optimizers, schedules and losses."""

from __future__ import annotations

import inspect
from typing import Any

from fastnn._arrays import real_number


class Configured:
    """Keeps each argument of its constructor in an attribute of the same name."""

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `type(self)(**config)` makes a fresh copy."""
        return {name: self._argument(name) for name in inspect.signature(type(self)).parameters}

    def _argument(self, name: str) -> Any:
        return getattr(self, name)


def positive_number(value: object, name: str) -> float:
    number = real_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return number
