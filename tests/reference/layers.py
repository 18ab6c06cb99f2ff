"""Each layer's forward and backward pass, and a network of them."""

import math

import numpy as np

from reference.operations import activate, activate_backward


def _split_mix(seed, count):
    z = seed + (count + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


def dropout_mask(noise, stream, shape, rate):
    """The entries of a batch that the model's dropout layer number `stream` keeps."""
    key = _split_mix(np.array([noise % 2**64], np.uint64), np.array([stream], np.uint64))
    bits = _split_mix(key, np.arange(shape[0], dtype=np.uint64))[:, None]
    start, stride = ((bits >> np.uint64(shift)).astype(np.uint32) for shift in (32, 8))
    x = np.arange(math.prod(shape[1:]), dtype=np.uint32) * (stride | np.uint32(1)) + start
    x = (x ^ (x >> np.uint32(16))) * np.uint32(0x9E3779B1)
    x = (x ^ (x >> np.uint32(15))) * np.uint32(0x85EBCA6B)
    return (x >= int(rate * 2**32)).reshape(shape)


# Each takes a layer's settings, its input and its weights. It gives the output, and a function from
# the gradient there to the gradients at the input and at each weight.


def _rows(array):
    return array.reshape(-1, array.shape[-1])


def _flatten(config, x):
    return x.reshape(len(x), -1), lambda grad: [grad.reshape(x.shape)]


def _reshape(config, x):
    return x.reshape(len(x), *config["target_shape"]), lambda grad: [grad.reshape(x.shape)]


def _rescaling(config, x):
    return x * config["scale"] + config["offset"], lambda grad: [grad * config["scale"]]


def _activation(config, x):
    name = config["activation"]
    return activate(name, x), lambda grad: [activate_backward(name, x, grad)]


def _dropout(config, x):
    factors = dropout_mask(config["noise"], config["stream"], x.shape, config["rate"])
    factors = (factors / (1 - config["rate"])).astype(x.dtype)
    return x * factors, lambda grad: [grad * factors]


def _dense(config, x, kernel, *bias):
    def backward(grad):
        return [grad @ kernel.T, _rows(x).T @ _rows(grad), *(_rows(grad).sum(0) for _ in bias)]

    return x @ kernel + sum(bias), backward


def _layer_normalization(config, x, gamma, beta):
    centred = x - x.mean(-1, keepdims=True)
    variance = x.var(-1, keepdims=True) + config["epsilon"]
    unit = centred / np.sqrt(variance)

    def backward(grad):
        at_variance = -0.5 * (grad * gamma * centred).sum(-1, keepdims=True) * variance**-1.5
        at_centred = grad * gamma / np.sqrt(variance) + at_variance * 2 * centred / x.shape[-1]
        dx = at_centred - at_centred.mean(-1, keepdims=True)
        return [dx, _rows(grad * unit).sum(0), _rows(grad).sum(0)]

    return unit * gamma + beta, backward


def _embedding(config, x, table):
    width, columns = x.shape[-1], config["columns"]
    ids = range(width) if columns is None else [column % width for column in columns]
    parts = [table[x[..., c].astype(int)] if c in ids else x[..., c, None] for c in range(width)]
    joined = np.concatenate(parts, axis=-1)

    def backward(grad):
        dx, dtable = np.zeros_like(x), np.zeros_like(table)
        ends = np.cumsum([part.shape[-1] for part in parts])
        for c, part in enumerate(np.split(grad.reshape(joined.shape), ends[:-1], axis=-1)):
            if c in ids:
                np.add.at(dtable, x[..., c].astype(int), part)
            else:
                dx[..., c] = part[..., 0]
        return [dx, dtable]

    return joined.reshape(*x.shape, -1) if columns is None else joined, backward


_TRANSFORMS = {
    None: (lambda x: x, np.ones_like),
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
}


def _normalization(config, x):
    columns = slice(None) if config["columns"] is None else config["columns"]
    chosen, (function, slope) = x[..., columns], _TRANSFORMS[config["transform"]]
    if config["method"] == "zscore":
        center, spread = np.array(config["mean"]), np.sqrt(config["variance"])
    else:
        center = np.array(config["minimum"])
        spread = config["maximum"] - center
    kept = [axis % x.ndim for axis in config["axis"]]
    shape = [size if axis in kept and center.ndim else 1 for axis, size in enumerate(chosen.shape)]
    center, spread = (a.reshape(shape).astype(x.dtype) for a in (center, spread + (spread == 0)))
    y, factors = x.copy(), np.ones_like(x)
    if config["invert"]:
        y[..., columns], factors[..., columns] = chosen * spread + center, spread
    else:
        y[..., columns] = (function(chosen) - center) / spread
        factors[..., columns] = slope(chosen) / spread
    return y, lambda grad: [grad * factors]


_PASSES = {
    "Dense": _dense,
    "Dropout": _dropout,
    "Embedding": _embedding,
    "Flatten": _flatten,
    "LayerNormalization": _layer_normalization,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "Reshape": _reshape,
}


class Network:
    """A copy of a built model, made from its layers' settings and its current weights."""

    def __init__(self, model, dtype=np.float64):
        self.dtype = dtype
        self.weights = [weight.astype(dtype) for weight in model.get_weights()]
        self.noise = model._noise()
        """Seeds the dropout of the next pass in training."""
        self.kink = math.inf
        """How near to 0 `backward` has met an input of a kink, relative to the others."""
        self._shape, self._steps = model.input_shape[1:], []
        weights, streams = iter(self.weights), iter(range(len(model.layers)))
        for layer in model.layers:
            kind, config = type(layer).__name__, layer.get_config()
            if kind == "Dropout":
                config["stream"] = next(streams)
            if kind in _PASSES:
                self._steps.append((_PASSES[kind], config, [next(weights) for _ in layer.weights]))
            if getattr(layer, "activation", "linear") != "linear":
                self._steps.append((_activation, {"activation": layer.activation}, []))

    def forward(self, x, logits=False, training=False):
        """`logits` leaves out a final softmax or sigmoid, or a final activation that it lists."""
        steps = self._steps
        work = [i for i, step in enumerate(steps) if step[0] not in (_flatten, _reshape, _dropout)]
        left_out = ("softmax", "sigmoid") if logits is True else logits or ()
        if work and steps[work[-1]][1].get("activation") in left_out:
            rest = [step for step in steps[work[-1] + 1 :] if step[0] is not _dropout]
            steps = steps[: work[-1]] + rest
        self._input_shape, self._tape = np.shape(x), []
        x = np.asarray(x, self.dtype).reshape(len(x), *self._shape)
        for function, config, weights in steps:
            if training or function is not _dropout:
                y, backward = function({**config, "noise": self.noise}, x, *weights)
                self._tape.append((config, weights, x, backward))
                x = y
        self.noise += training
        self._output_shape = x.shape
        return x

    def backward(self, grad):
        """The gradients at the last `forward`'s input, and at each weight (None if frozen)."""
        grad, gradients = np.asarray(grad, self.dtype).reshape(self._output_shape), []
        for config, weights, x, backward in reversed(self._tape):
            grad, *own = backward(grad)
            if regularizer := _regularizer(config):
                l1, l2 = regularizer.l1, regularizer.l2
                own[0] = own[0] + l1 * np.sign(weights[0]) + 2 * l2 * weights[0]
                if l1 and config["trainable"]:
                    self._meet_kink(weights[0])
            gradients[:0] = [each if config["trainable"] else None for each in own]
            # Before the first weights there is no sum whose rounding could change a sign.
            is_late = len(gradients) < len(self.weights)
            if not weights and config.get("activation") in ("relu", "leaky_relu") and is_late:
                self._meet_kink(x)
        return grad.reshape(self._input_shape), gradients

    def penalty(self):
        """The sum of all regularizers."""
        pairs = [(_regularizer(config), weights) for _, config, weights in self._steps]
        return sum(r.l1 * np.abs(w[0]).sum() + r.l2 * (w[0] ** 2).sum() for r, w in pairs if r)

    def _meet_kink(self, x):
        if x.any():
            sizes = np.abs(x[x != 0])
            self.kink = min(self.kink, sizes.min() / sizes.mean())


def _regularizer(config):
    return config.get("kernel_regularizer") or config.get("embeddings_regularizer")
