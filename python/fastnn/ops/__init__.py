"""The kernels, as functions on NumPy or CuPy arrays.

Results are float32 where every input fits float32, and float64 otherwise. Leading dimensions are
a batch. `out=` receives the result and may overlap an input. NaN propagates as it does in NumPy.
A `_backward` function takes the forward function's inputs and the gradient at its result.
"""

from fastnn.ops._elementwise import (
    bias_add,
    bias_add_backward,
    relu,
    relu_backward,
    sigmoid,
    sigmoid_backward,
    softmax,
    softmax_backward,
    step,
    step_backward,
    tanh,
    tanh_backward,
)
from fastnn.ops._losses import (
    mse,
    mse_backward,
    softmax_cross_entropy,
    softmax_cross_entropy_backward,
)
from fastnn.ops._products import dense, dense_backward, matmul, matmul_backward

__all__ = [
    "bias_add",
    "bias_add_backward",
    "dense",
    "dense_backward",
    "matmul",
    "matmul_backward",
    "mse",
    "mse_backward",
    "relu",
    "relu_backward",
    "sigmoid",
    "sigmoid_backward",
    "softmax",
    "softmax_backward",
    "softmax_cross_entropy",
    "softmax_cross_entropy_backward",
    "step",
    "step_backward",
    "tanh",
    "tanh_backward",
]
