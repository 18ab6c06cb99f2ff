"""A CUDA card. CuPy owns its memory and names the stream; the kernels are in `_cuda`."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastnn._device import Array, Device, Place, device_of, to_host


class _Scope(threading.local):
    """One thread's state inside `with gpu:` blocks."""

    def __init__(self) -> None:
        self.outer_ordinals: list[int] = []
        self.uses_torch = False


class Gpu(Device):
    def __init__(self, ordinal: int, native: Any, cupy: Any) -> None:
        self.name = f"cuda:{ordinal}"
        self.native = native
        self.xp = cupy
        self._ordinal = ordinal
        self._scope = _Scope()

    def __enter__(self) -> None:
        runtime = self.xp.cuda.runtime
        outer = runtime.getDevice()
        runtime.setDevice(self._ordinal)
        self._scope.outer_ordinals.append(outer)

    def __exit__(self, *error: object) -> None:
        scope = self._scope
        outer = scope.outer_ordinals.pop()
        try:
            if scope.uses_torch and not scope.outer_ordinals:
                scope.uses_torch = False
                # PyTorch may now read or free its tensors, so its stream must wait for CuPy's.
                # Handing it any array through DLPack does that.
                sys.modules["torch"].from_dlpack(self.empty((1,), np.uint8))
        finally:
            self.xp.cuda.runtime.setDevice(outer)

    def place(self) -> Place:
        stream = self.xp.cuda.get_current_stream(self._ordinal)
        return self._ordinal, stream.ptr, lambda size: self.empty((size,), np.uint8)

    def view(self, array: object) -> Array:
        """DLPack makes CuPy's current stream wait for the current stream of the array's library."""
        if isinstance(array, self.xp.ndarray):
            return array
        if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
            self._scope.uses_torch = True
        with self._current():
            return self.xp.from_dlpack(array)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        try:
            with self._current():
                return self.xp.empty(shape, dtype)
        except self.xp.cuda.memory.OutOfMemoryError as error:
            raise MemoryError(
                f"{self.name} is out of memory. Free some, or use a smaller batch or model: {error}"
            ) from None

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        with self._current():
            array.fill(0)
        return array

    def keep(self, array: Array) -> Array:
        if device_of(array) is not self:
            return self.take(array)
        with self:
            source = self.view(array)
            copy = self.empty(source.shape, source.dtype)
            copy[...] = source
        return copy

    def copy_all(self, arrays: Sequence[Array], room: Array, back: bool = False) -> None:
        self.native.copy_all(self.place(), arrays, room, back)

    def largest(self, array: Array) -> Any:
        return array.max().item()

    def take(self, array: Array) -> Array:
        if device_of(array) is self:
            return self.view(array)
        # cupy.asarray would first copy all of the array into page-locked memory, and keep that.
        host = to_host(array)
        copy = self.empty(host.shape, host.dtype.newbyteorder("="))
        with self._current():
            copy.set(host.astype(copy.dtype, copy=False))
        return copy

    def download(self, array: Array) -> Array:
        with self._current():
            return array.get()

    def free_bytes(self) -> float:
        pool = self.xp.get_default_memory_pool()
        with self._current() as card:
            free: int = card.mem_info[0] + pool.free_bytes()
            limit: int = pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def _current(self) -> Any:
        return self.xp.cuda.Device(self._ordinal)


_gpus: dict[int, Gpu] = {}


def get_gpu(ordinal: int | None) -> Gpu:
    """The card with this number, or with None the one that is current in CuPy."""
    if ordinal is not None and ordinal in _gpus:
        return _gpus[ordinal]
    native, count = _find_cards()
    cupy = _find_cupy(native)
    if ordinal is None:
        ordinal = cupy.cuda.runtime.getDevice()
    if not 0 <= ordinal < count:
        choices = "cuda:0" if count == 1 else f"cuda:0 to cuda:{count - 1}"
        raise ValueError(f"there is no device cuda:{ordinal}: this process sees {choices}")
    return _gpus.setdefault(ordinal, Gpu(ordinal, native, cupy))


def describe() -> str:
    """One line that names the cards, or says what is missing. Never raises."""
    cards = []
    try:
        native, count = _find_cards()
        cards = [f"cuda:{n} {native.describe_card(n)}" for n in range(count)]
        cupy = _find_cupy(native)
        status = f"built with CUDA {_version(native.versions()[0])}, CuPy {cupy.__version__}"
    except Exception as error:
        status = f"unavailable: {error}"
    return " ".join("; ".join([*cards, status]).split())


def _find_cards() -> tuple[Any, int]:
    try:
        native = importlib.import_module("fastnn._cuda")
    except ModuleNotFoundError:
        raise RuntimeError(
            "fastnn was built without CUDA. Install the CUDA toolkit, put nvcc on the PATH, and "
            "install fastnn again with -C cmake.define.FASTNN_CUDA=ON"
        ) from None
    runtime, driver = native.versions()
    if driver == 0:
        raise RuntimeError(
            "no NVIDIA driver was found. Install one, or start the container with access to the GPU"
        )
    if driver // 1000 < runtime // 1000:
        raise RuntimeError(
            f"the NVIDIA driver supports CUDA {_version(driver)}, but fastnn was built with CUDA "
            f"{_version(runtime)}. Update the driver, or build with an older toolkit"
        )
    count = native.card_count()
    if count == 0:
        raise RuntimeError(
            "the NVIDIA driver found no CUDA card. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    return native, count


def _find_cupy(native: Any) -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        package = f"cupy-cuda{native.versions()[0] // 1000}x"
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if missing else f"cannot be imported ({error})"
        raise RuntimeError(
            f"CUDA needs CuPy, which {problem}. Run: pip install {package}"
        ) from error


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
