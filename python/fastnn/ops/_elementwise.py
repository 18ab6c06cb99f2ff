"""Activations and bias."""

from __future__ import annotations

from typing import Protocol

from fastnn import _cpu
from fastnn._arrays import clean
from fastnn._device import Array
from fastnn.ops._operands import operands, produce, require_shape


def activate(name: str, x: Array, grad: Array | None, out: Array | None) -> Array:
    """The activation's value at `x`, or with `grad` its gradient there."""
    device, dtype, (x, grad) = operands(x=x, grad=grad)
    with device:
        x = clean(x, dtype)
        if grad is not None:
            require_shape("grad", grad, x.shape)
            grad = clean(grad, dtype)

        def kernel(result: Array) -> None:
            if name == "softmax":
                device.native.softmax(device.place(), x, grad, result)
            else:
                device.native.activate(device.place(), name, x, grad, result)

        return produce(device, x.shape, dtype, out, (x, grad), kernel, in_place=True)


class _Forward(Protocol):
    def __call__(self, x: Array, *, out: Array | None = None) -> Array: ...


class _Backward(Protocol):
    def __call__(self, x: Array, grad: Array, *, out: Array | None = None) -> Array: ...


def _define(name: str, formula: str) -> tuple[_Forward, _Backward]:
    elementwise = None if name == "softmax" else name

    def forward(x: Array, *, out: Array | None = None) -> Array:
        if out is None and (result := _cpu.try_activate(elementwise, x, None)) is not None:
            return result
        return activate(name, x, None, out)

    def backward(x: Array, grad: Array, *, out: Array | None = None) -> Array:
        if grad is None:
            raise TypeError("grad must be an array, not None")
        if out is None and (result := _cpu.try_activate(elementwise, x, grad)) is not None:
            return result
        return activate(name, x, grad, out)

    forward.__name__ = forward.__qualname__ = name
    forward.__doc__ = formula
    backward.__name__ = backward.__qualname__ = f"{name}_backward"
    backward.__doc__ = f"The gradient at `x`, given the gradient `grad` at `{name}(x)`."
    return forward, backward


relu, relu_backward = _define("relu", "`max(x, 0)`. Its slope at 0 is 0.")
sigmoid, sigmoid_backward = _define("sigmoid", "`1 / (1 + exp(-x))`.")
tanh, tanh_backward = _define("tanh", "The hyperbolic tangent of `x`.")
step, step_backward = _define("step", "1 where `x >= 0`, else 0. Its slope is 0.")
leaky_relu, leaky_relu_backward = _define("leaky_relu", "`x` where `x > 0`, else `0.2 * x`.")
gelu, gelu_backward = _define("gelu", "`x * (1 + erf(x / sqrt(2))) / 2`.")
silu, silu_backward = _define("silu", "`x * sigmoid(x)`, which is also called swish.")
swish, swish_backward = silu, silu_backward
elu, elu_backward = _define("elu", "`x` where `x > 0`, else `exp(x) - 1`.")
softplus, softplus_backward = _define("softplus", "`log(1 + exp(x))`.")
exponential, exponential_backward = _define("exponential", "`exp(x)`.")
softmax, softmax_backward = _define("softmax", "`exp(x) / sum(exp(x))` over the last axis.")


def require_bias(bias: Array, shape: tuple[int, ...]) -> None:
    """Checks that `bias` can be added to a result of `shape`."""
    if bias.shape not in ((), (1,), shape[-1:]):
        raise ValueError(
            f"a bias of shape {bias.shape} does not fit values of shape {shape}: "
            "it must be one number, or one for each column"
        )


def bias_add(x: Array, bias: Array | float, *, out: Array | None = None) -> Array:
    """`x + bias`, where `bias` is a number or a vector as long as the last axis of `x`."""
    if out is None and (result := _cpu.try_bias_add(x, bias)) is not None:
        return result
    if bias is None:
        raise TypeError("bias must be an array or a number, not None")
    device, dtype, (x, bias) = operands(x=x, bias=bias)
    require_bias(bias, x.shape)
    with device:
        x, bias = clean(x, dtype), clean(bias, dtype)

        def kernel(result: Array) -> None:
            device.native.bias_add(device.place(), x, bias, result)

        return produce(device, x.shape, dtype, out, (x, bias), kernel, in_place=True)


def bias_add_backward(grad: Array, *, out: Array | None = None) -> Array:
    """The gradient at a vector bias: `grad` summed over every axis but the last."""
    if out is None and (result := _cpu.try_column_sums(grad)) is not None:
        return result
    device, dtype, (grad,) = operands(grad=grad)
    with device:
        grad = clean(grad, dtype)

        def kernel(result: Array) -> None:
            device.native.column_sums(device.place(), grad, result)

        return produce(device, grad.shape[-1:], dtype, out, (grad,), kernel)
