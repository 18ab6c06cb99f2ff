"""Offsets past 32 bits. The tests that touch that many elements need FASTNN_TEST_LARGE=1."""

import math
import mmap
import os

import numpy as np
import pytest

import fastnn as nn
from devices import CPU
from fastnn import ops
from networks import assert_same_state, classifier, table
from processes import linux_only
from reference import assert_close, product_bound, wide

ROWS, COLUMNS = 2**21 + 1, 1024
large = pytest.mark.skipif(
    os.environ.get("FASTNN_TEST_LARGE") != "1", reason="set FASTNN_TEST_LARGE=1"
)


@pytest.fixture
def zeros(device):
    """On the CPU, pages that are only read take no memory."""
    if device.emulated:
        pytest.skip("too large for the emulator")
    return device.xp.zeros((ROWS, COLUMNS), np.float32)


@large
def test_cross_entropy(device, zeros):
    labels = device.xp.zeros(ROWS, np.int64)
    assert_close(device.get(ops.softmax_cross_entropy(zeros, labels)), math.log(1024), 2e-6)
    zeros[-1, 0] = -float(ROWS)
    assert_close(device.get(ops.softmax_cross_entropy(zeros, labels)), math.log(1024) + 1, 4e-6)


@large
def test_products_and_sums_reach_the_last_row(device, zeros):
    zeros[-1] = 2
    sums = device.get(ops.matmul(zeros, device.xp.ones(COLUMNS, np.float32)))
    assert (sums[-1], np.count_nonzero(sums)) == (2 * COLUMNS, 1)
    ones = device.xp.ones(ROWS, np.float32)
    for result in ops.matmul(zeros.T, ones), ops.bias_add_backward(zeros):
        assert_close(device.get(result), np.full(COLUMNS, 2))


@large
def test_a_model_reaches_the_last_row(device, zeros):
    model = nn.Sequential([nn.Dense(1, kernel_initializer="zeros", use_bias=False)], device=device)
    model.compile(nn.SGD(0.5), "mse")
    zeros[-1, -1] = 1
    model.fit(zeros, device.xp.ones(ROWS, np.float32), 4096, verbose=0, shuffle=False)
    outputs = device.get(model.predict(zeros))
    assert (outputs[-1, 0], np.count_nonzero(outputs)) == (1, 1)


def far_apart(values, tmp_path):
    """A copy whose last rows lie over 2**32 elements in, in a file that is nearly all holes."""
    stride = (2**32 // (len(values) - 3) + 1) * values.itemsize
    with open(tmp_path / "holes", "w+b") as file:
        file.truncate(stride * len(values))
        memory = mmap.mmap(file.fileno(), 0)
    memory.madvise(mmap.MADV_RANDOM)
    array = np.ndarray(values.shape, values.dtype, memory, 0, (stride, values.itemsize))
    array[...] = values
    (tmp_path / "holes").unlink()
    return array


@linux_only
def test_rows_that_lie_far_apart(tmp_path):
    x, y = table(40, 67)
    spread = far_apart(x, tmp_path)
    for a, b in (spread, spread.T), (spread.T, spread), (spread[:1], spread.T), (spread, x[0]):
        for result in CPU.each_way(lambda a=a, b=b: ops.matmul(a, b)):
            assert_close(result, wide(a) @ wide(b), product_bound(a, b, np.float32))
    model, expected = classifier(inputs=67), classifier(inputs=67)
    model.fit(spread, y, verbose=0)
    expected.fit(x, y, verbose=0)
    assert_same_state(model, expected)
