"""Finding a GPU, and what is said when something is missing."""

import ctypes
import re
import sys

import numpy as np
import pytest

import fastnn as nn
import processes
from fastnn import _gpu


@pytest.fixture
def unknown(cuda, monkeypatch):
    """No card has been asked for yet."""
    monkeypatch.setattr(_gpu, "_gpus", {})


@pytest.fixture
def emulator(cuda):
    if not cuda.emulated:
        pytest.skip("needs the emulator")
    import emulator

    return emulator


def assert_refused(pattern):
    for name in ("cuda", "cuda:0"):
        with pytest.raises(RuntimeError, match=pattern):
            nn.Sequential([nn.Dense(2)], device=name)
    assert re.search(f"unavailable: .*{pattern}", _gpu.describe())
    assert nn.Sequential([nn.Dense(2)]).predict(np.ones((1, 3))).shape == (1, 2)


def test_no_cuda_build(unknown, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastnn._cuda", None)
    assert_refused("built without CUDA.*nvcc.*FASTNN_CUDA=ON")


def test_no_cupy(unknown, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_refused(r"CuPy, which is not installed.*pip install cupy-cuda\d\dx")
    assert _gpu.describe().startswith("cuda:0 ")


def test_broken_cupy(unknown, monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libnvrtc.so: no such file')")
    monkeypatch.delitem(sys.modules, "cupy")
    monkeypatch.syspath_prepend(tmp_path)
    assert_refused("CuPy, which cannot be imported.*libnvrtc")


@pytest.mark.parametrize(
    ("setting", "pattern"),
    [
        ({"driver": 0}, "no NVIDIA driver.*Install"),
        ({"driver": 11080}, r"supports CUDA 11\.8.*Update the driver"),
        ({"devices": 0}, "no CUDA card.*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_no_driver_or_card(unknown, emulator, setting, pattern):
    with emulator.configured(**setting):
        assert_refused(pattern)
    assert nn.Sequential([], device="cuda").device == "cuda:0"


def test_bad_ordinal(cuda):
    count = cuda.xp.cuda.runtime.getDeviceCount()
    with pytest.raises(ValueError, match=f"no device cuda:{count}: this process sees cuda:0"):
        nn.Sequential([], device=f"cuda:{count}")


def test_describe_names_the_card_in_one_line(cuda):
    assert re.fullmatch(
        r"cuda:0 .+, compute capability \d+\.\d, \d+ GiB; .*built with CUDA \d+\.\d, CuPy \S+",
        _gpu.describe(),
    )


def test_out_of_memory(cuda):
    column = cuda.put(np.ones((1 << 20, 1), np.float32))
    with pytest.raises(MemoryError, match=r"cuda:0 is out of memory.*smaller batch"):
        nn.ops.matmul(column, column.T)
    assert cuda.get(nn.ops.relu(column[:2])).tolist() == [[1], [1]]


def test_out_of_memory_inside_fit_changes_nothing(cuda):
    rows = 1 << 21
    layers = [nn.Input((1,)), nn.Dense(1 << 17), nn.Dense(1)]
    model = nn.Sequential(layers, seed=0, device=cuda)
    model.compile("sgd", "mse")
    before = model.get_weights()
    x = np.ones((rows, 1), np.float32)
    with pytest.raises(MemoryError, match="cuda:0 is out of memory"):
        model.fit(x, x, batch_size=rows, verbose=0)
    assert all(map(np.array_equal, model.get_weights(), before))
    assert np.isfinite(model.train_on_batch(x[:1], x[:1]))


def test_work_runs_on_the_arrays_card(emulator, cuda):
    cupy = cuda.xp
    with cupy.cuda.Device(1):
        x = cuda.put(np.array([[-1.0, 2.0]]))
        model = nn.Sequential([nn.Activation("relu")], device="cuda")
    assert model.device == "cuda:1"
    for result in (nn.ops.relu(x), model.predict(x)):
        assert result.device.id == 1
        assert result.get().tolist() == [[0, 2]]
    assert cupy.cuda.runtime.getDevice() == 0
    with pytest.raises(ValueError, match=r"cuda:0.*cuda:1"):
        nn.ops.relu_backward(x, cuda.put(np.ones((1, 2))))


def test_import_makes_no_cuda_call(emulator):
    assert processes.run("import emulator; emulator.install(); print(emulator.calls())") == "[]"


def test_a_failed_launch_is_reported(emulator, cuda):
    x = cuda.put(np.ones(4))
    _, _, allocate = _gpu.get_gpu(0).place()
    stream = ctypes.c_void_p()
    emulator.call("cudaStreamCreateWithFlags", ctypes.byref(stream), 0)
    emulator.call("cudaStreamDestroy", stream)
    with pytest.raises(RuntimeError, match="CUDA failed while launching a kernel"):
        _gpu.get_gpu(0).native.activate((0, stream.value, allocate), "relu", x, None, x)
    assert cuda.get(nn.ops.relu(x)).tolist() == [1] * 4
