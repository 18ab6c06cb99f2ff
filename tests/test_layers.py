"""Layers, their starting weights, and reading, writing and sharing weights."""

import numpy as np
import pytest

import fastnn as nn
import reference
from networks import classifier, randomise, table
from reference import assert_close, assert_identical, eps
from strategies import seeded


@pytest.mark.parametrize(
    ("options", "variance"),
    [
        ({}, 2 / 800),
        ({"kernel_initializer": "glorot_uniform"}, 2 / 800),
        ({"kernel_initializer": "glorot_normal"}, 2 / 800),
        ({"kernel_initializer": "he_uniform"}, 2 / 600),
        ({"kernel_initializer": "he_normal"}, 2 / 600),
        ({"kernel_initializer": "zeros"}, 0),
    ],
    ids=str,
)
def test_initializers(dtype, options, variance):
    model = nn.Sequential([nn.Input(600), nn.Dense(200, **options)], seed=0, dtype=dtype)
    kernel, bias = model.get_weights()
    assert (kernel.shape, kernel.dtype) == ((600, 200), dtype)
    assert_close(bias, np.zeros(200))
    deviation = np.sqrt(variance)
    assert_close(kernel.mean(), 0, 0.02 * deviation)
    assert_close(kernel.std(), deviation, 0.01 * deviation)
    # A normal that is cut off at two deviations keeps 0.8796 of its deviation.
    limit = deviation * (2 / 0.8796 if "normal" in str(options) else np.sqrt(3))
    assert_close([kernel.min(), kernel.max()], [-limit, limit], 0.005 * limit)


@seeded(60, 20)
def test_any_sequence_of_layers_predicts_like_numpy(draw, device):
    """This includes what cannot be trained: no Dense layer at all, or step anywhere."""
    names = [name for name in reference.ACTIVATIONS if name != "exponential"]  # which overflows
    choices = [
        lambda: nn.Rescaling(draw.pick(2, -0.5, 1, 0), draw.pick(0, 0.375)),
        lambda: nn.Activation(draw.pick(*names)),
        lambda: nn.Dense(draw.size(20, 2), draw.pick(*names)),
        nn.Flatten,
        nn.Softmax,
    ]
    layers = [choices[draw.integer(0, 4)]() for _ in range(draw.integer(0, 6))]
    x = draw.normal((draw.size(20, 1), draw.size(70, 2)), np.float64)
    model = nn.Sequential([nn.Input(x.shape[1]), *layers], device=device, dtype="float64")
    expected = reference.Network(randomise(model, draw.rng)).forward(x)
    for result in draw.call(model.predict, x):
        assert_close(result, expected, 200 * eps(np.float64) * max(1, np.abs(expected).max()))


def test_step_is_one_at_zero(device):
    model = nn.Sequential([nn.Input(2), nn.Dense(1, "step")], device=device)
    model.set_weights([[[1], [1]], [-2]])
    assert model.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).ravel().tolist() == [0, 0, 0, 1]


def test_weights_are_copied_in_and_out(device, rng):
    model = classifier(device)
    live = model.parameters
    given = [rng.standard_normal(weight.shape) for weight in live]
    expected = [weight.astype(np.float32) for weight in given]
    assert [weight.shape for weight in given] == [(7, 9), (9,), (9, 3), (3,)]
    model.set_weights([np.asfortranarray(given[0]), given[1].tolist(), *map(device.put, given[2:])])
    for weight in *given, *model.get_weights(), *model.layers[0].get_weights():
        weight[...] = 0
    assert_identical(model.get_weights(), expected)
    assert_identical(device.get(live), expected)
    assert_identical(model.layers[1].get_weights(), expected[2:])
    model.layers[1].set_weights(given[2:])
    assert_identical(model.get_weights(), expected[:2] + [0 * weight for weight in expected[2:]])


def test_live_weights_may_be_swapped(device):
    model = nn.Sequential([nn.Input(3), nn.Dense(3), nn.Dense(3)], device=device)
    before, live = model.get_weights(), model.parameters
    model.set_weights([live[2].T, live[3], live[0], live[1]])
    assert_identical(model.get_weights(), [before[2].T, before[3], before[0], before[1]])


def test_built_layers_keep_their_weights_in_another_model(device, dtype):
    model, (x, y) = classifier(device, dtype=dtype), table()
    hidden = nn.Sequential(model.layers[:1])
    assert (hidden.device, hidden.dtype) == (model.device, model.dtype)
    assert all(layer.trainable for layer in model.layers)
    for _ in range(2):
        kernel, bias = map(reference.wide, model.get_weights()[:2])
        assert_close(hidden.predict(x), np.tanh(x @ kernel + bias), 20 * eps(dtype))
        model.fit(x, y, verbose=0)


def test_a_layer_added_to_a_trained_model(device):
    model, (x, y) = classifier(device), table()
    model.fit(x, y, verbose=0)
    before = model.get_weights()
    model.add(nn.Dense(4))
    assert_identical(model.get_weights()[:4], before)
    assert_close(model.predict(x), reference.Network(model).forward(x), 1e-6)
    model.compile("adam", "cross_entropy")
    model.fit(x, y, verbose=0)
    assert (model.get_weights()[0] != before[0]).all()


@pytest.mark.parametrize("call", ["predict", "forward", "fit", "evaluate", "train_on_batch"])
def test_a_model_builds_on_its_first_data(device, call):
    model = nn.Sequential([nn.Dense(3)], device=device)
    model.compile("sgd", "cross_entropy")
    assert not model.built
    getattr(model, call)(*table()[: 1 if call in ("predict", "forward") else 2])
    assert model.built
    assert model.count_params() == 24
