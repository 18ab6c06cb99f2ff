"""Every CUDA matmul kernel, forced by name, against float64 NumPy."""

import itertools
from ctypes import byref, pointer

import numpy as np
import pytest

import cuda_kernels
from cuda_kernels import matmul as mm
from cuda_kernels.matmul import Matmul, Matrix, Method, Packed
from reference import activate, activate_backward, assert_close

WARPGROUPS = [f"warpgroups-{precision}" for precision in mm.PRECISIONS] + ["crossed-tf32"]
TILES = [
    *("float32-128x128", "float32-64x64", "float32-32x32", "float32-32x16"),
    *("float64-64x64", "float64-32x16"),
    *("tf32-128x128", "tf32-64x64", "tf32-64x32", "bf16-128x128", "bf16-64x64", "bf16-64x32"),
]
# The epilogue is the same code in all, so these stand for the rest where only it differs.
FAMILIES = ["float32-32x16", "float64-64x64", "tf32-64x64", "warpgroups-bf16"]


def tile_names():
    return [f"{mm.CORES[tile.core]}-{tile.rows}x{tile.cols}" for tile in mm.tiles()]


def round_to(x, precision):
    """To nearest even."""
    bits = {"tf32": 11, "bf16": 8}.get(precision)
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(fraction * 2**bits), exponent - bits) if bits else x.astype(np.float64)


class Kernel:
    """One of TILES or WARPGROUPS."""

    def __init__(self, name, parts=1, cluster=False, stages=2):
        first, second = name.split("-")
        card = mm.card()
        self.dtype = np.dtype(first if first == "float64" else "float32")
        self.precision = next((p for p in (first, second) if p in mm.PRECISIONS), "full")
        if name in WARPGROUPS:
            self.method = Method(warpgroups=True, crosses=first == "crossed")
            runs = card.compiled_for == 90
        else:
            self.method = Method(False, tile_names().index(name), stages, parts, cluster)
            needed = 90 if cluster else 75 if self.precision == "full" else 80
            size = cuda_kernels.library().shared_size(byref(self.method))
            runs = card.compiled_for >= needed and size <= card.shared_bytes
        if not runs:
            pytest.skip("this card cannot run the kernel")
        self._random = np.random.default_rng(0)

    def normal(self, *shape):
        """None lies half way between two tf32 numbers, where kernels round differently."""
        x = self._random.standard_normal(shape).astype(self.dtype)
        x.view(f"u{x.itemsize}")[...] |= 1
        return x

    def run(self, a, b, out, finish="activate", **fields):
        precision, finish = mm.PRECISIONS.index(self.precision), mm.FINISHES.index(finish)
        mm.multiply(Matmul(a, b, out, precision, finish, **fields), self.method)

    def product(self, a, b, layouts=("rows", "rows", "rows"), **fields):
        out = np.full((len(a), b.shape[1]), np.nan, self.dtype)
        matrices = [Matrix(x, layout) for x, layout in zip((a, b, out), layouts, strict=True)]
        self.run(*(matrix.tensor for matrix in matrices), **fields)
        return matrices[2].get()

    def reference(self, a, b):
        """The product of the operands as the kernel rounds them, and each sum's tolerance."""
        a, b = round_to(a, self.precision), round_to(b, self.precision)
        return a @ b, self.slack(np.abs(a) @ np.abs(b))

    def slack(self, magnitude):
        return 8 * np.finfo(self.dtype).eps * magnitude


def test_every_tile_is_tested():
    assert tile_names() == TILES


