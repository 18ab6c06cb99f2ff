"""Stacks of all kinds of layers against NumPy: forward, backward and whole fits."""

import numpy as np
import pytest

import fastnn as nn
from networks import OPTIMIZERS, check_fit, clear_of_kinks, targets, tolerance
from reference import assert_close, eps, finite_differences
from stacks import draw_stack
from strategies import normal, seeded
from workloads import LAYER_CASES, compiled


def check_passes(device, model, x, rng, training=True, logits=False):
    grad = normal(rng, (len(x), *model.output_shape[1:]), np.float32)

    def run(network):
        outputs = network.forward(x, logits, training)
        slope, gradients = network.backward(grad)
        return [outputs, slope, *(each for each in gradients if each is not None)]

    def compute():
        model._draws = 0
        results = [model.forward(x, training, logits), model.backward(grad)]
        return results + device.get([each for each in model.gradients if each is not None])

    _, exact, _, rough = clear_of_kinks(model, rng, run)
    dtype = np.dtype(model.dtype)
    bounds = [tolerance(rough[:1], exact[:1], dtype)]
    bounds += [tolerance(rough[1:], exact[1:], dtype)] * (len(exact) - 1)
    for results in device.each_way(compute):
        for i, (result, expected, bound) in enumerate(zip(results, exact, bounds, strict=True)):
            assert result.dtype == dtype
            assert_close(result, expected, bound + 8 * eps(dtype), f"array {i} of y, dx, gradients")


@seeded(80, 15)
def test_passes_of_random_stacks(draw, device, dtype):
    layers, x, _ = draw_stack(draw, draw.size(device.size(150, 20), 1), device.size(70, 20))
    model = nn.Sequential(layers, seed=draw.integer(0, 99), device=device, dtype=dtype)
    check_passes(device, model, x, draw.rng, draw.pick(True, False), draw.pick(False, True))


@seeded(25, 2)
def test_backward_of_random_stacks_by_finite_differences(draw, device):
    layers, x, is_id = draw_stack(draw, 2, device.size(4, 2))
    model = nn.Sequential(layers, seed=0, device=device, dtype="float64")
    grad = draw.normal((2, *model.output_shape[1:]), np.float64)

    def run(network):
        network.forward(x, training=True)
        network.backward(grad)

    network, *_ = clear_of_kinks(model, draw.rng, run, margin=1e-4)
    x = x.astype(np.float64)
    numbers = x[:, ~is_id]

    def value():
        model.set_weights(network.weights)
        x[:, ~is_id], model._draws = numbers, 0
        return (model.forward(x, training=True) * grad).sum() + network.penalty()

    value()
    slope, gradients = model.backward(grad), device.get(model.gradients)
    assert not slope[:, is_id].any()
    results = [slope[:, ~is_id], *gradients]
    for result, array in zip(results, [numbers, *network.weights], strict=True):
        if result is not None and result.size:
            expected = finite_differences(value, array)
            assert_close(result, expected, 1e-6 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@seeded(20, 4)
def test_fits_of_random_stacks(draw, device, dtype, optimizer):
    batch_size = draw.size(device.size(150, 20), 1)
    rows = draw.pick(2, 1, 0) * batch_size + draw.integer(1, batch_size)
    layers, x, _ = draw_stack(draw, rows, device.size(40, 12))
    shape = nn.Sequential(layers, device=device, dtype=dtype).output_shape[1:]
    labels = draw.pick("numbers", "real", "soft") if len(shape) == 1 else "real"
    model = compiled(layers, device, dtype, optimizer, labels)
    y = targets(draw.rng, rows, np.prod(shape), labels)
    y = y.reshape(rows, *shape) if labels == "real" else y
    epochs, shuffle, place = draw.pick(2, 1), draw.pick(True, False), draw.pick(None, draw.place)
    check_fit(device, model, x, y, batch_size, epochs, shuffle, rng=draw.rng, place=place)


@pytest.mark.parametrize("name", LAYER_CASES)
def test_fits_in_each_kind_of_schedule(device, dtype, rng, name):
    model, x, y, batch_size = LAYER_CASES[name].make(device, dtype, rng)
    assert check_fit(device, model, x, y, batch_size, 1, rng=rng) < 0.01


@pytest.mark.parametrize("name", [name for name, case in LAYER_CASES.items() if case.density < 1])
def test_fits_on_scipy_matrices(device, dtype, rng, name):
    sparse = pytest.importorskip("scipy.sparse")
    model, x, y, batch_size = LAYER_CASES[name].make(device, dtype, rng)

    def place(x, y):
        return sparse.csr_array(x), y

    assert check_fit(device, model, x, y, batch_size, 1, rng=rng, place=place) < 0.01


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["pieces of a head", "a body", "positions in a body"])
def test_passes_that_are_large_enough_for_threads(device, dtype, rng, name):
    model, x, _, _ = LAYER_CASES[name].make(device, dtype, rng)
    check_passes(device, model, x, rng)
