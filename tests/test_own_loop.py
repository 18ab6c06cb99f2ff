"""`forward`, `backward` and `optimizer.step`: a training loop of the user's own."""

import numpy as np
import pytest

import fastnn as nn
import reference
from fastnn import ops
from networks import (
    OPTIMIZERS,
    classifier,
    clear_of_kinks,
    draw_layers,
    features,
    randomise,
    table,
    tolerance,
)
from reference import assert_close, assert_identical, eps
from strategies import normal, seeded
from workloads import CASES


def check_passes(device, model, x, grad, logits, rng, place=lambda *arrays: arrays):
    def run(network):
        outputs = network.forward(x, logits)
        slope, gradients = network.backward(grad)
        return [outputs, slope, *gradients]

    _, exact, _, rough = clear_of_kinks(model, rng, run)
    inputs, slope = place(x, grad)

    def compute():
        results = [model.forward(inputs, logits=logits), model.backward(slope)]
        results = results if isinstance(inputs, np.ndarray) else device.get(results)
        return [*results, *device.get(model.gradients)]

    dtype = np.dtype(model.dtype)
    bounds = [tolerance(rough[:1], exact[:1], dtype) + 8 * eps(dtype)]
    bounds += [tolerance(rough[1:], exact[1:], dtype) + 8 * eps(dtype)] * (len(exact) - 1)
    for results in device.each_way(compute):
        for i, (result, expected, bound) in enumerate(zip(results, exact, bounds, strict=True)):
            assert result.dtype == dtype
            assert_close(result, expected, bound, f"array {i} of outputs, dx and gradients")


@seeded(40, 12)
def test_random_networks(draw, device, dtype):
    shape, outputs = draw.pick((draw.size(device.size(150, 40), 1),), (3, 5)), draw.size(40, 1)
    stored, rows = draw.pick("float32", "uint8", "float64"), draw.size(device.size(150, 40), 1)
    layers = draw_layers(draw, shape, outputs, 1 / 128 if stored == "uint8" else 1)
    model = nn.Sequential(layers, device=device, dtype=dtype)
    x = features(draw.rng, (rows, *shape), stored, draw.pick(1, 0.1))
    grad = draw.normal((rows, outputs), np.float32)
    check_passes(device, model, x, grad, draw.pick(False, True), draw.rng, draw.place)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["sparse bytes", "large layers", "narrow, large batches"])
def test_large_networks(device, dtype, rng, name):
    case = CASES[name].on(device)
    model, x, _ = case.make(device, dtype, rng)
    check_passes(device, model, x, normal(rng, (len(x), case.widths[-1]), dtype), False, rng)


@pytest.mark.parametrize("name", ["sparse bytes", "large layers", "table", "deep", "many classes"])
def test_forward_equals_predict(device, dtype, rng, name):
    model, x, _ = CASES[name].on(device).make(device, dtype, rng)
    randomise(model, rng)
    for rows in x, x[:1]:
        for forward, predicted in device.each_way(
            lambda rows=rows: [model.forward(rows), model.predict(rows)]
        ):
            assert_close(forward, predicted)


@pytest.mark.parametrize("last", ["softmax", "sigmoid", "tanh", None])
@pytest.mark.parametrize("separate", [False, True])
def test_logits_stop_before_a_final_softmax_or_sigmoid(device, rng, last, separate):
    layers = [nn.Dense(4), nn.Activation(last)] if separate else [nn.Dense(4, last)]
    model = randomise(nn.Sequential([nn.Input(3), *layers], device=device, dtype="float64"), rng)
    x, (kernel, bias) = rng.standard_normal((5, 3)), model.get_weights()
    sums = x @ kernel + bias
    assert_close(model.forward(x, logits=True), np.tanh(sums) if last == "tanh" else sums, 1e-14)
    assert_close(model.forward(x), reference.activate(last or "linear", sums), 1e-14)


def own_step(device, model, x, y):
    logits = model.forward(device.put(x), training=True, logits=True)
    model.backward(ops.softmax_cross_entropy_backward(logits, device.put(y)))
    model.optimizer.step(model.parameters, model.gradients)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_own_steps_and_fused_steps_share_one_optimizer(device, optimizer):
    model, (x, y) = classifier(device, optimizer, dtype="float64"), table()
    trainer = reference.Trainer(model)
    for _ in range(2):
        own_step(device, model, x, y)
        model.train_on_batch(x, y)
        model.fit(x, y, len(x), verbose=0)
    for _ in range(6):
        trainer.train_on_batch(x, y)
    for weight, expected in zip(model.get_weights(), trainer.weights, strict=True):
        assert_close(weight, expected, 1e-12)


def test_backward_overwrites_the_same_arrays_and_can_be_repeated(device, rng):
    model, (x, _) = classifier(device), table()
    grad, held = normal(rng, (len(x), 3), np.float32), model.gradients
    model.forward(x)
    first = [model.backward(grad), *device.get(held)]
    assert all(array.any() for array in first)
    doubled = [model.backward(2 * grad), *device.get(held)]
    assert_identical(doubled, [2 * array for array in first])


def test_backward_is_not_disturbed_by_what_happens_after_forward(device, rng):
    model, (x, y) = classifier(device), table()
    grad = normal(rng, (len(x), 3), np.float32)
    model.forward(x)
    expected = [model.backward(grad), *device.get(model.gradients)]

    inputs, slope = device.put(x), device.put(grad)
    model.forward(inputs)[...] = 0
    inputs[...] = 0
    model.predict(x[:7])
    model.evaluate(x, y)
    assert_identical(device.get([model.backward(slope), *model.gradients]), expected)
    assert_close(device.get(slope), grad)


@pytest.mark.parametrize("name", ["sparse bytes", "large layers", "table"])
def test_parameters_are_live(device, rng, name):
    model, x, y = CASES[name].on(device).make(device, "float32", rng)
    parameters = model.parameters
    model.fit(x, y, verbose=0)
    model.predict(x)
    assert_identical(device.get(parameters), model.get_weights())
    for parameter in parameters:
        parameter[...] = 0
    for outputs in model.predict(x), model.forward(x):
        assert_close(outputs, np.full(outputs.shape, 1 / outputs.shape[1]), 1e-7)
    assert_close(model.train_on_batch(x, y).loss, np.log(outputs.shape[1]), 1e-6)


def test_no_rows_give_zero_gradients(device):
    model, (x, _) = classifier(device), table()
    model.backward(model.forward(x))
    assert model.backward(model.forward(x[:0])).shape == (0, 7)
    assert not any(gradient.any() for gradient in device.get(model.gradients))


def test_layers_without_weights_pass_gradients_in_the_inputs_shape(device, rng):
    model = nn.Sequential([nn.Rescaling(3, 1), nn.Activation("tanh")], device=device)
    x = normal(rng, (4, 2, 3), np.float32)
    y = np.tanh(3 * reference.wide(x) + 1)
    assert_close(model.forward(x), y, 1e-6)
    assert_close(model.backward(np.ones((4, 2, 3))), 3 * (1 - y**2), 3e-6)


def test_backward_needs_the_forward_pass_that_it_undoes(device):
    model, (x, _) = classifier(device), table()
    with pytest.raises(RuntimeError, match="forward first"):
        model.backward(np.ones((50, 3)))
    model.forward(x)
    with pytest.raises(ValueError, match=r"grad has shape \(49, 3\).*\(50, 3\)"):
        model.backward(np.ones((49, 3)))
    with pytest.raises(ValueError, match="nan"):
        model.forward(x * np.nan)
    with pytest.raises(RuntimeError, match="forward first"):
        model.backward(np.ones((50, 3)))