@pytest.mark.parametrize("layouts", [*itertools.product(["rows", "cols"], repeat=2)], ids="-".join)
@pytest.mark.parametrize("name", TILES + WARPGROUPS)
def test_whole_and_ragged_tiles_in_every_layout(name, layouts):
    kernel = Kernel(name)
    a, b = kernel.normal(132, 76), kernel.normal(76, 136)
    assert_close(kernel.product(a, b, (*layouts, "rows")), *kernel.reference(a, b))


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "layouts",
    [
        ("shifted", "scattered", "shifted"),
        ("scattered", "cols", "rows"),
        ("padded", "padded", "rows"),
    ],
    ids="-".join,
)
@pytest.mark.parametrize("name", [*FAMILIES, "warpgroups-tf32", "crossed-tf32"])
def test_odd_sizes_strides_and_alignments(name, layouts):
    kernel = Kernel(name)
    a, b = kernel.normal(67, 37), kernel.normal(37, 19)
    assert_close(kernel.product(a, b, layouts), *kernel.reference(a, b))


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 70, 33), (33, 70, 1), (5, 1, 3), (3, 0, 7)], ids=str
)
@pytest.mark.parametrize("name", FAMILIES[:3])
def test_vectors_and_empty_sums(name, shape):
    kernel = Kernel(name)
    a, b = kernel.normal(*shape[:2]), kernel.normal(*shape[1:])
    assert_close(kernel.product(a, b), *kernel.reference(a, b))


def check_gradient(kernel, m, k, n, layouts=("cols", "rows", "rows")):
    a, b, bias = kernel.normal(m, k), kernel.normal(k, n), Matrix(kernel.normal(n))
    assert_close(
        kernel.product(a, b, layouts, finish="gradient", bias=bias.data), *kernel.reference(a, b)
    )
    assert_close(bias.get()[0], b.sum(0, np.float64), kernel.slack(np.abs(b).sum(0)))


@pytest.mark.parametrize("shape", [(0, 9, 5), (5, 9, 0), (4, 0, 5)], ids=str)
def test_empty_gradients(shape):
    check_gradient(Kernel("float32-32x16"), *shape)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("parts", "cluster", "stages"), [(1, False, 4), (2, True, 3), (7, True, 2), (11, False, 3)]
)
@pytest.mark.parametrize("name", FAMILIES[:3])
def test_depth_shared_among_blocks(name, parts, cluster, stages):
    check_gradient(Kernel(name, parts, cluster, stages), 36, 400, 20)


@pytest.mark.parametrize("layout", ["rows", "cols"])
@pytest.mark.parametrize("name", TILES + WARPGROUPS)
def test_column_sums(name, layout):
    check_gradient(
        Kernel(name, 2, mm.card().compiled_for >= 90), 9, 133, 131, ("cols", layout, "rows")
    )


@pytest.mark.parametrize("name", ["float32-32x16", "warpgroups-bf16"])
def test_more_rows_than_one_band_of_tiles(name):
    kernel = Kernel(name)
    a, b = kernel.normal(2310 if name in WARPGROUPS else 330, 8), kernel.normal(8, 260)
    assert_close(kernel.product(a, b), *kernel.reference(a, b))


@pytest.mark.parametrize("cols", [10, 20])
@pytest.mark.parametrize("activation", mm.ACTIVATIONS)
@pytest.mark.parametrize("name", FAMILIES)
def test_activation_and_slope(name, activation, cols):
    kernel = Kernel(name)
    a, b, bias = kernel.normal(35, 12), kernel.normal(12, cols), kernel.normal(cols)
    sums, slack = kernel.reference(a, b)
    code, kept_bias = mm.ACTIVATIONS.index(activation), Matrix(bias)
    y = kernel.product(a, b, bias=kept_bias.data, activation=code)
    # Only the exponential is steep enough to magnify the errors of the sums.
    gain = np.maximum(1, activate_backward(activation, sums + bias, np.ones_like(sums)))
    assert_close(y, activate(activation, sums + bias), gain * (slack + kernel.slack(1)))
    kept_y = Matrix(y)
    delta = kernel.product(a, b, finish="slope", activated=kept_y.data, activation=code)
    expected = activate_backward(activation, sums + bias, sums)
    assert_close(delta, expected, gain * slack * (2 + abs(sums)))


RATE, BETA1, BETA2, EPSILON, KEPT = 0.125, 0.75, 0.875, 0.5, 0.9375


