"""Activations and losses, and how far a computed one may be off."""

import math

import numpy as np

from reference.checks import eps, wide

# Activations


def sigmoid(x):
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True, initial=-np.inf)
    with np.errstate(divide="ignore"):  # rows of no columns
        return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis=-1, keepdims=True)


def _softmax_backward(x, grad):
    y = softmax(x)
    return y * grad - y * (y * grad).sum(axis=-1, keepdims=True)


def _normal_share(x):
    """The standard normal distribution function."""
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(-wide(x) / math.sqrt(2)) / 2, x.dtype)


def _gelu_backward(x, grad):
    return grad * (_normal_share(x) + x * np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi))


def _tanh_backward(x, grad):
    """In float64 this must be far more exact than its bound of 2 eps near 0.

    The product keeps the small slopes of large x, but near 0 its roundings add up to 1.8 eps.
    """
    product = 4 * sigmoid(2 * x) * sigmoid(-2 * x)
    return grad * np.where(np.abs(x) < 1, 1 - np.tanh(x) ** 2, product)


ACTIVATIONS = {
    "linear": (lambda x: x, lambda x, grad: grad),
    "relu": (lambda x: np.maximum(x, 0), lambda x, grad: grad * (x > 0)),
    "sigmoid": (sigmoid, lambda x, grad: grad * sigmoid(x) * sigmoid(-x)),
    "tanh": (np.tanh, _tanh_backward),
    "leaky_relu": (lambda x: np.maximum(x, x / 5), lambda x, grad: np.where(x > 0, grad, grad / 5)),
    "gelu": (lambda x: x * _normal_share(x), _gelu_backward),
    "silu": (lambda x: x * sigmoid(x), lambda x, grad: grad * sigmoid(x) * (1 + x * sigmoid(-x))),
    "elu": (
        lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
        lambda x, grad: grad * np.exp(np.minimum(x, 0)),
    ),
    "softplus": (lambda x: np.logaddexp(0, x), lambda x, grad: grad * sigmoid(x)),
    "exponential": (np.exp, lambda x, grad: grad * np.exp(x)),
    "step": (lambda x: (x >= 0).astype(x.dtype), lambda x, grad: grad * 0),
    "softmax": (softmax, _softmax_backward),
}


CURVES = ("gelu", "silu", "elu", "softplus")


def activate(name, x):
    return ACTIVATIONS[name][0](x)


def activate_backward(name, x, grad):
    return ACTIVATIONS[name][1](x, grad)


# Losses: each gives the mean, and its gradient at the first argument.


def as_distributions(labels, logits):
    """`labels` in the shape of `logits`: one-hot rows, where they are class numbers."""
    labels = np.asarray(labels)
    if labels.shape != logits.shape:
        labels = labels.reshape(*logits.shape[:-1], 1) == np.arange(logits.shape[-1])
    return labels.astype(logits.dtype)


def cross_entropy(logits, labels):
    targets = as_distributions(labels, logits)
    rows = math.prod(logits.shape[:-1])
    gradient = softmax(logits) * targets.sum(axis=-1, keepdims=True) - targets
    return -(targets * log_softmax(logits)).sum() / rows, gradient / rows


def _elementwise(formula):
    """The loss whose entries and their slopes are `formula(predictions, targets)`."""

    def loss(predictions, targets, *settings, **options):
        targets = np.reshape(targets, predictions.shape).astype(predictions.dtype)
        values, slopes = formula(predictions, targets, *settings, **options)
        return values.mean(), slopes / values.size

    return loss


@_elementwise
def mse(p, y):
    return (p - y) ** 2, 2 * (p - y)


@_elementwise
def mae(p, y):
    return np.abs(p - y), np.sign(p - y)


@_elementwise
def huber(p, y, delta=1.0):
    size = np.abs(p - y)
    values = np.where(size <= delta, size**2 / 2, delta * size - delta**2 / 2)
    return values, np.clip(p - y, -delta, delta)


