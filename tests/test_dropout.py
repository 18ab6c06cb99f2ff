"""When dropout is active, and the statistics of what it drops."""

import copy

import numpy as np
import pytest

import fastnn as nn
import reference
from fastnn import ops
from networks import table
from reference import assert_close, assert_identical


def kept(model, shape):
    return model(np.ones(shape, np.float32), training=True) != 0


def dropping(rate, seed=0, device="cpu", before=0):
    """A model of one active Dropout, which is its number `before`."""
    layers = [*(nn.Dropout(0) for _ in range(before)), nn.Dropout(rate)]
    return nn.Sequential(layers, seed=seed, device=device)


def network(device, seed=0, rate=0.4):
    layers = [nn.Input(7), nn.Dense(19, "tanh"), nn.Dropout(rate), nn.Dense(3, "softmax")]
    model = nn.Sequential(layers, seed=seed, device=device, dtype="float64")
    model.compile(nn.SGD(0.1), "cross_entropy")
    return model


def standardised(mask, rate):
    return (mask - (1 - rate)) / np.sqrt(rate * (1 - rate))


def assert_unrelated(one, other, rate):
    """Their correlation is within five deviations of 0."""
    __tracebackhide__ = True
    products = standardised(one, rate) * standardised(other, rate)
    assert_close(products.mean(), 0, 5 / np.sqrt(products.size), "the correlation")


@pytest.mark.parametrize("shape", [(1, 1), (3, 67), (130, 5, 7)])
def test_masks_follow_the_formula_and_kept_entries_are_scaled(device, rng, shape):
    model, x = dropping(0.75, device=device, before=2), rng.standard_normal(shape, np.float32)
    for step in range(3):
        mask = reference.dropout_mask(dropping(0.5)._noise() + step, 2, shape, 0.75)
        assert_close(model(x, training=True), 4 * x * mask)


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5, 0.9])
def test_the_rate_holds_overall_and_in_each_row_and_column(rate):
    values = standardised(kept(dropping(rate), (1500, 1500)), rate)
    assert_close(values.mean() * 1500, 0, 5)
    for axis in 0, 1:  # each line's share varies as a binomial does
        assert_close((values.sum(axis) ** 2).mean() / 1500, 1, 0.2)


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_rows_and_columns_are_independent(rate):
    mask = kept(dropping(rate), (1024, 1024))
    for lag in 1, 2, 3, 8, 16, 64, 512:
        assert_unrelated(mask[lag:], mask[:-lag], rate)
        assert_unrelated(mask[:, lag:], mask[:, :-lag], rate)
        assert_unrelated(mask[lag:, lag:], mask[:-lag, :-lag], rate)
    values = standardised(mask, rate)
    for lines in values, values.T:  # and no two are alike
        pairs = (lines @ lines.T / 32)[np.triu_indices(1024, 1)]
        assert_close(pairs.std(), 1, 0.02)
        assert np.abs(pairs).max() < 6.5


def test_steps_layers_and_seeds_are_independent():
    models = [dropping(0.3, seed, before=before) for seed in (0, 1) for before in (0, 1, 2)]
    masks = [kept(model, (200, 300)) for model in models for _ in range(3)]
    for i, mask in enumerate(masks):
        for other in masks[:i]:
            assert_unrelated(mask, other, 0.3)
            assert_unrelated(mask[1:], other[:-1], 0.3)
            assert_unrelated(mask[:-1], other[1:], 0.3)


def test_it_does_nothing_outside_training(device):
    model, plain, (x, y) = network(device), network(device, rate=0), table()
    for outputs in model.predict(x), model(x), model.forward(x), plain(x, training=True):
        assert_close(outputs, plain.predict(x))
    assert model.evaluate(x, y) == plain.evaluate(x, y)
    assert_close(model(x, training=True), network(device).forward(x, training=True))
    history = model.fit(x, y, verbose=0, validation_data=(x, y)).history
    assert history["val_loss"] == [model.evaluate(x, y)]


def test_fit_single_steps_and_an_own_loop_draw_the_same_masks(device):
    (x, y), (fitted, stepped, own, plain) = (
        table(),
        [network(device, rate=r) for r in (0.4, 0.4, 0.4, 0)],
    )
    for model in fitted, plain:
        model.fit(x, y, 20, epochs=2, verbose=0, shuffle=False)
    for rows in [slice(first, first + 20) for first in (0, 20, 40)] * 2:
        stepped.train_on_batch(x[rows], y[rows])
        logits = own.forward(x[rows], training=True, logits=True)
        own.backward(ops.softmax_cross_entropy_backward(logits, y[rows]))
        own.optimizer.step(own.parameters, own.gradients)
    for model in stepped, own:
        for weight, expected in zip(model.get_weights(), fitted.get_weights(), strict=True):
            assert_close(weight, expected, 1e-13)
    assert np.abs(plain.get_weights()[0] - fitted.get_weights()[0]).max() > 1e-3


def test_backward_uses_the_mask_of_its_forward_pass(device):
    model, x = dropping(0.5, device=device), np.ones((9, 67), np.float32)
    outputs = model.forward(x, training=True)
    assert (model(x, training=True) != outputs).any()
    assert_close(model.backward(x), outputs)


def test_a_copy_goes_on_with_the_same_masks_and_a_refused_batch_draws_none(device):
    model, (x, y) = network(device), table()
    model(x, training=True)
    twin = copy.deepcopy(model)
    for refused in model.forward, lambda x, _: model.train_on_batch(x, y):
        with pytest.raises(ValueError, match="nan"):
            refused(x * np.nan, True)
    assert_identical([model(x, training=True)], [twin(x, training=True)])


def test_the_rate_may_be_changed(device):
    model = dropping(0.5, device=device)
    assert not kept(model, (9, 67)).all()
    model.layers[0].rate = 0
    assert kept(model, (9, 67)).all()


@pytest.mark.parametrize("rate", [1, -0.1, 20, np.nan])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(ValueError, match=r"rate must be .* \[0, 1\)"):
        nn.Dropout(rate)
    with pytest.raises(ValueError, match="rate must be"):
        nn.Dropout(0.5).rate = rate
