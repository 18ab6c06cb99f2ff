"""Activations, softmax and bias against float64 NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference
from fastnn import ops
from reference import assert_close, eps, sum_error, wide
from strategies import normal, seeded

NAMES = [name for name in reference.ACTIVATIONS if name != "linear"]
ELEMENTWISE = [name for name in NAMES if name != "softmax"]


def check_activation(call, name, x, grad):
    dtype, exact = x.dtype, wide(x)
    expected = reference.activate(name, exact)
    bound = reference.activation_bound(name, exact, dtype)
    for result in call(getattr(ops, name), x):
        assert result.dtype == dtype
        assert_close(result, expected, bound)
    expected = reference.activate_backward(name, exact, wide(grad))
    bound = reference.activation_backward_bound(name, exact, wide(grad), dtype)
    for result in call(getattr(ops, f"{name}_backward"), x, grad):
        assert result.dtype == dtype
        assert_close(result, expected, bound, "the gradient")


def check_bias(call, x, bias):
    for result in call(ops.bias_add, x, bias):
        assert result.dtype == x.dtype
        assert_close(result, x + bias)
    leading = tuple(range(x.ndim - 1))
    bound = sum_error(x.size / max(1, x.shape[-1]), x.dtype) * np.abs(wide(x)).sum(leading)
    for result in call(ops.bias_add_backward, x):
        assert result.dtype == x.dtype
        assert_close(result, wide(x).sum(leading), bound, "the gradient")


def tiled(values, dtype):
    """`values` over and over, so that each lands in a vector's body and in its tail."""
    return np.resize(np.array(values, dtype), 67)


@pytest.mark.parametrize("name", NAMES)
@seeded(20, 8)
def test_activations(draw, device, dtype, name):
    shape = (*draw.batch(), draw.size(300))
    x = draw.normal(shape, dtype, draw.pick(1, 1e-4, 5, 15 if name == "exponential" else 40))
    x[draw.rng.random(shape) < 0.1] = 0
    check_activation(draw.call, name, x, draw.normal(shape, dtype))


@pytest.mark.sanitize
@pytest.mark.parametrize("name", NAMES)
def test_activations_on_enough_values_for_threads(device, dtype, rng, name):
    shape = device.size((1201, 131), (41, 131))
    check_activation(device.call, name, normal(rng, shape, dtype, 3), normal(rng, shape, dtype))


