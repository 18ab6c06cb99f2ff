"""Every gradient against finite differences of the forward pass, in float64."""

import numpy as np
import pytest

import fastnn as nn
import reference
from fastnn import ops
from networks import clear_of_kinks, draw_layers, randomise, targets
from reference import ACTIVATIONS, assert_close, finite_differences
from strategies import seeded

TOLERANCE = 1e-7


def check(device, rng, forward, backward, *inputs):
    """`backward(*inputs, grad)` is the gradient of `sum(forward(*inputs) * grad)` at each input."""

    def value():
        return device.get(forward(*map(device.put, inputs)))

    grad = np.asarray(rng.standard_normal(value().shape))
    expected = [finite_differences(lambda: (value() * grad).sum(), array) for array in inputs]
    for results in device.call(backward, *inputs, grad):
        for result, gradient in zip(results, expected, strict=True):
            assert_close(result, gradient, TOLERANCE)


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name != "linear"])
def test_activations(device, rng, name):
    forward, backward = getattr(ops, name), getattr(ops, f"{name}_backward")
    check(device, rng, forward, lambda x, grad: [backward(x, grad)], rng.normal(0, 2, (2, 19)))


def test_bias(device, rng):
    x = device.put(rng.standard_normal((2, 3, 5)))
    backward = ops.bias_add_backward
    check(device, rng, lambda b: ops.bias_add(x, b), lambda _, g: [backward(g)], rng.random(5))


@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 4), (4, 2)),
        ((4,), (4,)),
        ((3, 4), (4,)),
        ((3,), (2, 3, 2)),
        ((2, 2, 3), (3, 2)),
        ((2, 1, 1, 2), (3, 2, 1)),
    ],
    ids=str,
)
def test_matmul(device, rng, shapes):
    check(device, rng, ops.matmul, ops.matmul_backward, *map(rng.standard_normal, shapes))


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("bias", [(3,), ()], ids=["vector", "scalar"])
def test_dense(device, rng, name, bias):
    inputs = [np.asarray(rng.standard_normal(shape)) for shape in ((2, 1, 4), (4, 3), bias)]

    def forward(*arguments):
        return ops.dense(*arguments, name)

    check(device, rng, forward, lambda *arguments: ops.dense_backward(*arguments, name), *inputs)


@pytest.mark.parametrize("kind", ["numbers", "one-hot", "soft", "unnormalised", "real"])
def test_losses(device, rng, kind):
    name = "mse" if kind == "real" else "softmax_cross_entropy"
    y = device.put(rng.random((4, 5)) if kind == "unnormalised" else targets(rng, 4, 5, kind))
    forward, backward = getattr(ops, name), getattr(ops, f"{name}_backward")
    x = rng.normal(0, 2, (4, 5))
    check(device, rng, lambda x: forward(x, y), lambda x, grad: [backward(x, y) * grad], x)


@pytest.mark.parametrize("name", ["binary_crossentropy", "perceptron", "mae", "huber", "poisson"])
def test_elementwise_losses(device, rng, name):
    forward, backward = getattr(ops, name), getattr(ops, f"{name}_backward")
    x, y = rng.normal(0, 2, (4, 5)), device.put(rng.integers(2, size=(4, 5)).astype(float))
    x = np.exp(x / 4) if name == "poisson" else x
    check(device, rng, lambda x: forward(x, y), lambda x, grad: [backward(x, y) * grad], x)


@seeded(15, 3)
def test_backward_of_random_networks(draw, device):
    shape, outputs = draw.pick((3,), (2, 2)), draw.integer(1, 3)
    layers = draw_layers(draw, shape, outputs, widest=device.size(5, 3))
    model = nn.Sequential(layers, device=device, dtype="float64")
    x, grad = draw.normal((2, *shape), np.float64), draw.normal((2, outputs), np.float64)
    logits = draw.pick(False, True)
    clear_of_kinks(model, draw.rng, lambda copy: copy.backward(copy.forward(x)), margin=1e-3)
    weights = model.get_weights()

    def value():
        model.set_weights(weights)
        return (model.forward(x, logits=logits) * grad).sum()

    expected = [finite_differences(value, array) for array in (x, *weights)]
    value()
    results = [model.backward(grad), *device.get(model.gradients)]
    for result, gradient in zip(results, expected, strict=True):
        assert_close(result, gradient, TOLERANCE * max(1, np.abs(gradient).max()))


@pytest.mark.parametrize("kind", ["numbers", "soft", "real"])
@pytest.mark.parametrize("last", [None, "softmax", "sigmoid", "tanh"])
def test_a_fused_step_descends_the_loss_that_evaluate_reports(device, rng, kind, last):
    layers = [nn.Input(2), nn.Dense(2, "sigmoid"), nn.Rescaling(2, -1), nn.Dense(3, last)]
    model = randomise(nn.Sequential(layers, device=device, dtype="float64"), rng)
    model.compile(nn.SGD(1), "mse" if kind == "real" else "cross_entropy")
    x, y, weights = rng.standard_normal((5, 2)), targets(rng, 5, 3, kind), model.get_weights()

    def loss():
        model.set_weights(weights)
        return model.evaluate(x, y)

    expected = [finite_differences(loss, weight) for weight in weights]
    assert_close(loss(), reference.Trainer(model).evaluate(x, y)["loss"], 1e-14)
    model.train_on_batch(x, y)
    for before, after, gradient in zip(weights, model.get_weights(), expected, strict=True):
        assert_close(before - after, gradient, TOLERANCE)
