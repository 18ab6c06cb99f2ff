"""What every function in `ops` does before and after its kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastnn._arrays import FLOAT32, FLOAT64, DType, is_clean, numeric, require_device, writable
from fastnn._device import CPU, Array, Device, device_of


def operands(**named: Any) -> tuple[Device, DType, list[Array]]:
    """The device, the dtype to compute in, and the values as arrays. None stays None.

    The first value sets the device. As in NumPy, a Python number adapts to the arrays.
    """
    device = CPU
    dtype: DType = FLOAT32
    arrays: list[Array] = []
    for name, value in named.items():
        if not arrays:
            device = device_of(value)
        elif value is None:
            arrays.append(None)
            continue
        elif type(value) in (int, float):
            arrays.append(device.take(np.asarray(value, FLOAT64)))
            continue
        else:
            require_device(device, value, name)
        array = numeric(device, value, name)
        if array.dtype != dtype and not np.can_cast(array.dtype, FLOAT32):
            dtype = FLOAT64
        arrays.append(array)
    return device, dtype, arrays


def produce(
    device: Device,
    shape: tuple[int, ...],
    dtype: DType,
    out: Array | None,
    inputs: Sequence[Array | None],
    kernel: Callable[[Array], None],
    *,
    in_place: bool = False,
) -> Array:
    """Has `kernel` fill a clean array that overlaps no input, and returns the result.

    With `in_place`, the kernel may also be handed one of its inputs.
    """
    if out is None:
        result = device.empty(shape, dtype)
        kernel(result)
        return result
    target = checked_out(device, out, shape, dtype)
    overlaps = any(
        array is not None
        and not (in_place and array is target)
        and device.xp.may_share_memory(array, target)
        for array in inputs
    )
    if is_clean(target, dtype) and not overlaps:
        kernel(target)
    else:
        target[...] = produce(device, shape, dtype, None, inputs, kernel)
    return out


def checked_out(device: Device, out: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    target = writable(device, out, "out")
    if target.shape != shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {shape}")
    if target.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"out has dtype {target.dtype}, but the result has dtype {dtype}")
    return target


def deliver(
    device: Device, results: Sequence[Array | None], out: Sequence[Array | None] | None
) -> tuple[Array, ...]:
    """Several results, each copied into its entry of `out` where there is one."""
    if out is None:
        return tuple(results)
    if not isinstance(out, (tuple, list)) or len(out) != len(results):
        raise TypeError(f"out must be a tuple of {len(results)} arrays")
    copies = [
        (checked_out(device, given, result.shape, result.dtype), result)
        for given, result in zip(out, results, strict=True)
        if given is not None and result is not None
    ]
    for target, result in copies:
        target[...] = result
    return tuple(r if o is None or r is None else o for o, r in zip(out, results, strict=True))


def require_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but {shape} is needed")