@pytest.mark.parametrize("classes", [1, 2, 3, 10, 1031, 50_000])
def test_softmax_of_narrow_and_wide_rows(device, dtype, rng, classes):
    shape = (2 + device.size(100_000, 1000) // classes, classes)
    x, grad = normal(rng, shape, dtype, 3), normal(rng, shape, dtype)
    check_activation(device.call, "softmax", x, grad)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_a_single_number(device, dtype, name):
    check_activation(device.call, name, np.array(0.75, dtype), np.array(-2, dtype))


@seeded(40, 12)
def test_bias(draw, device, dtype):
    shape = (*draw.batch(), *draw.pick((draw.size(70),), ()), draw.size(150))
    bias = draw.normal(draw.pick(shape[-1:], shape[-1:], (), (1,)), dtype)
    check_bias(draw.call, draw.normal(shape, dtype), draw.pick(bias, bias, 0.1, 3))


@pytest.mark.sanitize
@pytest.mark.parametrize("columns", [1, 3, 10, 64, 131, 40_003])
def test_bias_on_enough_values_for_threads(device, dtype, rng, columns):
    x = normal(rng, (3 + device.size(300_000, 5000) // columns, columns), dtype)
    check_bias(device.call, x, normal(rng, columns, dtype))


@pytest.mark.parametrize("columns", [1, 3, 19])
def test_a_long_column_sum_keeps_its_accuracy(device, columns):
    grad = np.full((device.size(500_000, 30_000), columns), 0.1, np.float32)
    expected = wide(grad).sum(axis=0)
    for result in device.call(ops.bias_add_backward, grad):
        assert_close(result, expected, 100 * eps(np.float32) * expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("relu", [np.nan, 0, np.inf, 0, 0]),
        ("step", [np.nan, 0, 1, 1, 1]),
        ("sigmoid", [np.nan, 0, 1, 0.5, 0.5]),
        ("tanh", [np.nan, -1, 1, 0, 0]),
        ("leaky_relu", [np.nan, -np.inf, np.inf, 0, 0]),
        ("gelu", [np.nan, 0, np.inf, 0, 0]),
        ("silu", [np.nan, 0, np.inf, 0, 0]),
        ("elu", [np.nan, -1, np.inf, 0, 0]),
        ("exponential", [np.nan, 0, np.inf, 1, 1]),
    ],
)
def test_nan_infinity_and_zero(device, dtype, name, expected):
    x = tiled([np.nan, -np.inf, np.inf, 0.0, -0.0], dtype)
    for result in device.call(getattr(ops, name), x):
        assert_array_equal(result, tiled(expected, dtype))


def test_relu_does_not_swallow_nan(device):
    for result in device.call(ops.relu, tiled([np.nan, -3, 2], np.float32)):
        assert_array_equal(result, tiled([np.nan, 0, 2], np.float32))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_nan_passes_through_a_gradient(device, dtype, name):
    x, grad = tiled([np.nan, 1, -1, 2, -2], dtype), tiled([1, np.nan, np.nan, 1, 1], dtype)
    for result in device.call(getattr(ops, f"{name}_backward"), x, grad):
        assert_array_equal(np.isnan(result), np.isnan(x + grad))


@pytest.mark.parametrize(("name", "low"), [("sigmoid", 0), ("tanh", -1)])
def test_exp_does_not_overflow(device, dtype, name, low):
    largest = np.finfo(dtype).max
    x = tiled([-500, -95, 95, 500, -1e20, 1e20, -largest, largest, -800], dtype)
    for result in device.call(getattr(ops, name), x):
        assert_close(result, np.where(x < 0, low, 1), 1e-38)
    for result in device.call(getattr(ops, f"{name}_backward"), x, np.ones_like(x)):
        assert_close(result, np.zeros(67), 1e-38)


@pytest.mark.parametrize("name", reference.CURVES)
def test_curves_do_not_overflow(device, dtype, name):
    largest = np.finfo(dtype).max
    x = tiled([-800, 40, 1e20, -1e20, largest, -largest, *[-40, 12] * (name == "gelu")], dtype)
    for result in device.call(getattr(ops, name), x):
        assert_close(result, np.maximum(x, -1 if name == "elu" else 0), 1e-38)
    for result in device.call(getattr(ops, f"{name}_backward"), x, np.ones_like(x)):
        assert_close(result, x > 0, eps(dtype))


def test_gelu_is_the_erf_form(device, dtype):
    for result in device.call(ops.gelu, tiled([2], dtype)):
        assert_close(result, tiled([1.9545], dtype), 5e-7)  # the tanh form gives 1.954598


def test_swish_is_silu(device, rng):
    x, w = normal(rng, (5, 3), np.float32), normal(rng, (3, 4), np.float32)
    for named, fused in device.call(
        lambda x, w: (ops.swish(ops.matmul(x, w)), ops.dense(x, w, None, "swish")), x, w
    ):
        assert_close(named, reference.activate("silu", wide(x) @ w), 1e-6)
        assert_close(fused, named)


@pytest.mark.parametrize("classes", [3, 67])
def test_softmax_of_extreme_rows(device, dtype, classes):
    x = np.zeros((7, classes), dtype)
    x[0], x[1], x[2, -1], x[3, 1:] = 3e7, -3e37, 1e30, -np.inf
    x[4, -1], x[5, 0], x[6] = np.nan, np.inf, -np.inf
    expected = np.full((4, classes), 1 / classes)
    expected[2:] = np.eye(classes)[[-1, 0]]
    for result in device.call(ops.softmax, x):
        assert_close(result[:4], expected, 2 * eps(dtype) * expected + np.finfo(dtype).tiny)
        assert np.isnan(result[4:]).all()


def test_single_operations_keep_subnormals(device, dtype):
    x = np.full(67, np.finfo(dtype).tiny / 8, dtype)
    for doubled, kept in device.call(lambda x: (ops.bias_add(x, x), ops.relu(x)), x):
        assert_close(doubled, 2 * x)
        assert_close(kept, x)


@pytest.mark.sanitize
@pytest.mark.parametrize("columns", [1, 2, 3, 4, 7, 15, 31, 63, 64])
def test_a_narrow_bias_over_many_rows(device, rng, dtype, columns):
    for rows in 1, 16, 131:
        x = rng.normal(size=(rows, columns)).astype(dtype)
        check_bias(device.call, x, rng.normal(size=columns).astype(dtype))