def updated(rule, gradient, weight, first, second):
    weight, first, second = (x.astype(np.float64) for x in (weight, first, second))
    if rule == "rmsprop":
        first = BETA2 * first + (1 - BETA2) * gradient**2
        gradient = gradient / (np.sqrt(first) + EPSILON)
    elif rule in ("adam", "adamw"):
        weight = KEPT * weight if rule == "adamw" else weight
        first = BETA1 * first + (1 - BETA1) * gradient
        second = BETA2 * second + (1 - BETA2) * gradient**2
        gradient = first / (np.sqrt(second) + EPSILON)
    elif rule != "sgd":
        first = BETA1 * first + gradient
        gradient = BETA1 * first + gradient if rule == "nesterov" else first
    return weight - RATE * gradient, first, second


def check_update(kernel, rule, m, k, n, skip=False, **fields):
    a, b = kernel.normal(m, k) / 4, kernel.normal(k, n) / 4
    before = [np.abs(kernel.normal(rows, n)) for rows in (m, m, m, 1, 1, 1)]
    weight, *slots, bias, bias_first, bias_second = state = [Matrix(x) for x in before]
    coefficients = RATE, BETA1, 1 - BETA1, BETA2, 1 - BETA2, EPSILON, KEPT
    step = mm.step_state(coefficients, skip, kernel.dtype)
    kept_a, kept_b, kept_step = Matrix(a, "cols"), Matrix(b), Matrix(step)
    kernel.run(
        kept_a.tensor,
        kept_b.tensor,
        weight.tensor,
        "update",
        bias=bias.data,
        rule=mm.RULES.index(rule),
        step=kept_step.data,
        slots=tuple(slot.data for slot in slots),
        bias_slots=(bias_first.data, bias_second.data),
        **fields,
    )
    gradient, slack = kernel.reference(a, b)
    after = updated(rule, gradient, *before[:3]) + updated(rule, b.sum(0, np.float64), *before[3:])
    for matrix, old, new in zip(state, before, after, strict=True):
        if skip:
            assert np.array_equal(matrix.get(), old)
        else:
            assert_close(matrix.get(), new, slack.max() + kernel.slack(1 + np.abs(new)))
    return weight


@pytest.mark.parametrize("cols", [7, 20])
@pytest.mark.parametrize("rule", mm.RULES)
@pytest.mark.parametrize("name", FAMILIES)
def test_update(name, rule, cols):
    check_update(Kernel(name), rule, 36, 12, cols)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(("parts", "cluster"), [(1, False), (3, True), (3, False)])
def test_update_runs_once_on_the_whole_sum_or_not_at_all(parts, cluster, skip):
    check_update(Kernel("float32-32x16", parts, cluster), "adam", 36, 150, 20, skip)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", WARPGROUPS)
def test_tiles_are_finished_while_the_next_are_multiplied(name):
    """Each block gets three tiles, and the ring wraps."""
    rows = 128 * mm.card().multiprocessors * 2 + 4
    check_update(Kernel(name), "adam", rows, 72, 20)


@pytest.mark.parametrize("name", ["warpgroups-bf16", "warpgroups-full"])
@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("cols", [19, 20])
@pytest.mark.parametrize("writer", ["tiled", "warpgroups"])
def test_packed_copies_follow_their_matrix(name, skip, cols, writer):
    kernel, first = Kernel(name), Kernel(name)
    if writer == "tiled":
        first.method = Kernel("bf16-64x64" if "bf16" in name else "float32-64x64").method
    memory = mm.scratch(36 * 64 * 6)
    packed = Packed(memory.data.ptr, False)
    weight = check_update(first, "adam", 36, 12, cols, skip, out_packed=pointer(packed)).get()
    assert packed.fresh
    # The matrix itself is withheld, so only the copy can give the result.
    x, delta = kernel.normal(5, 36), kernel.normal(5, cols)
    y = kernel.product(x, 0 * weight, b_packed=pointer(packed))
    assert_close(y, *kernel.reference(x, weight))
    dx = kernel.product(delta, 0 * weight.T, ("rows", "cols", "rows"), b_packed=pointer(packed))
    assert_close(dx, *kernel.reference(delta, weight.T))
    packed.fresh = False
    y = kernel.product(x, -weight, b_packed=pointer(packed))
    assert_close(y, *kernel.reference(x, -weight))
    assert packed.fresh


