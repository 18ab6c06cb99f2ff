"""Launches the kernels of probes.cu."""

import ctypes
import functools
from pathlib import Path

import emulator


@functools.cache
def _library():
    return emulator.load(Path(__file__).with_name("probes.cu"))


def launch(
    name,
    data,
    number=0,
    *,
    blocks=1,
    threads=32,
    shared=1024,
    cluster=1,
    cooperative=False,
    overlap=False,
):
    """Enqueues a kernel on the current stream. `data` is a float32 array, or an address."""
    stream = emulator.cupy().cuda.get_current_stream()
    pointer = ctypes.c_void_p(data if isinstance(data, int) else data.data.ptr)
    shape = blocks, threads, shared, cluster, cooperative, overlap
    emulator.check(_library().probe(name.encode(), stream, pointer, number, *shape))
