"""The types of csrc/cuda/matmul for ctypes, and device memory that shows stray writes."""

import itertools
from ctypes import POINTER, Structure, byref, c_bool, c_int, c_int64, c_size_t, c_void_p

import numpy as np

from cuda_kernels import cupy, enqueue, library

# Each in the order of its C++ enumeration.
DTYPES = ["float32", "float64"]
PRECISIONS = ["full", "tf32", "bf16"]
FINISHES = ["activate", "slope", "gradient", "update"]
ACTIVATIONS = ["linear", "relu", "leaky_relu", "sigmoid", "tanh", "exponential", "step"]
RULES = ["sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw"]
CORES = ["float32", "float64", "tf32", "bf16"]


def _fields(kind, names):
    return [(name, kind) for name in names.split()]


class Card(Structure):
    _fields_ = (
        *_fields(c_int, "capability compiled_for multiprocessors"),
        ("shared_bytes", c_size_t),
    )


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int),
        *_fields(c_int64, "rows cols row_stride col_stride"),
    )

    def transposed(self):
        return Tensor(self.data, self.dtype, self.cols, self.rows, self.col_stride, self.row_stride)


class Packed(Structure):
    _fields_ = (("data", c_void_p), ("fresh", c_bool))


class Matmul(Structure):
    _fields_ = (
        *_fields(Tensor, "a b out"),
        *_fields(c_int, "precision finish"),
        ("bias", c_void_p),
        ("activation", c_int),
        ("activated", c_void_p),
        ("rule", c_int),
        ("step", c_void_p),
        *_fields(c_void_p * 2, "slots bias_slots"),
        *_fields(POINTER(Packed), "a_packed b_packed out_packed"),
        ("operands_ready", c_bool),
    )


class Tile(Structure):
    _fields_ = _fields(
        c_int, "core rows cols depth warp_rows warp_cols slices resident stage block"
    )


class Method(Structure):
    _fields_ = (
        ("warpgroups", c_bool),
        *_fields(c_int, "tile stages parts"),
        *_fields(c_bool, "cluster crosses"),
    )


def step_state(coefficients, skip, dtype):
    """The bytes of a StepState, as an array of `dtype`."""
    fields = [("coefficients", dtype, len(coefficients)), ("penalty", "f8"), ("skip", "i4")]
    state = np.zeros(1, np.dtype(fields, align=True))
    state[0] = coefficients, 1, skip
    return state.view(dtype)


def card():
    enqueue("read_card", byref(found := Card()))
    return found


def tiles():
    found = []
    for index in itertools.count():
        if not library().read_tile(index, byref(tile := Tile())):
            return found
        found.append(tile)


def choose(card, matmul):
    library().choose(byref(card), byref(matmul), byref(method := Method()))
    return method


def workspace_bytes(card, matmul, method):
    return library().workspace_size(byref(card), byref(matmul), byref(method))


def scratch(size):
    """Device memory that reads as NaN."""
    return cupy().asarray(np.full(max(size, 1), 0xFF, np.uint8))


def multiply(matmul, method=None):
    method = method or choose(card(), matmul)
    workspace = scratch(workspace_bytes(card(), matmul, method))
    enqueue("run_matmul", byref(matmul), byref(method), c_void_p(workspace.data.ptr))
    cupy().cuda.get_current_stream().synchronize()


class Matrix:
    """A copy on the device, surrounded by NaN.

    "rows" and "cols" are contiguous that way round, "shifted" is contiguous but misaligned,
    "padded" has aligned rows whatever their length, and "scattered" has strides -2 * cols and 2.
    """

    MARGIN = 64

    def __init__(self, values, layout="rows"):
        values = np.atleast_2d(values)
        rows, cols = values.shape
        padded = -(-cols // 4) * 4
        start, *strides = {
            "rows": (0, cols, 1),
            "cols": (0, 1, rows),
            "shifted": (1, cols, 1),
            "padded": (0, padded, 1),
            "scattered": (2 * cols * rows, -2 * cols, 2),
        }[layout]
        start += self.MARGIN
        self._places = start + np.arange(rows)[:, None] * strides[0] + np.arange(cols) * strides[1]
        host = np.full(self._places.max(initial=0) + 2 * self.MARGIN, np.nan, values.dtype)
        host[self._places] = values
        self._memory = cupy().asarray(host)
        self.data = self._memory.data.ptr + start * host.itemsize
        self.tensor = Tensor(self.data, DTYPES.index(values.dtype.name), rows, cols, *strides)

    def get(self):
        host = self._memory.get()
        values = host[self._places]
        host[self._places] = np.nan
        assert np.isnan(host).all(), "something was written outside the matrix"
        return values
