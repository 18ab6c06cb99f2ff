"""Learning rates that depend on the number of steps taken. Pass one as `learning_rate`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._arrays import real_number, whole_number
from fastnn._config import Configured, positive_number

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
    "Warmup",
]

Schedule: TypeAlias = Callable[[int], float]
LearningRate: TypeAlias = float | Schedule
_Vector: TypeAlias = NDArray[np.float64]


class LearningRateSchedule(Configured):
    """The base of all schedules. A subclass defines `__call__(step)`, with steps from 0."""

    def __call__(self, step: ArrayLike) -> Any:
        """The rate at `step`, or an array of them for an array of steps."""
        steps = np.asarray(step, np.float64)
        found = self._rates(steps.reshape(-1))
        return found.reshape(steps.shape) if steps.ndim else float(found[0])

    def _rates(self, steps: _Vector) -> _Vector:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, step)")


class _PeriodicDecay(LearningRateSchedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
    ):
        self.initial_learning_rate = real_number(initial_learning_rate, "initial_learning_rate", 0)
        self.decay_steps = positive_number(decay_steps, "decay_steps")
        self.decay_rate = real_number(decay_rate, "decay_rate", 0)
        self.staircase = bool(staircase)

    def _periods(self, steps: _Vector) -> _Vector:
        return steps // self.decay_steps if self.staircase else steps / self.decay_steps


class ExponentialDecay(_PeriodicDecay):
    """Multiplies by `decay_rate` in each `decay_steps`: smoothly, or with `staircase` at once."""

    def _rates(self, steps: _Vector) -> _Vector:
        # np.power takes shortcuts for a single exponent, so a rate would depend on its neighbours.
        return self.initial_learning_rate * np.float_power(self.decay_rate, self._periods(steps))


class InverseTimeDecay(_PeriodicDecay):
    """Divides by `1 + decay_rate * step / decay_steps`. `staircase` counts whole periods."""

    def _rates(self, steps: _Vector) -> _Vector:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(steps))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including step `boundaries[i]`, and then the last value."""

    def __init__(self, boundaries: Sequence[float], values: Sequence[float]):
        self.boundaries = [real_number(step, "each boundary", 0) for step in boundaries]
        self.values = [real_number(value, "each value", 0) for value in values]
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError(
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} values, "
                f"not {len(self.values)}"
            )
        if any(first >= second for first, second in itertools.pairwise(self.boundaries)):
            raise ValueError(f"boundaries must increase, but are {list(boundaries)}")

    def _rates(self, steps: _Vector) -> _Vector:
        return np.take(self.values, np.searchsorted(self.boundaries, steps))


class PolynomialDecay(LearningRateSchedule):
    """Falls to `end_learning_rate` in `decay_steps`, and stays there. Power 1 is a line."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 1e-4,
        power: float = 1.0,
    ):
        self.initial_learning_rate = real_number(initial_learning_rate, "initial_learning_rate", 0)
        self.decay_steps = positive_number(decay_steps, "decay_steps")
        self.end_learning_rate = real_number(end_learning_rate, "end_learning_rate", 0)
        self.power = positive_number(power, "power")

    def _rates(self, steps: _Vector) -> _Vector:
        left: _Vector = np.float_power(1 - np.minimum(steps / self.decay_steps, 1), self.power)
        return left * self.initial_learning_rate + (1 - left) * self.end_learning_rate


class CosineDecay(LearningRateSchedule):
    """Falls along half a cosine in `decay_steps`, to `alpha` times its peak, and stays there.

    With `warmup_target`, it first goes in a line from `initial_learning_rate` to that peak, in
    `warmup_steps` more steps.
    """

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        *,
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ):
        self.initial_learning_rate = real_number(initial_learning_rate, "initial_learning_rate", 0)
        self.decay_steps = positive_number(decay_steps, "decay_steps")
        self.alpha = real_number(alpha, "alpha", 0)
        self.warmup_steps = whole_number(warmup_steps, "warmup_steps", 0)
        if warmup_target is not None:
            warmup_target = real_number(warmup_target, "warmup_target", 0)
        elif warmup_steps:
            raise ValueError("warmup_steps needs warmup_target, the rate to warm up to")
        self.warmup_target = warmup_target

    def _rates(self, steps: _Vector) -> _Vector:
        start, warmup = self.initial_learning_rate, self.warmup_steps
        peak = start if self.warmup_target is None else self.warmup_target
        angle = np.pi * np.minimum((steps - warmup) / self.decay_steps, 1)
        falling = peak * (self.alpha + (1 - self.alpha) * (1 + np.cos(angle)) / 2)
        return np.where(steps < warmup, start + (peak - start) * steps / max(warmup, 1), falling)


class Warmup(LearningRateSchedule):
    """Multiplies a rate or a schedule by `(step + 1) / warmup_steps`, until that reaches 1."""

    def __init__(self, learning_rate: LearningRate, warmup_steps: int):
        self.learning_rate = checked_rate(learning_rate)
        self.warmup_steps = whole_number(warmup_steps, "warmup_steps")

    def _rates(self, steps: _Vector) -> _Vector:
        share = np.minimum((steps + 1) / self.warmup_steps, 1)
        return _rates_at(self.learning_rate, steps) * share


def checked_rate(rate: LearningRate) -> LearningRate:
    if callable(rate) and not isinstance(rate, type):
        return rate
    return real_number(rate, "learning_rate", 0)


def rates(rate: LearningRate, first: int, count: int) -> _Vector:
    """The checked learning rates of `count` steps from step `first`."""
    found = _rates_at(rate, np.arange(first, first + count, dtype=np.float64))
    valid = (found >= 0) & (found < np.inf)
    if not valid.all():
        at = int(valid.argmin())
        raise ValueError(
            f"the schedule gives {found[at]} for step {first + at}, "
            "but a learning rate must be finite and at least 0"
        )
    return found


def _rates_at(rate: LearningRate, steps: _Vector) -> _Vector:
    if not callable(rate):
        return np.full(len(steps), rate)
    if isinstance(rate, LearningRateSchedule) and _has_formula(type(rate)):
        with np.errstate(over="ignore", under="ignore"):
            return rate._rates(steps)
    return np.array([_number(rate(step), step) for step in map(int, steps.tolist())])


def _has_formula(kind: type[LearningRateSchedule]) -> bool:
    return kind.__call__ is LearningRateSchedule.__call__


def _number(rate: float, step: int) -> float:
    try:
        return float(rate)
    except (TypeError, ValueError):
        raise TypeError(f"the schedule gives {rate!r} for step {step}, not a number") from None


def is_own(rate: object) -> bool:
    """Whether `rate` is, or holds, a function of the user's."""
    return callable(rate) and (
        type(rate).__module__ != __name__ or any(map(is_own, vars(rate).values()))
    )
