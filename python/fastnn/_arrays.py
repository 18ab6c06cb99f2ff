"""Turns whatever the user passes into arrays that the kernels can read, or says why not."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any

import numpy as np

from fastnn._device import CPU, Array, Device, device_of

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
_UINT8 = np.dtype(np.uint8)
_ENCODE = "Number any text first, as np.unique(values, return_inverse=True) does"
DType = np.dtype[Any]


@functools.cache
def dtype_name(dtype: DType) -> str:
    return dtype.name  # which NumPy works out anew each time, in Python


def numeric(device: Device, value: object, name: str) -> Array:
    """`value`, which is on `device`, as an array of real numbers."""
    array: Array = value
    if type(value) is not np.ndarray:
        if value is None:
            raise TypeError(f"{name} must be an array, not None")
        if hasattr(value, "toarray"):
            raise TypeError(f"{name} cannot be sparse: pass {name}.toarray()")
        if hasattr(value, "filled") and np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries: fill them, or leave their rows out")
        array = device.view(value)
    if array.dtype.kind in "fiub":
        return array
    if array.dtype.kind == "O":  # such as a table that mixes booleans and floats
        try:
            return array.astype(FLOAT64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}. {_ENCODE}") from None
    advice = f". {_ENCODE}" if array.dtype.kind in "SUT" else ""
    raise TypeError(f"{name} must hold real numbers, not {array.dtype}{advice}")


def is_clean(array: Array, dtype: DType, *, strided: bool = False) -> bool:
    """Whether the kernels can use `array` as it is."""
    flags = array.flags
    return bool(
        array.dtype == dtype
        and (strided or flags.c_contiguous)
        and getattr(flags, "aligned", True)  # CuPy has no such flag
    )


def clean(array: Array, dtype: DType, *, strided: bool = False) -> Array:
    """`array` itself where the kernels can use it, else a copy that they can."""
    if is_clean(array, dtype, strided=strided):
        return array
    with np.errstate(over="ignore"):  # what overflows is inf, which the caller handles
        return array.astype(dtype, order="K" if strided else "C")


def feature_dtype(given: DType, model: DType) -> DType:
    """The dtype in which the kernels gather features that come as `given`."""
    if given in (FLOAT32, FLOAT64, _UINT8):
        return given
    return _UINT8 if given.kind == "b" else model


def writable(device: Device, value: object, name: str) -> Array:
    """`value` as an array through which a write reaches the caller."""
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} is written in place, so it must be an array, not {type(value)}")
    require_device(device, value, name)
    array = device.view(value)
    if not getattr(array.flags, "writeable", True):
        raise ValueError(f"{name} is read-only")
    return array


def owned(arrays: list[Array]) -> list[Array]:
    """Unpickled arrays, made safe to update: joblib hands out read-only memory maps."""
    return [a if getattr(a.flags, "writeable", True) else CPU.keep(a) for a in arrays]


def require_device(device: Device, value: object, name: str) -> None:
    found = device_of(value)
    if found is not device:
        raise ValueError(f"{name} is on {found.name}, but the work is on {device.name}")


def first_where(device: Device, condition: Array) -> tuple[int, ...]:
    """The index of the first true entry of `condition`."""
    flat = int(device.xp.argmax(condition))
    return tuple(int(i) for i in np.unravel_index(flat, condition.shape))


def whole_number(value: object, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def batch_size_or(value: int | None, name: str = "batch_size", default: int = 32) -> int:
    return default if value is None else whole_number(value, name)


def real_number(value: object, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float, from `low` up to but not including `high`."""
    if not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (low <= float(value) < high and math.isfinite(value)):
        raise ValueError(f"{name} must be finite and in [{low:g}, {high:g}), not {value}")
    return float(value)


def native_precision(precision: str | None, dtype: DType) -> str:
    """The kernels' name for a user's `precision` argument."""
    if precision is None or precision == dtype.name:
        return "full"
    if precision not in ("tf32", "bf16"):
        raise ValueError(f"precision must be None, 'tf32' or 'bf16', not {precision!r}")
    if dtype != FLOAT32:
        raise ValueError(f"precision={precision!r} needs float32, not {dtype}")
    return precision
