"""Optimizers, and a trainer for a copy of a model."""

import numpy as np

from reference.layers import Network
from reference.operations import LOSSES, as_distributions

# Optimizers, as the documentation of torch.optim states them. `step` works in place.


def _learning(weights, gradients):
    """The numbered pairs, without those of frozen weights, whose gradient is None."""
    pairs = enumerate(zip(weights, gradients, strict=True))
    return [(i, pair) for i, pair in pairs if pair[1] is not None]


class SGD:
    def __init__(self, learning_rate=0.01, momentum=0.0, nesterov=False):
        self.learning_rate, self.momentum, self.nesterov = learning_rate, momentum, nesterov
        self.velocity = {}

    def step(self, weights, gradients):
        for i, (weight, gradient) in _learning(weights, gradients):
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
        for i, (weight, gradient) in _learning(weights, gradients):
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


class Trainer(Network):
    """A copy of a built and compiled model whose optimizer has taken no step yet.

    Scores are dictionaries of "loss", "accuracy", and "doubtful": the share of rows whose
    predicted class a rounding error could change.
    """

    def __init__(self, model, dtype=np.float64):
        super().__init__(model, dtype)
        self.loss, self.optimizer = model.loss.name, optimizer_like(model.optimizer)

    def evaluate(self, x, y, training=False):
        outputs = self.forward(x, self.loss == "cross_entropy", training).reshape(len(x), -1)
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
        return {
            "loss": float(loss + self.penalty()),
            "accuracy": right.mean(),
            "doubtful": doubtful.mean(),
        }

    def train_on_batch(self, x, y):
        scores = self.evaluate(x, y, training=True)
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
