"""Work is ordered on the caller's stream, with no synchronisation by hand.

Each test fills its input behind a slow kernel, so that work on any other stream reads it too early.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fastnn as nn
from devices import REAL_GPU

real_gpu = pytest.mark.skipif(not REAL_GPU, reason="needs a real GPU")
SLOW = 100_000_000  # clock cycles
SHAPE = (64, 8)


def doubling_model():
    model = nn.Sequential([nn.Input(SHAPE[1:]), nn.Dense(8, use_bias=False)], device="cuda")
    model.set_weights([2 * np.eye(8)])
    model.compile(nn.SGD(0), "mse")
    return model


# What is done with an array of threes, and the first number of the result.
USES = {
    "op": (lambda model, x: nn.ops.bias_add(x, 1.0), 4),
    "strided op": (lambda model, x: nn.ops.relu(x.T), 3),
    "product": (lambda model, x: nn.ops.matmul(x, x.T), 72),
    "predict": (lambda model, x: model.predict(x), 6),
    "fit": (lambda model, x: model.fit(x, x, verbose=0).history["loss"][0], 9),
}


def first_number(result):
    return result if isinstance(result, float) else result.get().flat[0]


@real_gpu
@pytest.mark.parametrize("use", USES)
def test_cupy_stream(cuda, use):
    cupy, (function, expected), model = cuda.xp, USES[use], doubling_model()
    source = 'extern "C" __global__ void spin() { auto t = clock64(); while (clock64() - t < %d); }'
    spin = cupy.RawKernel(source % SLOW, "spin")
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(2):  # the first time, compiling and allocating hide a wrong order
            x = cupy.zeros(SHAPE, np.float32)
            spin((1,), (1,), ())
            x.fill(3)
            assert first_number(function(model, x)) == expected


@pytest.fixture
def torch(cuda):
    return pytest.importorskip("torch")


@real_gpu
@pytest.mark.parametrize("use", USES)
def test_torch_side_stream(torch, use):
    (function, expected), model = USES[use], doubling_model()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            x = torch.zeros(SHAPE, device="cuda")
            torch.cuda._sleep(SLOW)
            x.fill_(3)
            assert first_number(function(model, x)) == expected


@real_gpu
@pytest.mark.parametrize("write", ["out", "step", "result", "freed input"])
def test_torch_waits_for_fastnn(torch, write):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            x, out = torch.full(SHAPE, 3.0, device="cuda"), torch.zeros(SHAPE, device="cuda")
            with torch.cuda.stream(torch.cuda.default_stream()):  # where CuPy works
                torch.cuda._sleep(SLOW)
            if write == "out":
                assert nn.ops.relu(x, out=out) is out
            elif write == "step":
                nn.SGD(1).step([out], [-x])
            else:
                result = nn.ops.relu(x)
                if write == "freed input":
                    del x
                    torch.full(SHAPE, -1.0, device="cuda")  # takes over its memory
                out = torch.from_dlpack(result)
            assert (out + 1).min().item() == 4


class Foreign:
    """An array of a library that works on a stream of its own, and speaks only DLPack."""

    def __init__(self, array, stream):
        self.array, self.stream = array, stream

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        with self.stream:
            return self.array.__dlpack__(**options)


def test_both_ways_through_dlpack(cuda, monkeypatch):
    """The emulator runs a stream's work only when something waits for it, so it needs no delay."""
    cupy = cuda.xp
    side = cupy.cuda.Stream(non_blocking=True)

    def from_dlpack(array):
        array.__dlpack__(stream=side.ptr)

    library = SimpleNamespace(Tensor=Foreign, from_dlpack=from_dlpack)
    monkeypatch.setitem(sys.modules, "torch", library)
    with side:
        out = cuda.put(np.zeros(SHAPE))
        x = nn.ops.bias_add(cuda.put(np.zeros(SHAPE)), 3.0)
    nn.ops.bias_add(Foreign(x, side), 1.0, out=Foreign(out, side))
    with side:
        assert (out.get() == 4).all()