FULL = ["float32-64x64", "float32-32x16", "warpgroups-full"]


@pytest.mark.parametrize("name", FULL)
def test_float32_keeps_every_bit_of_every_magnitude(name):
    kernel = Kernel(name)
    x = np.ldexp(kernel.normal(69, 40), np.arange(-150, 126, 4)[:, None])
    x[0, :3] = 1 + 2**-13, np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal
    identity = np.eye(40, dtype=np.float32)
    assert np.array_equal(kernel.product(x, identity), x)
    assert np.array_equal(kernel.product(identity, x.T), x.T)


@pytest.mark.parametrize("name", [*FULL, "tf32-64x64", "bf16-64x64", *WARPGROUPS[1:]])
def test_infinities_and_nans_go_where_they_go_in_numpy(name):
    kernel = Kernel(name)
    a, b = kernel.normal(9, 70), kernel.normal(70, 12)
    a[0, 3], a[1, 69], a[2, 5], a[3, :2] = np.inf, -np.inf, np.nan, np.inf
    b[3, :2], b[7, 11] = (0, 1), np.inf
    a.view(np.uint32)[4, 0] = 0x7FFFFFFF  # the NaN that a card makes
    actual = kernel.product(a, b)
    with np.errstate(invalid="ignore"):
        expected, slack = kernel.reference(a, b)
    finite = np.isfinite(expected)
    assert np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
    assert np.all(np.abs(actual[finite] - expected[finite]) <= slack[finite])


@pytest.mark.parametrize("sign", ["mixed", "positive"])
def test_three_bf16_terms_are_as_accurate_as_fused_multiply_adds(sign):
    split, plain = Kernel("warpgroups-full"), Kernel("float32-128x128")
    a, b = split.normal(16, 512), split.normal(512, 32)
    if sign == "positive":
        a, b = np.abs(a), np.abs(b)
    exact = split.reference(a, b)[0]
    assert np.linalg.norm(split.product(a, b) - exact) <= np.linalg.norm(
        plain.product(a, b) - exact
    )


def test_tensor_cores_restart_long_sums():
    kernel = Kernel("warpgroups-bf16")
    a, b = kernel.normal(4, 8200), kernel.normal(8200, 4)
    assert_close(kernel.product(a, b), *kernel.reference(a, b))


@pytest.mark.sanitize
def test_operands_that_are_ready_may_be_read_before_the_last_launch_ends():
    """The second product overwrites the kernel that the first one reads, as in a backward pass."""
    kernel = Kernel("float32-32x16")
    x, delta, weight = kernel.normal(40, 36), kernel.normal(40, 600), kernel.normal(36, 600)
    kept = [Matrix(array) for array in (x, delta, weight, 0 * x)]
    a, d, w, dx = (matrix.tensor for matrix in kept)
    products = [Matmul(d, w.transposed(), dx), Matmul(a.transposed(), d, w, operands_ready=True)]
    for product in products:
        cuda_kernels.enqueue("run_matmul", byref(product), byref(kernel.method), None)
    assert_close(kept[3].get(), *kernel.reference(delta, weight.T))
    assert_close(kept[2].get(), *kernel.reference(x.T, delta))


def test_long_sums_keep_their_accuracy():
    """Adding these one by one in float32 is off by a part in a thousand."""
    kernel = Kernel("float32-32x16")
    kernel.method = None
    a, b = np.ones((1, 200_000), np.float32), np.full((200_000, 2), 0.1, np.float32)
    assert_close(kernel.product(a, b), kernel.reference(a, b)[0], 20_000 * 1e-5)
