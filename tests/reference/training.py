"""Optimizers, and a trainer for a copy of a model."""

import functools

import numpy as np

from reference.layers import Network
from reference.operations import LOSSES, activate, as_distributions

# Optimizers, as the documentation of torch.optim states them. `step` works in place.


def global_norm(gradients):
    return float(np.sqrt(sum((each**2).sum() for each in gradients if each is not None)))


class _Optimizer:
    def __init__(self, learning_rate, global_clipnorm):
        self.learning_rate, self.global_clipnorm, self.steps = learning_rate, global_clipnorm, 0

    def step(self, weights, gradients):
        rate = self.learning_rate
        rate = rate(self.steps) if callable(rate) else rate
        limit = self.global_clipnorm
        scale = limit / max(global_norm(gradients), limit) if limit else 1
        self.steps += 1
        for i, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            if gradient is not None:  # as a frozen weight's is
                weight -= rate * self._direction(i, weight, scale * gradient)


class SGD(_Optimizer):
    def __init__(self, learning_rate=0.01, momentum=0.0, nesterov=False, global_clipnorm=None):
        super().__init__(learning_rate, global_clipnorm)
        self.momentum, self.nesterov, self.velocity = momentum, nesterov, {}

    def _direction(self, i, weight, gradient):
        velocity = self.velocity[i] = self.momentum * self.velocity.get(i, 0) + gradient
        return gradient + self.momentum * velocity if self.nesterov else velocity


class RMSprop(_Optimizer):
    def __init__(self, learning_rate=1e-3, rho=0.9, epsilon=1e-8, global_clipnorm=None):
        super().__init__(learning_rate, global_clipnorm)
        self.rho, self.epsilon, self.square = rho, epsilon, {}

    def _direction(self, i, weight, gradient):
        self.square[i] = self.rho * self.square.get(i, 0) + (1 - self.rho) * gradient**2
        return gradient / (np.sqrt(self.square[i]) + self.epsilon)


class Adam(_Optimizer):
    def __init__(
        self, learning_rate=1e-3, beta_1=0.9, beta_2=0.999, epsilon=1e-8, global_clipnorm=None
    ):
        super().__init__(learning_rate, global_clipnorm)
        self.betas, self.epsilon, self.mean, self.square = (beta_1, beta_2), epsilon, {}, {}

    def _direction(self, i, weight, gradient):
        first, second = self.betas
        self.mean[i] = first * self.mean.get(i, 0) + (1 - first) * gradient
        self.square[i] = second * self.square.get(i, 0) + (1 - second) * gradient**2
        mean = self.mean[i] / (1 - first**self.steps)
        square = self.square[i] / (1 - second**self.steps)
        return mean / (np.sqrt(square) + self.epsilon)


class AdamW(Adam):
    def __init__(self, weight_decay=0.004, **settings):
        super().__init__(**settings)
        self.weight_decay = weight_decay

    def _direction(self, i, weight, gradient):
        return super()._direction(i, weight, gradient) + self.weight_decay * weight


def optimizer_like(optimizer):
    """A fresh reference optimizer with the settings of one of fastnn's."""
    kinds = {kind.__name__: kind for kind in (SGD, RMSprop, Adam, AdamW)}
    return kinds[type(optimizer).__name__](**optimizer.get_config())


# For each loss on logits: what the logits stand for, then any other activation that it leaves out.
_LINKS = {
    "cross_entropy": ("softmax", "sigmoid"),
    "binary_crossentropy": ("sigmoid",),
    "perceptron": ("step", "sigmoid"),
}


def _mean_of_own(loss, outputs, y):
    value, gradient = loss(np.reshape(y, outputs.shape).astype(outputs.dtype), outputs.copy())
    return np.mean(value), gradient / np.size(value)


class Trainer(Network):
    """A copy of a built and compiled model whose optimizer has taken no step yet.

    Scores are dictionaries of "loss", "accuracy", "mse", "mae", "gradient_norm" in training, and
    "doubtful": the share of answers that a rounding error could change.
    """

    def __init__(self, model, dtype=np.float64):
        super().__init__(model, dtype)
        self.loss, self.optimizer = model.loss.name, optimizer_like(model.optimizer)
        self._formula = LOSSES.get(self.loss) or functools.partial(_mean_of_own, model.loss)
        if self.loss == "huber":
            self._formula = functools.partial(self._formula, delta=model.loss.delta)

    def evaluate(self, x, y, training=False, sample_weight=None):
        links = _LINKS.get(self.loss, ())
        outputs = self.forward(x, links, training).reshape(len(x), -1)
        if self.loss != "cross_entropy":
            y = np.reshape(y, outputs.shape)
        loss, self._slope = self._formula(outputs, y)
        if sample_weight is not None:
            weights = np.asarray(sample_weight, self.dtype)
            each = [self._formula(outputs[i : i + 1], y[i : i + 1])[0] for i in range(len(x))]
            loss, self._slope = np.mean(weights * each), weights[:, None] * self._slope
        targets = as_distributions(y, outputs)
        errors = (activate(links[0], outputs) if links else outputs) - targets
        if self.loss == "perceptron" or (self.loss == "mae" and training):
            self._meet_kink(outputs if links else errors)
        return {
            "loss": float(loss + self.penalty()),
            **self._accuracy(outputs, targets),
            "mse": float((errors**2).mean()),
            "mae": float(np.abs(errors).mean()),
        }

    def _accuracy(self, outputs, targets):
        is_binary = self.loss in ("binary_crossentropy", "perceptron")
        if is_binary or outputs.shape[1] == 1:
            margin = outputs - (0 if is_binary else 0.5)
            says_yes = margin >= 0 if self.loss == "perceptron" else margin > 0
            right, gap = says_yes == (targets > 0.5), np.abs(margin)
        else:
            right = outputs.argmax(axis=1) == targets.argmax(axis=1)
            gap = np.diff(np.sort(outputs, axis=1)[:, -2:], axis=1)
        doubtful = (gap > 0) & (gap < 1e-4 * max(1, np.abs(outputs).max()))
        return {"accuracy": right.mean(), "doubtful": doubtful.mean()}

    def train_on_batch(self, x, y, sample_weight=None):
        scores = self.evaluate(x, y, True, sample_weight)
        gradients = self.backward(self._slope)[1]
        self.optimizer.step(self.weights, gradients)
        return {**scores, "gradient_norm": global_norm(gradients)}

    def epoch(self, x, y, batch_size, order=None, sample_weight=None):
        """One pass over the rows `order`, or over all rows in turn. Every row counts equally."""
        order, totals = np.arange(len(x)) if order is None else order, {}
        for first in range(0, len(order), batch_size):
            rows = order[first : first + batch_size]
            weights = None if sample_weight is None else sample_weight[rows]
            for name, value in self.train_on_batch(x[rows], y[rows], weights).items():
                totals[name] = totals.get(name, 0.0) + value * len(rows) / len(order)
        return totals
