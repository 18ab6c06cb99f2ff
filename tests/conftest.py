"""Fixtures that all tests share.

A test that takes `device` runs on "cpu" and on "cuda", which is the emulator unless a real GPU is
demanded. Select with `-m cuda` or `-m "not cuda"`, and add `and sanitize` for a compact selection.

FASTNN_TEST_GPU=1       use the real GPU, and fail without one
FASTNN_TEST_LARGE=1     also run the tests that pass 2**31 elements
FASTNN_TEST_SEED=N      draw other examples in the property tests
FASTNN_TEST_EXAMPLES=N  draw N times as many
"""

import gc
import os
import threading

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would otherwise report to its makers

pytest.register_assert_rewrite("devices", "networks", "processes", "strategies")

_CUDA_FILES = ("test_cuda", "test_emulator", "test_gpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs CUDA code, on the emulator or on a GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.fixturenames or item.path.name.startswith(_CUDA_FILES):
            item.add_marker("cuda")


@pytest.fixture(scope="session")
def cuda():
    """The device "cuda", ready for use. `cuda.xp` is CuPy or its stand-in."""
    from devices import CUDA

    CUDA.put(np.zeros(1))
    return CUDA


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    from devices import CPU

    return CPU if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def no_new_threads():
    before = set(threading.enumerate())
    gc.disable()  # a thread must not wait for a collection
    yield
    gc.enable()
    assert set(threading.enumerate()) <= before
