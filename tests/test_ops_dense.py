"""The fused `dense` and its gradients against float64 NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference
from fastnn import ops
from reference import ACTIVATIONS, assert_close, product_bound, sum_error, wide
from strategies import normal, seeded


def sums_and_bound(x, w, bias, precision):
    bias = wide(0 if bias is None else bias)
    bound = product_bound(x, w, x.dtype, precision) + sum_error(len(w), x.dtype) * np.abs(bias)
    return wide(x) @ wide(w) + bias, bound


def check_forward(call, x, w, bias, name, precision=None):
    sums, error = sums_and_bound(x, w, bias, precision)
    expected = reference.activate(name, sums)
    if name == "softmax":
        error = expected * np.expm1(2 * error.max(axis=-1, keepdims=True, initial=0))
    elif name == "step":
        error = np.abs(sums) < error
    elif name == "exponential":
        error = expected * np.expm1(error)
    elif name in reference.CURVES:  # whose slopes pass 1
        error = 1.13 * error
    bound = error + reference.activation_bound(name, sums, x.dtype)
    for result in call(ops.dense, x, w, bias, name, precision=precision):
        assert result.dtype == x.dtype
        assert_close(result, expected, bound)


def check_backward(call, x, w, bias, grad, name, precision=None):
    dtype, rows = x.dtype, math.prod(x.shape[:-1])
    inputs, outputs = wide(x).reshape(rows, len(w)), wide(grad).reshape(rows, w.shape[1])
    sums, error = sums_and_bound(inputs.astype(dtype), w, bias, precision)
    delta = reference.activate_backward(name, sums, outputs)

    # How far the error in the sums can move the gradient at them.
    size = np.abs(outputs)
    if name == "softmax":
        y, largest = reference.softmax(sums), error.max(axis=-1, keepdims=True, initial=0)
        error = np.expm1(4 * largest) * y * (size + (y * size).sum(axis=-1, keepdims=True))
    elif name in ("relu", "leaky_relu"):
        error = size * (np.abs(sums) < error)
    elif name == "exponential":
        error = np.abs(delta) * np.expm1(error)
    else:
        error = size * error * (name in ("sigmoid", "tanh", *reference.CURVES))
    error += reference.activation_backward_bound(name, sums, outputs, dtype)

    dx_bound = product_bound(delta, w.T, dtype, precision) + error @ np.abs(w.T)
    dw_bound = product_bound(inputs.T, delta, dtype, precision) + np.abs(inputs.T) @ error
    for dx, dw, dbias in call(ops.dense_backward, x, w, bias, grad, name, precision=precision):
        assert dx.dtype == dw.dtype == dtype
        assert_close(dx, (delta @ wide(w).T).reshape(x.shape), dx_bound.reshape(x.shape), "dx")
        assert_close(dw, inputs.T @ delta, dw_bound, "dw")
        if bias is None:
            assert dbias is None
        else:
            axis = 0 if np.shape(bias) == w.shape[1:] else None
            bound = (sum_error(delta.size, dtype) * np.abs(delta) + error).sum(axis)
            assert dbias.dtype == dtype
            assert_close(dbias, delta.sum(axis).reshape(np.shape(bias)), bound, "dbias")


def draw_layer(draw, device, dtype):
    rows = draw.pick((draw.size(device.size(100, 40)),), draw.batch())
    inputs, units = (draw.size(device.size(150, 70)) for _ in range(2))
    x = draw.normal((*rows, inputs), dtype)
    w = draw.normal((inputs, units), dtype, 1 / math.sqrt(inputs + 1))
    shape = draw.pick((units,), (units,), (), (1,), None, "number")
    bias = None if shape is None else -0.25 if shape == "number" else draw.normal(shape, dtype)
    return x, w, bias


@pytest.mark.parametrize("name", ACTIVATIONS)
@seeded(15, 6)
def test_forward(draw, device, dtype, name):
    check_forward(draw.call, *draw_layer(draw, device, dtype), name)


@pytest.mark.parametrize("name", ACTIVATIONS)
@seeded(12, 4)
def test_backward(draw, device, dtype, name):
    x, w, bias = draw_layer(draw, device, dtype)
    check_backward(draw.call, x, w, bias, draw.normal((x @ w).shape, dtype), name)


def large_layer(device, rng, dtype, units):
    """Deep enough that the bias and the activation must wait for several blocks of the sum."""
    rows, inputs = device.size((131, 1100), (35, 300))
    x, w = normal(rng, (rows, inputs), dtype), normal(rng, (inputs, units), dtype, inputs**-0.5)
    return x, w, normal(rng, units, dtype), normal(rng, (rows, units), dtype)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("relu", 133),
        ("relu", 1),
        ("sigmoid", 3),
        ("tanh", 70),
        ("step", 17),
        ("softmax", 10),
        ("leaky_relu", 67),
        ("gelu", 133),
        ("silu", 3),
        ("exponential", 1),
    ],
)
def test_a_large_layer(device, dtype, rng, name, units):
    x, w, bias, grad = large_layer(device, rng, dtype, units)
    check_forward(device.call, x, w, bias, name)
    check_forward(device.call, x[:1], np.asfortranarray(w), bias, name)
    check_backward(device.call, x, w, bias, grad, name)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize(("name", "units"), [("linear", 133), ("relu", 64), ("tanh", 10)])
def test_lower_precision(cuda, rng, precision, name, units):
    x, w, bias, grad = large_layer(cuda, rng, np.float32, units)
    check_forward(cuda.call, x, w, bias, name, precision)
    check_backward(cuda.call, x, w, bias, grad, name, precision)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_reaches_its_row_and_no_other(device, dtype, rng, name):
    x, w = normal(rng, (9, 67), dtype), normal(rng, (67, 67), dtype)
    x[4, 66] = np.nan
    for result in device.call(ops.dense, x, w, 0.5, name):
        assert_array_equal(np.isnan(result), np.isnan(x @ w))


def test_bias_and_activation_are_optional(device, rng):
    x, w = normal(rng, (5, 7), np.float32), normal(rng, (7, 3), np.float32)
    for fused, plain in device.call(lambda x, w: (ops.dense(x, w), ops.matmul(x, w)), x, w):
        assert_close(fused, plain)
