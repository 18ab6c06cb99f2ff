"""`matmul` and its gradient against float64 NumPy."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastnn import ops
from reference import assert_close, assert_identical, eps, product_bound, sum_error, wide
from strategies import Frame, normal, seeded

# For each kind of product: m, k and n, then smaller ones for the emulator.
SHAPES = {
    "square": ((263, 257, 269), (133, 70, 131)),
    "deep": ((67, 2053, 131), (19, 1031, 35)),
    "tall": ((3001, 37, 70), (517, 9, 70)),
    "many blocks": ((1201, 263, 541), (35, 67, 33)),
    "wide": ((13, 130, 4201), (5, 33, 530)),
    "few rows": ((3, 1100, 517), (3, 150, 135)),
    "ten columns": ((517, 1031, 10), (130, 97, 10)),
    "three columns": ((2050, 300, 3), (259, 65, 3)),
    "deep and narrow": ((131, 4201, 5), (9, 1031, 5)),
    "matrix-vector": ((1031, 1100, 1), (131, 259, 1)),
    "vector-matrix": ((1, 1100, 1031), (1, 259, 131)),
    "dot": ((1, 300_007, 1), (1, 4099, 1)),
    "outer": ((701, 1, 703), (131, 1, 133)),
    "small and deep": ((7, 30_011, 9), (7, 2053, 9)),
    "aligned": ((256, 1024, 128), (128, 64, 128)),
}


def test_a_worked_example(device):
    x, w = np.array([[0.5, 0.6, 0.1]]), np.array([[0.5, 0.4, 0.7], [0.1, 0.9, 0.5]])
    for result in device.call(lambda x, w: ops.matmul(x, w.T), x, w):
        assert result.dtype == np.float64
        assert_close(result, [[0.56, 0.64]], 1e-15)
    for result in device.call(
        lambda x, w: ops.sigmoid(ops.bias_add(ops.matmul(x, w.T), 0.1)), x, w
    ):
        assert_close(result, [[0.65926039, 0.67699586]], 5e-9)
    for result in device.call(lambda x, w: ops.dense(x, w.T, 0.1, "sigmoid"), x, w):
        assert_close(result, [[0.65926039, 0.67699586]], 5e-9)


@seeded(100, 30)
def test_matrices_of_any_shape_and_layout(draw, device, dtype):
    m, k, n = (draw.size(device.size(150, 70)) for _ in range(3))
    a, b = draw.normal((m, k), dtype), draw.normal((k, n), dtype)
    for result in draw.call(ops.matmul, a, b):
        assert result.dtype == dtype
        assert_close(result, wide(a) @ wide(b), product_bound(a, b, dtype))


def draw_operands(draw, dtype):
    """Vectors, matrices and batches that broadcast against each other."""
    m, k, n = (draw.size(20) for _ in range(3))
    batch = draw.batch()

    def shape(matrix):
        leading = [draw.pick(size, size, 1) for size in batch][draw.integer(0, len(batch)) :]
        return draw.pick((*leading, *matrix), (*batch, *matrix), (k,))

    return draw.normal(shape((m, k)), dtype), draw.normal(shape((k, n)), dtype)


@seeded(50, 15)
def test_vectors_and_batches_follow_numpy(draw, device, dtype):
    a, b = draw_operands(draw, dtype)
    for result in draw.call(ops.matmul, a, b):
        assert_close(result, wide(a) @ wide(b), product_bound(a, b, dtype))


def gradients(a, b, grad):
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    grad = grad.reshape((left @ right).shape)

    def fold(full, shape):
        full = full.sum(axis=tuple(range(full.ndim - len(shape))))
        return full.sum(axis=tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)

    da, db = grad @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ grad
    return fold(da, left.shape).reshape(a.shape), fold(db, right.shape).reshape(b.shape)


@seeded(50, 15)
def test_backward(draw, device, dtype):
    a, b = draw_operands(draw, dtype)
    grad = draw.normal((a @ b).shape, dtype)
    expected = gradients(wide(a), wide(b), wide(grad))
    sizes = gradients(*(wide(np.abs(array)) for array in (a, b, grad)))
    for results in draw.call(ops.matmul_backward, a, b, grad):
        for result, gradient, size in zip(results, expected, sizes, strict=True):
            assert result.dtype == dtype
            assert_close(result, gradient, sum_error(grad.size, dtype) * size)


@pytest.mark.parametrize("kind", SHAPES)
def test_large_products_in_every_transposition(device, dtype, rng, kind):
    m, k, n = device.size(*SHAPES[kind])
    a, b = normal(rng, (m, k), dtype), normal(rng, (k, n), dtype)
    expected, bound = wide(a) @ wide(b), product_bound(a, b, dtype)
    for orders in itertools.product("CF", repeat=2):
        operands = map(np.asarray, (a, b), (dtype, dtype), orders)
        for result in device.call(ops.matmul, *operands):
            assert_close(result, expected, bound, f"the product in orders {orders}")


@pytest.mark.sanitize
@pytest.mark.parametrize("layout", ["offset", "window", "fortran window", "stepped", "reversed"])
def test_a_blocked_product_stays_inside_its_arrays(device, dtype, rng, layout):
    m, k, n = device.size((141, 1037, 139), (70, 133, 67))
    a, b = normal(rng, (m, k), dtype), normal(rng, (k, n), dtype)
    left, right = Frame(device, a, layout).array, Frame(device, b, layout).array

    def compute():
        out = Frame(device, np.full((m, n), np.nan, dtype), "offset")
        ops.matmul(left, right, out=out.array)
        return out.read()

    for result in device.each_way(compute):
        assert_close(result, wide(a) @ wide(b), product_bound(a, b, dtype))


@pytest.mark.parametrize("order", ["C", "F"])
def test_every_tile_edge_gives_exact_whole_numbers(device, dtype, rng, order):
    a = rng.integers(-9, 10, (33, 19)).astype(dtype, order=order)
    b = rng.integers(-9, 10, (19, 130)).astype(dtype, order=order)
    shapes = [(1 + n * 7 % 33, n) for n in range(1, 131, device.size(1, 9))]
    shapes += [(13, n) for n in range(2, 131, device.size(1, 64))]
    shapes += itertools.product(range(1, 18), range(1, 18, device.size(1, 16)))

    def products(a, b):
        return [ops.matmul(a[:m], b[:, :n]) for m, n in shapes]

    for results in device.call(products, a, b):
        for (m, n), result in zip(shapes, results, strict=True):
            assert np.array_equal(result, a[:m] @ b[:, :n]), (m, n)


def test_one_row_rounds_as_it_does_among_others(dtype, rng):
    a, b = normal(rng, (7, 300), dtype), normal(rng, (300, 280), dtype)
    for n in range(1, 281):
        assert_identical(ops.matmul(a[:1], b[:, :n]), ops.matmul(a, b[:, :n])[:1])


@pytest.mark.parametrize("n", range(1, 11))
def test_a_narrow_product_rounds_each_row_the_same_wherever_it_stands(dtype, rng, n):
    a, b = normal(rng, (139, 203), dtype), normal(rng, (203, n), dtype)
    whole = ops.matmul(a, b)
    for first, last in (0, 1), (1, 4), (2, 7), (3, 70), (5, 139):
        assert_identical(ops.matmul(a[first:last], b), whole[first:last])
        assert_identical(ops.dense(a[first:last], b, np.zeros(n, dtype)), whole[first:last])


@pytest.mark.parametrize("n", [16, 32, 80, 83])
@pytest.mark.parametrize("k", [3, 300])
def test_fused_bias_and_relu_round_as_separate_calls_do(dtype, rng, k, n):
    a, b, bias = (normal(rng, shape, dtype) for shape in ((111, k), (k, n), (n,)))
    a[1, 1] = np.nan
    for m in *range(1, 27), 111:
        expected = np.maximum(ops.matmul(a[:m], b) + bias, 0)
        assert_array_equal(ops.dense(a[:m], b, bias, "relu"), expected)


def test_operands_may_repeat_or_share_elements(device, dtype, rng):
    square = rng.integers(-9, 10, (67, 67)).astype(dtype)

    def pairs(xp, square):
        repeated = xp.broadcast_to(square[:1], (67, 67))
        return (repeated, square), (square, repeated), (repeated.T, repeated), (square, square.T)

    def products(square):
        return [ops.matmul(a, b) for a, b in pairs(device.xp, square)]

    for results in device.call(products, square):
        assert_identical(results, [a @ b for a, b in pairs(np, square)])


@pytest.mark.parametrize(("m", "n"), [(1, 1), (5, 3), (2, 67), (67, 10), (67, 67), (12, 34)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_zeros_are_never_skipped_and_nan_does_not_spread(device, dtype, m, n, value):
    a, b = np.zeros((m, 67), dtype), np.zeros((67, n), dtype)
    a[-1, 66] = b[3, -1] = value
    expected = np.zeros((m, n))
    expected[-1] = expected[:, -1] = np.nan
    for result in device.call(ops.matmul, a, b):
        assert_array_equal(result, expected)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (5, 3), (2, 67), (67, 10), (67, 67), (12, 34)])
def test_infinity_does_not_meet_the_padding_of_a_tile(device, dtype, m, n):
    a, b = np.ones((m, 67), dtype), np.ones((67, n), dtype)
    a[-1, -1] = b[-1, -1] = np.inf
    expected = np.full((m, n), 67.0)
    expected[-1] = expected[:, -1] = np.inf
    for result in device.call(ops.matmul, a, b):
        assert_array_equal(result, expected)


@pytest.mark.sanitize
def test_float32_is_not_silently_tf32(device):
    size = device.size(515, 67)
    a = np.full((size, size), 1 + 2.0**-13, np.float32)
    for result in device.call(ops.matmul, a, np.eye(size, dtype=np.float32)):
        assert_close(result, a)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 5), (17, 33)])
def test_a_long_sum_keeps_its_accuracy(device, m, n):
    # Added one by one, 200,000 of these terms are off by 15,000 epsilon.
    k = device.size(200_000, 20_000)
    a, b = np.ones((m, k), np.float32), np.full((k, n), 0.1, np.float32)
    expected = np.full((m, n), k * float(b[0, 0]))
    for result in device.call(ops.matmul, a, b):
        assert_close(result, expected, 200 * eps(np.float32) * expected)


@pytest.mark.sanitize
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("kind", ["square", "deep", "ten columns", "matrix-vector", "aligned"])
def test_lower_precision_stays_within_its_format(device, rng, precision, kind):
    m, k, n = device.size(*SHAPES[kind])
    a, b = normal(rng, (m, k), np.float32), normal(rng, (k, n), np.float32)
    bound = product_bound(a, b, np.float32, None if device == "cpu" else precision)
    for operands in (a, b), (np.asfortranarray(a), b), (a, np.asfortranarray(b)):
        for result in device.call(ops.matmul, *operands, precision=precision):
            assert result.dtype == np.float32
            assert_close(result, wide(a) @ wide(b), bound)


@seeded(20, 20)
def test_lower_precision_is_exact_on_small_whole_numbers(draw, device):
    m, k, n = (draw.size(device.size(300, 70)) for _ in range(3))
    a, b = (draw.rng.integers(-9, 10, shape).astype(np.float32) for shape in ((m, k), (k, n)))
    for result in draw.call(ops.matmul, a, b, precision=draw.pick("tf32", "bf16")):
        assert_close(result, wide(a) @ wide(b))


def test_a_transposed_view_costs_no_copy(rng):
    a, b = normal(rng, (1000, 500), np.float32), normal(rng, (500, 1000), np.float32)
    out = np.empty((500, 500), np.float32)
    tracemalloc.start()
    ops.matmul(a.T, b.T, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 10
    assert_close(out, wide(a).T @ wide(b).T, product_bound(a.T, b.T, np.float32))
