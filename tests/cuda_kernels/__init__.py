"""Calls the matmul family and the PTX probes: emulated, or on a card with FASTNN_TEST_GPU=1.

For a card the library is built with nvcc, unless FASTNN_TEST_KERNELS names one made by `build`.
"""

import ctypes
import functools
import importlib
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
CSRC = HERE.parents[1] / "csrc"
SOURCES = [
    *sorted(HERE.glob("*.cu")),
    *sorted(CSRC.glob("cuda/matmul/*.cu")),
    CSRC / "cuda/runtime.cu",
]
ON_CARD = os.environ.get("FASTNN_TEST_GPU") == "1"


def build(folder, capability):
    target = "90a" if capability == "90" else capability
    nvcc = ["nvcc", f"-gencode=arch=compute_{target},code=sm_{target}"]

    def compile_one(source):
        output = Path(folder, f"{source.stem}.o")
        flags = ["-std=c++20", "-O3", "-Xcompiler=-fPIC", f"-I{CSRC}"]
        subprocess.run([*nvcc, *flags, "-c", source, "-o", output], check=True)
        return output

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, SOURCES))
    path = Path(folder, "kernels.so")
    subprocess.run([*nvcc, "-shared", *objects, "-o", path], check=True)
    return path


@functools.cache
def cupy():
    return importlib.import_module("cupy") if ON_CARD else _emulator().cupy()


def _emulator():
    return importlib.import_module("emulator")


@functools.cache
def library():
    if not ON_CARD:
        loaded = _emulator().load(*SOURCES)
    elif path := os.environ.get("FASTNN_TEST_KERNELS"):
        loaded = ctypes.CDLL(path)
    else:
        with tempfile.TemporaryDirectory() as folder:
            loaded = ctypes.CDLL(build(folder, cupy().cuda.Device(0).compute_capability))
    for entry in (loaded.read_card, loaded.run_matmul, loaded.run_probe):
        entry.restype = ctypes.c_char_p
    for entry in (loaded.shared_size, loaded.workspace_size, loaded.packed_size):
        entry.restype = ctypes.c_size_t
    loaded.read_tile.restype = ctypes.c_bool
    return loaded


def enqueue(entry, *arguments):
    """Calls an entry point that takes a stream first, and raises what it throws."""
    stream = ctypes.c_void_p(cupy().cuda.get_current_stream().ptr)
    if message := getattr(library(), entry)(stream, *arguments):
        raise RuntimeError(message.decode())
