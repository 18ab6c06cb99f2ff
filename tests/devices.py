"""The devices that the shared tests run on."""

import contextlib
import functools
import os
from unittest import mock

import numpy as np

import fastnn as nn
from fastnn import _cpu

REAL_GPU = os.environ.get("FASTNN_TEST_GPU") == "1"
THREAD_COUNTS = (1, 2, 3)


@contextlib.contextmanager
def cpu_setting(isa=None, threads=None):
    before = _cpu.get_isa(), nn.get_num_threads()
    try:
        _cpu.set_isa(isa or before[0])
        nn.set_num_threads(threads or before[1])
        yield
    finally:
        _cpu.set_isa(before[0])
        nn.set_num_threads(before[1])


class Device(str):
    """The name "cpu" or "cuda", with the means to put arrays there."""

    @property
    def emulated(self):
        return self == "cuda" and not REAL_GPU

    @property
    def xp(self):
        return np if self == "cpu" else _cupy()

    def size(self, usual, emulated):
        """One of two sizes, since the emulator is slow."""
        return emulated if self.emulated else usual

    def put(self, array):
        """A copy of a NumPy array on this device. None and Python numbers stay as they are."""
        return self.xp.array(array) if isinstance(array, np.ndarray) else array

    def get(self, result):
        """A NumPy copy of an array, or of each of several, that must be on this device."""
        if isinstance(result, tuple | list):
            return [None if item is None else self.get(item) for item in result]
        if self == "cpu":
            assert isinstance(result, np.ndarray | np.generic), type(result)
            return np.array(result)
        assert isinstance(result, self.xp.ndarray), type(result)
        return result.get()

    def each_way(self, compute):
        """Yields what `compute()` returns on each instruction set, or once on a GPU.

        That is a NumPy array or a list of them, and its bits must not depend on the thread count.
        """
        if self == "cuda":
            yield compute()
            return
        for isa in _cpu.supported_isas():
            results = []
            for threads in THREAD_COUNTS:
                with cpu_setting(isa, threads):
                    results.append(compute())
                assert _bits(results[-1]) == _bits(results[0]), (
                    f"on {isa}, {threads} threads give another result than one thread"
                )
            print("instruction set:", isa)  # shown with a failure
            yield results[0]

    def each_schedule(self, compute, dtype="float32"):
        """Like `each_way`, for training: in float32 a GPU has two schedules."""
        if self == "cpu" or dtype != "float32":
            yield from self.each_way(compute)
            return
        for schedule in "graph", "persistent":
            print("schedule:", schedule)
            with mock.patch.dict(os.environ, FASTNN_CUDA_SCHEDULE=schedule):
                result = compute()
            yield result

    def call(self, function, *arguments, **options):
        """Yields, in each way, a function's NumPy results for NumPy arguments."""
        placed = [self.put(argument) for argument in arguments]
        return self.each_way(lambda: self.get(function(*placed, **options)))


def _bits(result):
    if isinstance(result, tuple | list):
        return [_bits(item) for item in result]
    return None if result is None else np.asarray(result).tobytes()


@functools.cache
def _cupy():
    if not REAL_GPU:
        import emulator

        emulator.install()
    import cupy

    return cupy


CPU, CUDA = Device("cpu"), Device("cuda")
