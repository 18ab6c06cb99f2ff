"""Stands in for CuPy over the emulator.

NumPy does the arithmetic, once the current stream has caught up. As with CuPy, arrays never turn
into NumPy's unasked, and the two kinds do not mix.
"""

from types import SimpleNamespace

import numpy as np

from cupy import cuda
from cupy._array import allocate, catch_up, memory_of, ndarray, on_device, upload

__all__ = ["cuda", "ndarray"]
__version__ = "14.0.0+emulated"


def empty(shape, dtype=float, order="C"):
    return allocate(shape, dtype, order)


def empty_like(array, dtype=None):
    return empty(array.shape, dtype or array.dtype, "F" if np.isfortran(array._host) else "C")


def array(source, dtype=None, copy=True, order="K"):
    """Copies from the host, or from another device, to the current one."""
    if isinstance(source, ndarray):
        host = np.asarray(source._host, dtype, order=order or "K")
        if not copy and memory_of(host) and source.device == cuda.Device():
            return source
        catch_up()
        source = source._host
    elif isinstance(source, list | tuple) and source and isinstance(source[0], ndarray):
        source = [part.get() for part in source]
    with np.errstate(all="ignore"):
        return upload(np.array(source, dtype, order=order or "K"))


def asarray(source, dtype=None, order=None):
    return array(source, dtype, False, order)


def asnumpy(source, stream=None, order="C"):
    return source.get(stream, order) if isinstance(source, ndarray) else np.asarray(source)


def from_dlpack(source):
    device = source.__dlpack_device__()[1]
    if device != cuda.Device().id:
        raise RuntimeError(f"The input array is on device {device}, which is not the current one")
    exported = source.__dlpack__(stream=cuda.get_current_stream().ptr or 1).array
    return ndarray(exported._host, exported._memory)


def get_default_memory_pool():
    """Nothing is cached, so the pool never holds free memory. It has no limit."""
    return SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0, free_all_blocks=lambda: None)


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    value = getattr(np, name)
    return on_device(value) if callable(value) and not isinstance(value, type) else value
