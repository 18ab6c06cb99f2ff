"""The native shortcuts and the kept model of a lone layer give what the general paths give."""

import copy
import pickle

import numpy as np
import pytest

import fastnn as nn
from fastnn import ops
from reference import assert_close, assert_identical


def general(model, x):
    """`steps` rules out the shortcut."""
    return model.predict(np.asarray(x), len(x), steps=1)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    "stored", ["i1", "u1", "u2", ">i4", "i8", "u8", "?", "f2", "f4", "f8", list]
)
@pytest.mark.parametrize("shape", [(5,), (1,), (3, 4), (2, 1, 3)])
def test_predict_on_each_form_of_a_few_rows(rng, dtype, stored, shape):
    model = nn.Sequential([nn.Input(shape), nn.Dense(3, "tanh")], seed=0, dtype=dtype)
    for rows in 1, 7:
        x = rng.integers(4, size=(rows, *shape))
        x = (x / 3).tolist() if stored is list else x.astype(stored)
        assert_identical([model.predict(x)], [general(model, x)])
        assert model.predict(x).shape == (rows, *shape[:-1], 3)


@pytest.mark.parametrize(
    "x", [np.ones((2, 4, 3)), np.ones((2, 12)), np.ones((3, 4), int), [[1], [2, 3]]]
)
def test_predict_refuses_another_shape_of_the_same_size(x):
    with pytest.raises(ValueError, match="shape"):
        nn.Sequential([nn.Input((3, 4)), nn.Flatten()]).predict(x)


def test_predict_follows_an_array_that_replaces_a_weight():
    model = nn.Sequential([nn.Input(3), nn.Dense(2)], seed=0)
    x = np.ones((1, 3), np.float32)
    model.predict(x)
    model.layers[0].weights[0] = np.full((3, 2), 2, np.float32)
    assert_identical([model.predict(x)], [np.full((1, 2), 6, np.float32)])
    model.layers[0].weights[0] = np.full((3, 2), 2, ">f4")
    with pytest.raises(TypeError, match=">f4"):
        model.predict(x)


@pytest.mark.sanitize
def test_column_major_activations(rng, dtype):
    x, grad = rng.standard_normal((2, 67, 5)).astype(dtype)
    turned = np.asfortranarray(x), np.asfortranarray(grad)
    for name in "tanh", "softmax":
        forward, backward = getattr(ops, name), getattr(ops, f"{name}_backward")
        results = [forward(turned[0]), backward(*turned), backward(turned[0], grad)]
        assert_identical(results, [forward(x), *[backward(x, grad)] * 2])
    with pytest.raises(ValueError, match="shape"):
        ops.tanh_backward(turned[0], np.asfortranarray(grad[1:]))


@pytest.mark.parametrize(
    "shapes", [((4, 3), (2, 5), (4, 5)), ((4, 3), (3, 5), (3, 5)), ((4, 3), (3, 5), (4,))]
)
def test_matmul_backward_refuses_shapes_that_do_not_chain(shapes):
    with pytest.raises(ValueError, match="shape"):
        ops.matmul_backward(*map(np.ones, shapes))


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_lone_layer_follows_its_own_weights_and_each_input(rng, clone):
    layer, x = nn.Dense(2, use_bias=False), rng.standard_normal((4, 6, 3), np.float32)
    for _ in range(3):
        layer(x)
    twin = clone(layer)
    twin.weights = [2 * layer.weights[0]]
    for part in x, x[0], x[0, 0], x.astype(np.float64):
        assert_close(layer(part), part @ layer.weights[0], 1e-5)
        assert_close(twin(part), part @ twin.weights[0], 1e-5)
    with pytest.raises(ValueError, match="3"):
        layer(x[..., :2])


def test_a_lone_dropout_draws_anew_and_follows_its_rate():
    layer, x = nn.Dropout(0.5), np.ones((1, 1000))
    assert not np.array_equal(layer(x, training=True), layer(x, training=True))
    layer.rate = 0
    assert_identical([layer(x, training=True)], [x])
