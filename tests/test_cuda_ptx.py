"""Holds the emulator's twin of ptx.cuh to the bits that a real card returned.

To record again, on a card of compute capability 9.0:

    FASTNN_TEST_GPU=1 python tests/test_cuda_ptx.py
"""

import hashlib
import json
from ctypes import c_void_p

import numpy as np
import pytest

import cuda_kernels
from cuda_kernels import matmul

RECORD = cuda_kernels.HERE / "ptx_record.json"
RECORDED = json.loads(RECORD.read_text())["cases"]
PROBES = [
    *("cvt", "cp.async", "mma.tf32", "mma.bf16"),
    *("wgmma.tf32", "wgmma.tf32.registers", "wgmma.bf16.n256", "wgmma.bf16.n128"),
]
# The ranges of biased exponents: ordinary numbers; products that underflow; products that overflow;
# and everything, with zeros, subnormals, infinities and NaNs.
EXPONENTS = {"ordinary": (120, 132), "tiny": (48, 64), "huge": (184, 192), "any": (0, 256)}
CASES = [f"{probe} {kind}" for probe in PROBES for kind in EXPONENTS]


def inputs(case):
    """Words whose halves are both bf16 numbers of the case's kind. A few are ties, a few zero."""
    words = np.frombuffer(hashlib.shake_128(case.encode()).digest(2**17), "<u2")
    bits, choice = words.reshape(2, -1)
    low, high = EXPONENTS[case.split()[1]]
    halves = bits & 0x807F | (low + choice % (high - low)) << 7
    halves[choice > 63000] = 0
    words = halves.astype("<u2").view("<u4")
    words[::11] = words[::11] & 0xFFFFE000 | 0x1000
    words[::13] = words[::13] & 0xFFFF0000 | 0x8000
    return words


def outputs(case):
    cupy = cuda_kernels.cupy()
    given, returned = cupy.asarray(inputs(case)), cupy.asarray(np.zeros(2**16, np.uint32))
    pointers = c_void_p(given.data.ptr), c_void_p(returned.data.ptr)
    cuda_kernels.enqueue("run_probe", case.split()[0].encode(), *pointers)
    return returned.get()


def summary(words):
    """The digest checks every bit, and the last few words show what kind of difference there is."""
    last = " ".join(f"{word:08x}" for word in np.trim_zeros(words, "b")[-6:])
    return f"{last} sha256:{hashlib.sha256(words.tobytes()).hexdigest()[:32]}"


@pytest.mark.parametrize("case", RECORDED)
def test_wrappers_return_the_recorded_bits(case):
    if matmul.card().compiled_for != 90:
        pytest.skip("the record is of compute capability 9.0")
    assert summary(outputs(case)) == RECORDED[case]


@pytest.mark.parametrize("kind", EXPONENTS)
def test_quick_arithmetic_is_within_two_units(kind):
    """The twin rounds these correctly, and a card need not, so they have no record."""
    given = inputs(f"quick {kind}").view(np.float32)
    with np.errstate(all="ignore"):
        exact = np.stack([given[::2] / given[1::2], np.sqrt(given[::2])], axis=1).ravel()
    actual = outputs(f"quick {kind}")[: exact.size].view(np.float32)
    assert np.array_equal(np.isnan(actual), np.isnan(exact))
    units = actual.view(np.int32).astype(np.int64) - exact.view(np.int32)
    assert np.abs(units[~np.isnan(exact)]).max() <= 2


if __name__ == "__main__":
    name = cuda_kernels.cupy().cuda.runtime.getDeviceProperties(0)["name"].decode()
    cases = {case: summary(outputs(case)) for case in CASES}
    RECORD.write_text(json.dumps({"card": name, "cases": cases}, indent=1) + "\n")
