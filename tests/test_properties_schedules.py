"""Random networks of the shapes that the CPU schedules in ways of their own, against NumPy."""

import pytest

import fastnn as nn
from networks import OPTIMIZERS, check_fit, features, targets
from strategies import seeded
from workloads import compiled

pytestmark = pytest.mark.sanitize


def check(draw, dtype, front, x, widths, batch_size, epochs=1, most_outputs=12):
    labels = draw.pick("numbers", "real", "soft")
    outputs = draw.size(most_outputs, 1 if labels == "real" else 2)
    # With many values, some input of relu is always within a rounding error of its kink.
    names = (
        "tanh",
        None,
        "sigmoid",
        "silu",
        *["relu"] * 3 * (len(x) * sum(widths) * epochs < 9000),
    )
    layers = [nn.Input(x.shape[1]), *front]
    for units in widths:
        layers.append(nn.Dense(units, draw.pick(*names), **draw_options(draw)))
        layers += [nn.Dropout(0.25)] * draw.pick(0, 0, 0, 1)
    layers.append(nn.Dense(outputs, use_bias=draw.pick(True, True, False)))
    model = compiled(layers, "cpu", dtype, draw.pick(*OPTIMIZERS), labels)
    squared_length = float((nn.Sequential(layers[: 1 + len(front)])(x) ** 2).sum()) / len(x)
    model.optimizer.learning_rate *= min(1, 10 / max(squared_length, *widths, 1))  # or it diverges
    model.optimizer.global_clipnorm = draw.pick(None, None, None, 0.3)
    y, place = targets(draw.rng, len(x), outputs, labels), draw.pick(None, None, draw.place)
    shuffle = draw.pick(True, False)
    check_fit(draw.device, model, x, y, batch_size, epochs, shuffle, rng=draw.rng, place=place)


def draw_options(draw):
    return {
        "use_bias": draw.pick(True, True, False),
        "kernel_regularizer": draw.pick(None, None, None, nn.L2(0.01)),
        "trainable": draw.pick(*[True] * 7, False),
    }


def draw_features(draw, rows, inputs):
    """Features of any density, and the layers that scale them."""
    stored = draw.pick("float32", "uint8", "float64")
    x = features(draw.rng, (rows, inputs), stored, draw.pick(0.15, 0.02, 0.4, 1))
    if draw.pick(False, False, True):
        x[draw.integer(0, rows - 1)] = draw.pick(0, 1)
    size = 128 if stored == "uint8" else 1
    way = draw.pick("scale", "offset", "z-scores", "both", "dropout")
    front = [nn.Rescaling(1 / size, 0 if way == "scale" else draw.pick(-0.13, 0.5, -2))]
    if way in ("z-scores", "both"):
        size = 1 if way == "both" else size
        mean = size * draw.rng.normal(0, draw.pick(0.2, 0.2, 2), inputs)
        variance = size**2 * draw.rng.uniform(0.5, 2, inputs)
        front[way == "both" :] = [nn.Normalization(-1, mean, variance)]
    return front + [nn.Dropout(0.2)] * (way == "dropout"), x


def draw_rows(draw, batch_size, *steps):
    return draw.pick(*steps) * batch_size + draw.pick(batch_size, 1, draw.integer(1, batch_size))


@seeded(15, campaign=10)
def test_a_wide_first_layer(draw, dtype):
    inputs = draw.pick(512, 513, 784, 1024, 1031, 2049, draw.integer(500, 1300))
    batch_size = draw.pick(15, 16, 17, 32, draw.size(100, 1), draw.pick(64, 263, 264, 265))
    front, x = draw_features(draw, draw_rows(draw, batch_size, 1, 2, 4), inputs)
    widths = [draw.size(most, 1) for most in draw.pick((70,), (130,), (), (40, 20))]
    check(draw, dtype, front, x, widths, batch_size)


@seeded(10, campaign=10)
def test_a_head_in_pieces(draw, dtype):
    batch_size = draw.pick(96, 97, 200, 384, 777, draw.integer(48, 500))
    front, x = draw_features(draw, draw_rows(draw, batch_size, 3, 4, 6), draw.size(60, 1))
    check(draw, dtype, front, x, [draw.size(100, 16) for _ in range(draw.pick(1, 2))], batch_size)


@seeded(15, campaign=12)
def test_batches_of_one_or_two_rows(draw, dtype):
    inputs = draw.pick(draw.size(130, 1), draw.integer(250, 800))
    front, x = draw_features(draw, draw.integer(1, 7), inputs)
    widths = [draw.size(draw.pick(70, 300), 1) for _ in range(draw.pick(1, 2, 0))]
    check(draw, dtype, front, x, widths, draw.pick(1, 2))


@seeded(10, campaign=12)
def test_many_short_epochs(draw, dtype):
    batch_size = draw.size(40, 1)
    inputs = draw.pick(draw.size(40, 1), draw.size(40, 1), 600)
    front, x = draw_features(draw, draw_rows(draw, batch_size, 0, 1, 2), inputs)
    widths = [draw.size(40, 1) for _ in range(draw.pick(1, 2, 0))]
    check(draw, dtype, front, x, widths, batch_size, draw.integer(3, 9))


@seeded(12, campaign=10)
def test_a_body_in_halves(draw, dtype):
    batch_size = draw.pick(1, 3, 8, 9, 32, draw.size(120, 1))
    inputs = draw.pick(draw.size(64, 1), draw.integer(65, 400))
    front, x = draw_features(draw, draw_rows(draw, batch_size, 3, 1, 4), inputs)
    widths = [draw.pick(draw.integer(65, 450), draw.size(64, 1)) for _ in range(draw.pick(1, 0, 2))]
    widths += [draw.pick(257, 130, draw.integer(130, 450)) for _ in range(2)]
    check(draw, dtype, front, x, widths, batch_size)


@seeded(12, campaign=12)
def test_many_steps_of_a_few_rows(draw, dtype):
    batch_size = draw.integer(1, 14)
    front, x = draw_features(draw, draw_rows(draw, batch_size, 3, 5), draw.size(140, 1))
    widths = [draw.size(draw.pick(140, 14), 1) for _ in range(draw.pick(2, 1, 3))]
    check(draw, dtype, front, x, widths, batch_size)


@seeded(12, campaign=10)
def test_many_outputs(draw, dtype):
    batch_size = draw.pick(1, 15, 16, 17, 33, draw.size(300, 1))
    front, x = draw_features(draw, draw_rows(draw, batch_size, 0, 1, 3), draw.size(30, 1))
    widths = [draw.size(40, 1) for _ in range(draw.pick(0, 1))]
    check(draw, dtype, front, x, widths, batch_size, most_outputs=draw.pick(70, 200, 1100))


@seeded(12, campaign=12)
def test_many_steps_of_middling_batches(draw, dtype):
    batch_size = draw.pick(12, 13, 128, 129, draw.integer(13, 47))
    front, x = draw_features(draw, draw_rows(draw, batch_size, 3, 4), draw.size(100, 1))
    check(draw, dtype, front, x, [draw.size(140, 1) for _ in range(draw.pick(1, 2))], batch_size)
