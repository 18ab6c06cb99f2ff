"""The maths in plain NumPy: operations, their error bounds, optimizers and a trainer.

Nothing here imports fastnn. The formulas compute in the dtype of their arguments, so pass them
`wide(...)` arrays.
"""

import math

import numpy as np


def wide(array):
    return np.asarray(array, np.float64)


def eps(dtype):
    return float(np.finfo(dtype).eps)


def assert_close(actual, expected, bound=0.0, what="the result"):
    """Every entry is within its `bound` of `expected`. NaN and infinity are never close."""
    __tracebackhide__ = True
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{what} has shape {actual.shape}, not {expected.shape}"
    assert np.isfinite(bound).all(), f"the bound on {what} is not finite"
    with np.errstate(invalid="ignore"):
        wrong = ~(np.abs(wide(actual) - expected) <= bound)
    if wrong.any():
        at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
        raise AssertionError(
            f"{what} is wrong in {wrong.sum()} of {wrong.shape} entries; at {at} it "
            f"is {actual[at]}, not {expected[at]} +- {np.broadcast_to(bound, wrong.shape)[at]:.3g}"
        )


def assert_identical(actual, expected, what="array"):
    """Two lists of finite arrays hold the same values in the same dtypes."""
    __tracebackhide__ = True
    for i, (one, other) in enumerate(zip(actual, expected, strict=True)):
        assert one.dtype == other.dtype
        assert_close(one, other, 0.0, f"{what} {i}")


def finite_differences(function, array, step=1e-6):
    """The gradient of the number `function()` at the float64 `array`, which it must read."""
    gradient = np.empty(array.shape)
    for at in np.ndindex(array.shape):
        value = array[at]
        array[at] = value + step
        above = function()
        array[at] = value - step
        gradient[at] = (above - function()) / (2 * step)
        array[at] = value
    return gradient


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


ACTIVATIONS = {
    "linear": (lambda x: x, lambda x, grad: grad),
    "relu": (lambda x: np.maximum(x, 0), lambda x, grad: grad * (x > 0)),
    "sigmoid": (sigmoid, lambda x, grad: grad * sigmoid(x) * sigmoid(-x)),
    "tanh": (np.tanh, lambda x, grad: grad * 4 * sigmoid(2 * x) * sigmoid(-2 * x)),
    "step": (lambda x: (x >= 0).astype(x.dtype), lambda x, grad: grad * 0),
    "softmax": (softmax, _softmax_backward),
}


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


def mse(predictions, targets):
    error = predictions - np.reshape(targets, predictions.shape).astype(predictions.dtype)
    return (error**2).mean(), 2 * error / error.size


LOSSES = {"cross_entropy": cross_entropy, "mse": mse}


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
    return relative * np.abs(activate(name, x)) + 4 * float(np.finfo(dtype).tiny)


def activation_backward_bound(name, x, grad, dtype):
    """For `activate_backward(name, x, grad)`, where the slope comes from the rounded output."""
    error, size = activation_bound(name, x, dtype), np.abs(grad)
    if name == "softmax":
        y = softmax(x)
        return 2 * (
            error * (size + (y * size).sum(axis=-1, keepdims=True))
            + y * (error * size).sum(axis=-1, keepdims=True)
        )
    return size * (2 * error + (2 * eps(dtype) if name == "tanh" else 0))


def loss_bounds(loss, predictions, targets, dtype):
    """For the mean and the gradient of `LOSSES[loss]`."""
    mean, gradient = LOSSES[loss](predictions, targets)
    share = sum_error(predictions.size, dtype)
    if loss == "mse":
        return share * mean, 4 * eps(dtype) * np.abs(gradient)
    targets = as_distributions(targets, predictions)
    totals = targets.sum(axis=-1, keepdims=True)
    error = 2 * totals * activation_bound("softmax", predictions, dtype) + 4 * eps(dtype) * targets
    return share * (mean + totals.mean()), error / totals.size


# Optimizers, as the documentation of torch.optim states them. `step` works in place.


class SGD:
    def __init__(self, learning_rate=0.01, momentum=0.0, nesterov=False):
        self.learning_rate, self.momentum, self.nesterov = learning_rate, momentum, nesterov
        self.velocity = {}

    def step(self, weights, gradients):
        for i, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            velocity = self.velocity[i] = self.momentum * self.velocity.get(i, 0) + gradient
            direction = gradient + self.momentum * velocity if self.nesterov else velocity
            weight -= self.learning_rate * direction


class Adam:
    def __init__(self, learning_rate=1e-3, beta_1=0.9, beta_2=0.999, epsilon=1e-8):
        self.learning_rate, self.betas, self.epsilon = learning_rate, (beta_1, beta_2), epsilon
        self.mean, self.square, self.steps = {}, {}, 0

    def step(self, weights, gradients):
        self.steps += 1
        first, second = self.betas
        for i, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            self.mean[i] = first * self.mean.get(i, 0) + (1 - first) * gradient
            self.square[i] = second * self.square.get(i, 0) + (1 - second) * gradient**2
            mean = self.mean[i] / (1 - first**self.steps)
            square = self.square[i] / (1 - second**self.steps)
            weight -= self.learning_rate * mean / (np.sqrt(square) + self.epsilon)


