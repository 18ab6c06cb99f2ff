"""The emulated CUDA runtime, seen from Python: its settings and its log of calls."""

import contextlib
import ctypes
import functools
import os
from typing import NamedTuple

from emulator import build

SEED = int(os.environ.get("FASTNN_EMULATOR_SEED", "0"))


class CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(library().cudaGetErrorString(status).decode())
        self.status = status


class Settings(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("devices", "multiprocessors", "capability", "memory", "driver")
    ]


class Call(NamedTuple):
    name: str
    details: dict[str, str]


@functools.cache
def library():
    loaded = ctypes.CDLL(build.make("libemulator.so"))
    loaded.cudaGetErrorString.restype = loaded.emulator_take_calls.restype = ctypes.c_char_p
    loaded.emulator_seed(ctypes.c_uint64(SEED))
    return loaded


def check(status):
    if status:
        library().cudaGetLastError()
        raise CudaError(status)


def call(name, *arguments):
    """Calls an entry point of the runtime, and raises CudaError if it fails."""
    check(getattr(library(), name)(*arguments))


def calls():
    """The runtime calls since the last look, such as Call("cudaGraphLaunch", {"stream": "0"})."""
    lines = map(str.split, library().emulator_take_calls().decode().splitlines())
    return [Call(name, dict(detail.split("=") for detail in details)) for name, *details in lines]


@contextlib.contextmanager
def configured(*, seed=SEED, **changes):
    """Reseeds the order of threads and blocks, and changes these settings for a while:

    devices (2), multiprocessors (4), capability (90), memory (2**30 bytes on each device), and
    driver (its version; 0 for none).
    """
    settings = Settings.in_dll(library(), "emulator_settings")
    before = {name: getattr(settings, name) for name in changes}
    library().emulator_seed(ctypes.c_uint64(seed))
    try:
        for name, value in changes.items():
            setattr(settings, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(settings, name, value)