@_elementwise
def poisson(rate, count):
    return rate - count * np.log(rate + 1e-7), 1 - count / (rate + 1e-7)


@_elementwise
def binary_crossentropy(z, y):
    return y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z), sigmoid(z) - y


@_elementwise
def perceptron(z, y):
    return y * np.maximum(-z, 0) + (1 - y) * np.maximum(z, 0), (z >= 0) - y


LOSSES = {
    "cross_entropy": cross_entropy,
    "binary_crossentropy": binary_crossentropy,
    "perceptron": perceptron,
    "mse": mse,
    "mae": mae,
    "huber": huber,
    "poisson": poisson,
}


# Error bounds for a result that is computed in `dtype`, entry by entry.

# The relative error of an operand in each format. Tensor cores may cut tf32 off, not round it.
OPERAND_ERROR = {None: 0.0, "tf32": 2.0**-10, "bf16": 2.0**-8}


def sum_error(terms, dtype):
    """A sum's error, as a share of its terms' sizes: roundings add up like a random walk."""
    return (4 + math.sqrt(terms)) * eps(dtype)


def product_bound(a, b, dtype, precision=None):
    """For `a @ b`. With a `precision`, the operands' signs must be random."""
    a, b = wide(a), wide(b)
    bound = sum_error(a.shape[-1], dtype) * (np.abs(a) @ np.abs(b))
    if precision:
        bound = bound + 8 * OPERAND_ERROR[precision] * np.sqrt(a**2 @ b**2)
    return bound


def activation_bound(name, x, dtype):
    """For `activate(name, x)`. Results below the normal range may be zero."""
    if name in ("linear", "relu", "step"):
        return np.zeros(x.shape)
    relative = 6 * eps(dtype)
    if name == "softmax":  # exp magnifies the rounding of x - max(x)
        relative = 2 * sum_error(x.shape[-1], dtype) - eps(dtype) * log_softmax(x)
    if name == "gelu":  # and erfc that of x / sqrt(2)
        relative = eps(dtype) * (8 + 2 * np.minimum(x, 0) ** 2)
    tiny = float(np.finfo(dtype).tiny) * (1 + np.abs(x) if name in CURVES else 1)
    return relative * np.abs(activate(name, x)) + 4 * tiny


def activation_backward_bound(name, x, grad, dtype):
    """For `activate_backward(name, x, grad)`, where the slope comes from the rounded output."""
    error, size = activation_bound(name, x, dtype), np.abs(grad)
    if name == "softmax":
        y = softmax(x)
        return 2 * (
            error * (size + (y * size).sum(axis=-1, keepdims=True))
            + y * (error * size).sum(axis=-1, keepdims=True)
        )
    if name in CURVES:
        return size * eps(dtype) * (4 + np.clip(x, 0, 40))
    if name == "leaky_relu":
        return size * eps(dtype)
    return size * (2 * error + (2 * eps(dtype) if name == "tanh" else 0))


def loss_bounds(loss, predictions, targets, dtype, **options):
    """For the mean and the gradient of `LOSSES[loss]`."""
    mean, gradient = LOSSES[loss](predictions, targets, **options)
    share = sum_error(predictions.size, dtype)
    if loss == "poisson":  # whose two terms may cancel
        terms = predictions + targets * (1 + np.abs(np.log(predictions + 1e-7)))
        return share * terms.mean(), 4 * eps(dtype) * (np.abs(gradient) + 1 / gradient.size)
    if loss == "binary_crossentropy":
        terms = sigmoid(predictions) + targets
        return share * mean, 6 * eps(dtype) * terms / terms.size + 4 * np.finfo(dtype).tiny
    if loss != "cross_entropy":
        return share * mean, 4 * eps(dtype) * np.abs(gradient)
    targets = as_distributions(targets, predictions)
    totals = targets.sum(axis=-1, keepdims=True)
    error = 2 * totals * activation_bound("softmax", predictions, dtype) + 4 * eps(dtype) * targets
    return share * (mean + totals.mean()), error / totals.size
