"""Where arrays live and kernels run. This class is the CPU; `_gpu.Gpu` overrides it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastnn import _cpu

Array: TypeAlias = Any
"""A NumPy array, or a CuPy array."""

Place: TypeAlias = "tuple[int, int, Callable[[int], Array]] | None"

_CACHE_LINE = 64


class Device:
    """There is one instance for each device, so `is` compares them.

    `xp` functions and array operators act on the current device: use them inside `with device:`.
    """

    name = "cpu"
    native = _cpu
    xp: Any = np

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def __reduce__(self) -> tuple[Callable[[str], Device], tuple[str]]:
        return get_device, (self.name,)

    def place(self) -> Place:
        """The first argument of every native call."""
        return None

    def view(self, array: object) -> Array:
        """`array`, which is already on this device, as an `xp` array over the same memory."""
        return np.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """A zero array that is aligned for the kernels."""
        return _aligned(np.zeros, shape, dtype)

    def keep(self, array: Array) -> Array:
        """A contiguous copy of `array` on this device, aligned for the kernels."""
        array = to_host(array)
        copy = _aligned(np.empty, array.shape, array.dtype)
        copy[...] = array
        return copy

    def room_for(self, arrays: Sequence[Array]) -> Array:
        """Memory for a copy of some contiguous arrays."""
        return self.empty((sum([array.nbytes for array in arrays]),), np.uint8)

    def copy_all(self, arrays: Sequence[Array], room: Array, back: bool = False) -> None:
        """Copies `arrays` into their `room`, or back from it."""
        _cpu.copy_all(arrays, room, back)  # NumPy's own copies hand the GIL to other threads

    def largest(self, array: Array) -> Any:
        """The largest number in a vector, on the host."""
        return array[array.argmax()]  # far quicker than max() on a small batch

    def take(self, array: Array) -> Array:
        """`array` on this device, copied only if it is on another."""
        return to_host(array)

    def download(self, array: Array) -> Array:
        """`array`, which is on this device, as a NumPy array."""
        return array

    def free_bytes(self) -> float:
        """How much data from another device this one could hold."""
        return math.inf


CPU = Device()


def _aligned(make: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    memory = make(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -_cpu.address(memory) % _CACHE_LINE)


def get_device(name: str) -> Device:
    if name == "cpu":
        return CPU
    match = re.fullmatch(r"cuda(?::(\d+))?", name) if isinstance(name, str) else None
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    from fastnn._gpu import get_gpu

    return get_gpu(int(match[1]) if match[1] else None)


def device_of(array: Any) -> Device:
    """The device that holds `array`. Lists and numbers are on the CPU."""
    if type(array) is not np.ndarray and hasattr(array, "__dlpack_device__"):
        kind, ordinal = array.__dlpack_device__()
        if kind in (2, 13):  # DLPack's kDLCUDA and kDLCUDAManaged
            from fastnn._gpu import get_gpu

            return get_gpu(ordinal)
    return CPU


def to_host(array: object) -> Array:
    if type(array) is np.ndarray:
        return array
    device = device_of(array)
    return device.download(device.view(array))
