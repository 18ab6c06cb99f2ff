"""The maths in plain NumPy: operations, their error bounds, layers, optimizers and a trainer.

Nothing here imports fastnn. The formulas compute in the dtype of their arguments, so pass them
`wide(...)` arrays.
"""

from reference.checks import assert_close, assert_identical, eps, finite_differences, wide
from reference.layers import Network, dropout_mask
from reference.operations import (
    ACTIVATIONS,
    CURVES,
    LOSSES,
    OPERAND_ERROR,
    activate,
    activate_backward,
    activation_backward_bound,
    activation_bound,
    as_distributions,
    cross_entropy,
    log_softmax,
    loss_bounds,
    mse,
    product_bound,
    sigmoid,
    softmax,
    sum_error,
)
from reference.training import SGD, Adam, AdamW, RMSprop, Trainer, optimizer_like

__all__ = [
    "ACTIVATIONS",
    "CURVES",
    "LOSSES",
    "OPERAND_ERROR",
    "SGD",
    "Adam",
    "AdamW",
    "Network",
    "RMSprop",
    "Trainer",
    "activate",
    "activate_backward",
    "activation_backward_bound",
    "activation_bound",
    "as_distributions",
    "assert_close",
    "assert_identical",
    "cross_entropy",
    "dropout_mask",
    "eps",
    "finite_differences",
    "log_softmax",
    "loss_bounds",
    "mse",
    "optimizer_like",
    "product_bound",
    "sigmoid",
    "softmax",
    "sum_error",
    "wide",
]
