"""Matrix products, alone and fused with bias and activation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastnn import _cpu
from fastnn._activations import UNFUSED, activation_name
from fastnn._arrays import clean, native_precision
from fastnn._device import Array
from fastnn.ops._elementwise import activate, bias_add_backward, require_bias
from fastnn.ops._operands import deliver, operands, produce, require_shape


def _product_shape(a: Array, b: Array) -> tuple[int, ...]:
    if a is None or b is None:
        raise TypeError("a matrix product needs two arrays, not None")
    if a.ndim and b.ndim and a.shape[-1] == b.shape[-2 if b.ndim > 1 else 0]:
        if b.ndim <= 2:
            return (*a.shape[:-1], *b.shape[1:])
        return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-1])
    raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")


def _rows(array: Array) -> Array:
    """`array` as a matrix, with its leading axes as rows."""
    if array.ndim == 2:
        return array
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _multiply(
    a: Array, b: Array, bias: Array | None, name: str, precision: str | None, out: Array | None
) -> Array:
    is_plain = out is None and precision is None and name not in UNFUSED
    if is_plain and (product := _cpu.try_dense(a, b, bias, name)) is not None:
        return product
    return _multiply_any(a, b, bias, name, precision, out)


def _multiply_any(
    a: Array, b: Array, bias: Array | None, name: str, precision: str | None, out: Array | None
) -> Array:
    device, dtype, (a, b, bias) = operands(a=a, b=b, bias=bias)
    shape = _product_shape(a, b)
    mode = native_precision(precision, dtype)
    with device:
        a, b = clean(a, dtype, strided=True), clean(b, dtype, strided=True)
        if b.ndim == 1:
            b = b[:, None]
        if bias is not None:
            require_bias(bias, b.shape)
            if bias.shape != b.shape[-1:]:
                bias = device.xp.broadcast_to(bias, b.shape[-1:])
            bias = clean(bias, dtype)
        fused = "linear" if name in UNFUSED else name

        def kernel(result: Array) -> None:
            if b.ndim == 2:
                left = _rows(a)
                result = result.reshape(left.shape[0], b.shape[1])
                device.native.multiply(device.place(), left, b, bias, result, fused, mode)
            else:
                left = a[None] if a.ndim == 1 else a
                batch = np.broadcast_shapes(left.shape[:-2], b.shape[:-2])
                left = device.xp.broadcast_to(left, (*batch, *left.shape[-2:]))
                right = device.xp.broadcast_to(b, (*batch, *b.shape[-2:]))
                result = result.reshape(*batch, left.shape[-2], b.shape[-1])
                for i in np.ndindex(batch):
                    device.native.multiply(
                        device.place(), left[i], right[i], bias, result[i], fused, mode
                    )
            if name == "softmax":
                device.native.softmax(device.place(), result, None, result)
            elif name in UNFUSED:
                device.native.activate(device.place(), name, result, None, result)

        return produce(device, shape, dtype, out, (a, b, bias), kernel)


def matmul(a: Array, b: Array, *, out: Array | None = None, precision: str | None = None) -> Array:
    """`a @ b`, with NumPy's rules for vectors and batches. A transposed view costs no copy.

    `precision` may be "tf32" or "bf16", which lets a GPU round float32 operands to that format.
    """
    return _multiply(a, b, None, "linear", precision, out)


def _sum_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting from `shape`."""
    if gradient.shape == shape:
        return gradient
    if gradient.shape[-1:] == shape:
        return bias_add_backward(gradient)
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    summed = [axis for axis, size in enumerate(padded) if size == 1]
    kept = [axis for axis, size in enumerate(padded) if size != 1]
    copies = math.prod(gradient.shape[axis] for axis in summed)
    stacked = gradient.transpose(*summed, *kept).reshape(copies, math.prod(shape))
    return bias_add_backward(stacked).reshape(shape)


def _try_backward(a: Array, b: Array, grad: Array) -> tuple[Array, Array] | None:
    """`matmul_backward` of plain matrices of one dtype, and else None."""
    if not (type(a) is type(b) is type(grad) is np.ndarray and a.ndim == b.ndim == 2):
        return None
    if (*a.shape, *b.shape[1:]) != (len(a), len(b), *grad.shape[1:]) or a.dtype != b.dtype:
        return None
    db = _cpu.try_dense(a.T, grad, None, "linear")
    da = None if db is None else _cpu.try_dense(grad, b.T, None, "linear")
    return None if da is None else (da, db)


def matmul_backward(
    a: Array,
    b: Array,
    grad: Array,
    *,
    out: Sequence[Array | None] | None = None,
    precision: str | None = None,
) -> tuple[Array, ...]:
    """`(da, db)`, given the gradient `grad` at `matmul(a, b)`."""
    if grad is None:
        raise TypeError("grad must be an array, not None")
    if out is None and precision is None and (both := _try_backward(a, b, grad)):
        return both
    device, dtype, (a, b, grad) = operands(a=a, b=b, grad=grad)
    require_shape("grad", grad, _product_shape(a, b))
    with device:
        left, right, grad = (clean(array, dtype, strided=True) for array in (a, b, grad))
        if b.ndim == 1:
            right, grad = right[:, None], grad[..., None]
        if b.ndim <= 2:
            left, grad = _rows(left), _rows(grad)
        elif a.ndim == 1:
            left, grad = left[None], grad[..., None, :]
        da = _sum_to(matmul(grad, right.swapaxes(-1, -2), precision=precision), left.shape)
        db = _sum_to(matmul(left.swapaxes(-1, -2), grad, precision=precision), right.shape)
        return deliver(device, (da.reshape(a.shape), db.reshape(b.shape)), out)


def dense(
    x: Array,
    w: Array,
    bias: Array | float | None = None,
    activation: str | None = None,
    *,
    out: Array | None = None,
    precision: str | None = None,
) -> Array:
    """`activation(x @ w + bias)`, for `x` of shape (..., in) and `w` (in, out).

    It is one pass over the result, and one more for softmax, gelu, silu, elu or softplus.
    """
    return _multiply(x, w, bias, activation_name(activation), precision, out)


def dense_backward(
    x: Array,
    w: Array,
    bias: Array | float | None,
    grad: Array,
    activation: str | None = None,
    *,
    out: Sequence[Array | None] | None = None,
    precision: str | None = None,
) -> tuple[Array, ...]:
    """`(dx, dw, dbias)`, given the gradient `grad` at `dense(x, w, bias, activation)`.

    `dbias` has the shape of `bias`, and is None without one.
    """
    if grad is None:
        raise TypeError("grad must be an array, not None")
    name = activation_name(activation)
    device, dtype, (x, w, bias, grad) = operands(x=x, w=w, bias=bias, grad=grad)
    require_shape("grad", grad, _product_shape(x, w))
    with device:
        x, grad = clean(x, dtype, strided=True), clean(grad, dtype, strided=True)
        if bias is not None:
            require_bias(bias, w.shape if w.ndim > 1 else (1,))
            bias = clean(bias, dtype)
        if name != "linear":
            sums = dense(x, w, bias, precision=precision)
            grad = activate(name, sums, grad, sums)
        dx, dw = matmul_backward(x, w, grad, precision=precision)
        dbias = None if bias is None else _sum_to(grad, bias.shape)
        return deliver(device, (dx, dw, dbias), out)
