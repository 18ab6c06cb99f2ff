"""The module that nvcc built, which the emulator replaces in all other tests."""

import ctypes.util

import pytest

from processes import attempt, run


def test_it_imports_and_the_cpu_trains():
    code = """
        from fastnn import _cuda
        x = np.random.default_rng(0).normal(size=(256, 3))
        model = nn.Sequential([nn.Dense(1)], seed=0)
        model.compile(nn.SGD(0.1), "mse")
        print(model.fit(x, x @ [[1], [2], [3]], epochs=10, verbose=0).history["loss"][-1])
    """
    assert float(run(code)) < 1e-6


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
def test_asking_for_a_gpu_names_the_missing_driver():
    result = attempt('nn.Sequential([nn.Dense(1)], device="cuda")')
    assert result.returncode == 1
    assert "RuntimeError: no NVIDIA driver" in result.stderr
