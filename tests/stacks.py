"""Random stacks of all kinds of layers, with features that they can take."""

import math

import numpy as np

import fastnn as nn

ACTIVATIONS = (None, "gelu", "leaky_relu", "silu", "tanh", "relu", "sigmoid")


def draw_stack(draw, rows, widest=40):
    """Layers that can be trained and end in Dense, and float32 features for them.

    Also gives the features' mask of ids, at which there is no gradient to measure.
    """
    leading = draw.pick((), (), (3,), (2, 2))
    shape = (*leading, draw.size(widest // math.prod(leading) + 2, 2))
    layers, x, is_id = _draw_front(draw, rows, shape)
    for layer in layers:
        shape = layer._output_shape(shape)
    for _ in range(draw.integer(1, 5)):
        for layer in _draw_middle(draw, shape, widest):
            layers.append(layer)
            shape = layer._output_shape(shape)
    last = nn.Dense(draw.size(min(widest, 12), 2), draw.pick(None, "softmax", "gelu"))
    return [nn.Input(x.shape[1:]), *layers, *[nn.Flatten()] * draw.pick(1, 1, 0), last], x, is_id


def _draw_front(draw, rows, shape):
    """The layers that must see the features as they are."""
    x, is_id = draw.normal((rows, *shape), np.float32), np.zeros(shape, bool)
    order = draw.rng.permutation(shape[-1]).tolist()
    count = draw.pick(0, 1, shape[-1], shape[-1] // 2)
    ids, numbers, layers = order[:count], order[count:], []
    if numbers and draw.pick(True, False):
        transform = draw.pick(None, "log", "log1p", "sqrt")
        x = np.exp(x / 2) if transform else 3 * x + 5
        layer = nn.Normalization(
            draw.pick(-1, None, range(1, len(shape) + 1), 1),
            method=draw.pick("zscore", "minmax"),
            transform=transform,
            columns=numbers if ids else draw.pick(None, numbers[1:]),
        )
        layer.adapt([x / 2, x + 1, 2 * x])  # so that one row varies, and no feature becomes 0
        layers.append(layer)
    if ids:
        # In a constant row, whether the mean rounds is luck, so NumPy's error is no yardstick.
        vocabulary = draw.pick(5, 1 if numbers else 2, 40)
        x[..., ids] = draw.rng.integers(vocabulary, size=x[..., ids].shape)
        is_id[..., ids] = True
        columns = ids if numbers else draw.pick(None, ids)
        options = _draw_options(draw, "embeddings_regularizer")
        layers.append(nn.Embedding(vocabulary, draw.pick(3, 1, 2, 17), columns, **options))
    return layers, x, is_id


def _draw_middle(draw, shape, widest):
    width, size = shape[-1], math.prod(shape)
    kind = draw.pick("dense", "dropout", "layer norm", "dense", "reshape", "scaling", "activation")
    if kind == "dropout":
        return [nn.Dropout(draw.pick(0.25, 0.5, 0.03, 0))]
    if kind == "layer norm" and width > 1:
        return [nn.LayerNormalization(-1, draw.pick(1e-3, 0.1), trainable=draw.pick(True, False))]
    if kind == "reshape":
        divisor = draw.pick(*[n for n in (2, 3, 4, 1) if size % n == 0])
        return [draw.pick(nn.Reshape((divisor, -1)), nn.Reshape((-1, 1, divisor)), nn.Flatten())]
    if kind == "scaling":
        mean, variance = draw.rng.normal(0, 0.3, width), draw.rng.uniform(0.5, 2, width)
        fixed = nn.Normalization(-1, mean, variance, invert=draw.pick(False, True))
        return [draw.pick(fixed, nn.Rescaling(-1.5, 0.25))]
    if kind == "activation":
        name = draw.pick("exponential", *["softmax"] * (width > 1), *ACTIVATIONS)
        return [*[nn.Activation("tanh")] * (name == "exponential"), nn.Activation(name)]
    units = draw.size(max(2, 2 * widest * width // size if size > 2 * width else widest), 1)
    name = draw.pick(*ACTIVATIONS, *["softmax"] * (units > 1))
    options = _draw_options(draw, "kernel_regularizer")
    return [nn.Dense(units, name, use_bias=draw.pick(True, True, False), **options)]


def _draw_options(draw, argument):
    regularizer = draw.pick(None, None, nn.L2(0.02), nn.L1(0.01), nn.L1L2(0.003, 0.01))
    return {argument: regularizer, "trainable": draw.pick(True, True, True, False)}
