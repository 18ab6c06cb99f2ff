"""Frozen layers and regularizers."""

import copy

import numpy as np
import pytest

import fastnn as nn
from fastnn import ops
from networks import table
from reference import assert_close, assert_identical


def network(device, optimizer="adam", regularizer=None):
    first = nn.Dense(9, "tanh", kernel_regularizer=regularizer)
    layers = [nn.Input(7), first, nn.LayerNormalization(), nn.Dense(3, "softmax")]
    model = nn.Sequential(layers, seed=0, device=device, dtype="float64")
    model.compile(optimizer, "cross_entropy")
    return model


def own_step(model, x, y):
    model.backward(ops.softmax_cross_entropy_backward(model.forward(x, logits=True), y))
    model.optimizer.step(model.parameters, model.gradients)


STEPS = {
    "fit": lambda model, x, y: model.fit(x, y, len(x), verbose=0),
    "train_on_batch": lambda model, x, y: model.train_on_batch(x, y),
    "own loop": own_step,
}


@pytest.mark.parametrize("way", STEPS)
def test_freezing_and_thawing_take_effect_in_the_next_call(device, way):
    model, (x, y) = network(device, nn.AdamW(weight_decay=0.1), "l2"), table()
    for learning in (1, 1, 1), (0, 1, 1), (1, 0, 0), (0, 0, 1), (1, 1, 1):
        for layer, learns in zip(model.layers, learning, strict=True):
            layer.trainable = learns
        before = model.get_weights()
        STEPS[way](model, x, y)
        expected = np.repeat(learning, 2).astype(bool).tolist()
        assert [
            (a != b).any() for a, b in zip(before, model.get_weights(), strict=True)
        ] == expected
        assert [gradient is not None for gradient in model.gradients] == expected


def test_lists_and_counts(device):
    model = network(device)
    model.layers[0].trainable = False
    assert list(map(id, model.non_trainable_weights)) == list(map(id, model.parameters[:2]))
    assert list(map(id, model.trainable_weights)) == list(map(id, model.parameters[2:]))
    lines = []
    copy.deepcopy(model).summary(lines.append)
    assert lines[0].endswith("Total params: 120\nTrainable params: 48\nNon-trainable params: 72")
    assert model.trainable
    model.trainable = False
    assert not model.trainable
    assert model.trainable_weights == []


def test_a_wholly_frozen_model_cannot_fit_but_passes_gradients(device):
    model, (x, y) = network(device), table()
    expected = model.backward(model.forward(x, logits=True))
    model.trainable = False
    with pytest.raises(RuntimeError, match="call forward again"):
        model.backward(np.ones((50, 3)))
    outputs = model.forward(x, logits=True)
    network(device).trainable = False  # another model's change is no matter
    assert_close(model.backward(outputs), expected)
    assert model.gradients == [None] * 6
    with pytest.raises(ValueError, match="all are frozen"):
        model.fit(x, y)


def test_a_frozen_model_as_the_base_of_another(device):
    base, (x, y) = network(device), table()
    model = nn.Sequential([base, nn.Dense(3)])
    assert model.built
    model.compile("sgd", "cross_entropy")
    model.fit(x, y, verbose=0)
    base.trainable, before = False, base.get_weights()
    model.fit(x, y, verbose=0)
    assert_identical(model.get_weights()[:6], before)
    assert len(model.trainable_weights) == 2


@pytest.mark.parametrize(
    ("given", "l1", "l2"),
    [
        ("l1", 0.01, 0),
        ("L2", 0, 0.01),
        ("l1_l2", 0.01, 0.01),
        (nn.L1(), 0.01, 0),
        (nn.L2(), 0, 0.01),
        (nn.L1L2(), 0, 0),
        (nn.L1L2(0.1, 0.3), 0.1, 0.3),
        (nn.regularizers.l2(0.5), 0, 0.5),
    ],
    ids=str,
)
@pytest.mark.parametrize("way", STEPS)
def test_a_penalty_is_in_the_loss_and_in_the_kernels_step(device, way, given, l1, l2):
    (x, y), plain, model = table(), network(device, nn.SGD(1)), network(device, nn.SGD(1))
    model.evaluate(x, y)
    model.layers[0].kernel_regularizer = given
    kernel = model.get_weights()[0]
    penalty = l1 * np.abs(kernel).sum() + l2 * (kernel**2).sum()
    assert_close(model.layers[0].kernel_regularizer(model.parameters[0]), penalty, 1e-14)
    assert_close(model.evaluate(x, y) - plain.evaluate(x, y), penalty, 1e-13)
    for each in model, plain:
        STEPS[way](each, x, y)
    first, *rest = plain.get_weights()
    first -= l1 * np.sign(kernel) + 2 * l2 * kernel
    for weight, expected in zip(model.get_weights(), [first, *rest], strict=True):
        assert_close(weight, expected, 1e-14)


def test_bad_regularizers():
    for bad in "l3", 0.01, nn.L2:
        with pytest.raises(ValueError, match=r"unknown regularizer .* L2\(0.001\)"):
            nn.Dense(2, kernel_regularizer=bad)
    with pytest.raises(ValueError, match="l2 must be finite and in"):
        nn.L2(-1)