def optimizer_like(optimizer):
    """A fresh reference optimizer with the settings of one of fastnn's."""
    if type(optimizer).__name__ == "SGD":
        return SGD(optimizer.learning_rate, optimizer.momentum, optimizer.nesterov)
    return Adam(optimizer.learning_rate, optimizer.beta_1, optimizer.beta_2, optimizer.epsilon)


# Networks


class Network:
    """A copy of a built model, made from its layers' settings and its current weights."""

    def __init__(self, model, dtype=np.float64):
        self.dtype = dtype
        self.weights = [weight.astype(dtype) for weight in model.get_weights()]
        self.kink = math.inf
        """How near to 0 `backward` has met an input of relu, relative to the others."""
        self._steps = []
        weights = iter(self.weights)
        for layer in model.layers:
            if hasattr(layer, "units"):
                self._steps.append(("kernel", next(weights)))
                if layer.use_bias:
                    self._steps.append(("bias", next(weights)))
            if hasattr(layer, "scale"):
                self._steps.append(("rescale", (layer.scale, layer.offset)))
            if getattr(layer, "activation", "linear") != "linear":
                self._steps.append((layer.activation, None))

    def forward(self, x, logits=False):
        """The outputs as a matrix. With `logits`, a final softmax or sigmoid is left out."""
        steps = self._steps
        if logits and steps and steps[-1][0] in ("softmax", "sigmoid"):
            steps = steps[:-1]
        self._input_shape, self._tape = np.shape(x), []
        x = np.asarray(x, self.dtype).reshape(len(x), -1)
        for kind, value in steps:
            self._tape.append((kind, value, x))
            if kind == "kernel":
                x = x @ value
            elif kind == "bias":
                x = x + value
            elif kind == "rescale":
                x = x * value[0] + value[1]
            else:
                x = activate(kind, x)
        return x

    def backward(self, grad):
        """The gradients at the last `forward`'s input, and at each of `weights`."""
        grad, gradients = np.asarray(grad, self.dtype).reshape(len(grad), -1), []
        for kind, value, x in reversed(self._tape):
            if kind == "kernel":
                gradients.append(x.T @ grad)
                grad = grad @ value.T
            elif kind == "bias":
                gradients.append(grad.sum(axis=0))
            elif kind == "rescale":
                grad = grad * value[0]
            else:
                grad = activate_backward(kind, x, grad)
            # Before the first kernel there is no sum whose rounding could change a sign.
            if kind == "relu" and len(gradients) < len(self.weights) and x.any():
                sizes = np.abs(x[x != 0])
                self.kink = min(self.kink, sizes.min() / sizes.mean())
        return grad.reshape(self._input_shape), gradients[::-1]


class Trainer(Network):
    """A copy of a built and compiled model whose optimizer has taken no step yet.

    Scores are dictionaries of "loss", "accuracy", and "doubtful": the share of rows whose
    predicted class a rounding error could change.
    """

    def __init__(self, model, dtype=np.float64):
        super().__init__(model, dtype)
        self.loss, self.optimizer = model.loss.name, optimizer_like(model.optimizer)

    def evaluate(self, x, y):
        outputs = self.forward(x, logits=self.loss == "cross_entropy")
        if self.loss == "mse":
            y = np.reshape(y, outputs.shape)
        loss, self._slope = LOSSES[self.loss](outputs, y)
        targets = as_distributions(y, outputs)
        if outputs.shape[1] == 1:
            right, gap = (outputs > 0.5) == (targets > 0.5), np.abs(outputs - 0.5)
        else:
            right = outputs.argmax(axis=1) == targets.argmax(axis=1)
            gap = np.diff(np.sort(outputs, axis=1)[:, -2:], axis=1)
        doubtful = (gap > 0) & (gap < 1e-4 * max(1, np.abs(outputs).max()))
        return {"loss": float(loss), "accuracy": right.mean(), "doubtful": doubtful.mean()}

    def train_on_batch(self, x, y):
        scores = self.evaluate(x, y)
        self.optimizer.step(self.weights, self.backward(self._slope)[1])
        return scores

    def epoch(self, x, y, batch_size, order=None):
        """One pass over the rows `order`, or over all rows in turn. Every row counts equally."""
        order = np.arange(len(x)) if order is None else order
        totals = dict.fromkeys(("loss", "accuracy", "doubtful"), 0.0)
        for first in range(0, len(order), batch_size):
            rows = order[first : first + batch_size]
            for name, value in self.train_on_batch(x[rows], y[rows]).items():
                totals[name] += value * len(rows) / len(order)
        return totals
