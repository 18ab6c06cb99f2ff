"""The right answers, in plain NumPy. The checks give these functions float64 arrays."""

import numpy as np

from bench.workload import scaled

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return (np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), labels]).mean()


def cross_entropy_backward(logits, labels):
    gradient = softmax(logits)
    gradient[np.arange(len(labels)), labels] -= 1
    return gradient / len(labels)


# An activation's slope, from its output.
SLOPES = {"relu": lambda y: y > 0, "sigmoid": lambda y: y * (1 - y), "tanh": lambda y: 1 - y * y}

OPS = {
    "matmul": np.matmul,
    "bias_add": np.add,
    "bias_add_backward": lambda grad: grad.sum(axis=0),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "softmax": softmax,
    "relu_backward": lambda x, grad: grad * SLOPES["relu"](x),
    "sigmoid_backward": lambda x, grad: grad * SLOPES["sigmoid"](sigmoid(x)),
    "tanh_backward": lambda x, grad: grad * SLOPES["tanh"](np.tanh(x)),
    "softmax_cross_entropy": cross_entropy,
    "softmax_cross_entropy_backward": cross_entropy_backward,
}


def layer_values(workload, weights, x):
    """The input and each layer's output, in float64. The last is the logits."""
    values = [scaled(x).astype(np.float64)]
    for layer, activation in enumerate((*workload.activations, None)):
        sums = values[-1] @ weights[2 * layer] + weights[2 * layer + 1]
        values.append(OPS[activation](sums) if activation else sums)
    return values


def outputs(workload, weights, x):
    return layer_values(workload, weights, x)[-1]


def loss(workload, weights, x, y):
    out = outputs(workload, weights, x)
    return float(cross_entropy(out, y) if workload.classifies else np.square(out - y).mean())


def gradients(workload, weights, x, y):
    *inputs, out = layer_values(workload, weights, x)
    delta = cross_entropy_backward(out, y) if workload.classifies else 2 * (out - y) / y.size
    result = []
    for layer in reversed(range(len(inputs))):
        result[:0] = inputs[layer].T @ delta, delta.sum(axis=0)
        if layer:
            slope = SLOPES[workload.activations[layer - 1]](inputs[layer])
            delta = delta @ weights[2 * layer].T * slope
    return result


def adam(gradient, moments, step, learning_rate, sqrt=np.sqrt):
    """What step number `step` (from 1) takes from a parameter, and the new moments."""
    mean = BETA1 * moments[0] + (1 - BETA1) * gradient
    square = BETA2 * moments[1] + (1 - BETA2) * gradient * gradient
    rate = learning_rate / (1 - BETA1**step)
    return rate * mean / (sqrt(square * (1 / (1 - BETA2**step))) + EPSILON), (mean, square)


def train(workload, x, y, steps):
    """The weights after `steps` steps on the one batch `x`, `y`."""
    weights = [weight.astype(np.float64) for weight in workload.weights()]
    moments = [(0, 0)] * len(weights)
    for step in range(1, steps + 1):
        for i, gradient in enumerate(gradients(workload, weights, x, y)):
            if workload.optimizer == "adam":
                change, moments[i] = adam(gradient, moments[i], step, workload.learning_rate)
            else:
                change = workload.learning_rate * gradient
            weights[i] -= change
    return weights
