"""The emulator notices faults that are planted in a copy of a real kernel, and the sanitizers those
that leave the results right. A report ends its process, so each case runs in one of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from emulator import build

pytestmark = [
    pytest.mark.sanitize,
    pytest.mark.skipif(os.environ.get("FASTNN_TEST_GPU") == "1", reason="no emulator is in use"),
]

TESTS = Path(__file__).resolve().parent
CUDA = TESTS.parent / "csrc" / "cuda"

ENTRY = """
extern "C" void sum(float* x, int rows, int cols, float* out) {
  using namespace fastnn;
  const Context context{};
  cuda::column_sums(context, cuda::CallerStream(context),
                    cuda::contiguous(x, DType::float32, rows, cols),
                    cuda::contiguous(out, DType::float32, 1, cols));
}
"""

CHECK_SUMS = """
import ctypes, sys
import numpy as np
import emulator

cp = emulator.cupy()
host = np.arange(67 * 12, dtype="float32").reshape(67, 12)
x, out = cp.asarray(host), cp.empty(12, "float32")
library = emulator.load(*sys.argv[1:])
library.sum(ctypes.c_void_p(x.data.ptr), *x.shape, ctypes.c_void_p(out.data.ptr))
assert (out.get() == host.sum(axis=0)).all(), "wrong sums"
"""

PROBE = """
import emulator
from emulator.kernels import launch

data = emulator.cupy().zeros(32, "float32")
launch({!r}, data, {})
data.get()
"""


def run(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=TESTS, capture_output=True, text=True)


def sum_columns(name, old="", new=""):
    """Runs a copy of the kernel in which `old` has become `new`."""
    source = (CUDA / "ops" / "column_sums.cu").read_text()
    assert old in source
    source = source.replace(old, new, 1) + ENTRY
    copy = build.folder() / "copies" / f"{name}.cu"
    if not copy.exists() or copy.read_text() != source:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(source)
    return run(CHECK_SUMS, copy, CUDA / "runtime.cu")


def test_the_unchanged_kernel_passes():
    result = sum_columns("unchanged")
    assert result.returncode == 0, result.stderr


def test_a_removed_barrier_fails():
    result = sum_columns("no_barrier", "__syncthreads();")
    assert result.returncode != 0
    assert ("data race" if build.SANITIZER == "thread" else "wrong sums") in result.stderr


def test_an_index_that_is_off_by_one_fails():
    result = sum_columns("off_by_one", "row < end ?", "row <= end ?")
    assert result.returncode != 0
    assert ("AddressSanitizer" if build.SANITIZER == "address" else "wrong sums") in result.stderr


@pytest.mark.parametrize(
    ("sanitizer", "kernel", "right", "wrong", "report"),
    [
        ("thread", "swap_in_warp", 1, 0, "data race"),
        ("address", "write_shared", 255, 256, "AddressSanitizer"),
        ("address", "read_vector", 4, 2, "misaligned address"),
    ],
)
def test_a_sanitizer_reports_what_results_may_hide(sanitizer, kernel, right, wrong, report):
    if sanitizer != build.SANITIZER:
        pytest.skip(f"needs `tests/emulator/sanitize.py {sanitizer}`")
    assert run(PROBE.format(kernel, right)).returncode == 0
    assert report in run(PROBE.format(kernel, wrong)).stderr
