"""Runs fastnn's CUDA sources on the CPU, for tests. docs/emulator.md says what it models."""

import ctypes
import functools
import importlib
import importlib.util
import sys

from emulator import build
from emulator.runtime import CudaError, call, calls, check, configured, library

__all__ = ["CudaError", "call", "calls", "check", "configured", "cupy", "install", "load"]


@functools.cache
def cupy():
    """Makes `import cupy` give the stand-in, and returns it."""
    if "cupy" in sys.modules:
        raise RuntimeError("the real CuPy has been imported already")
    sys.path.insert(0, str(build.HERE / "standin"))
    return importlib.import_module("cupy")


@functools.cache
def install():
    """Builds and returns the emulated `fastnn._cuda`, with it and the CuPy stand-in in place."""
    import fastnn

    cupy()
    spec = importlib.util.spec_from_file_location("emulator._cuda", build.make("_cuda.so"))
    library()
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules["fastnn._cuda"] = fastnn._cuda = module
    return module


def load(*sources):
    """Builds just these .cu files, whose `extern "C"` functions can then be called."""
    library()
    return ctypes.CDLL(build.library(sources))
