"""Which last layers suit which losses, and the perceptron."""

import numpy as np
import pytest

import fastnn as nn
from reference import assert_close

CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])


def compiled(layers, loss, device="cpu", optimizer="sgd"):
    model = nn.Sequential(layers, seed=0, device=device, dtype="float64")
    model.compile(optimizer, loss, ["accuracy"])
    return model


@pytest.mark.parametrize("separate", [False, True])
def test_the_perceptron_follows_the_classic_rule(device, separate):
    unit = nn.Dense(1, None if separate else "step", kernel_initializer="zeros")
    model = compiled([unit, *[nn.Activation("step")] * separate], "perceptron", device, nn.SGD(1))
    y, weights, bias = np.array([0, 0, 0, 1]), np.zeros(2), 0
    for _ in range(7):
        for row, label in zip(CORNERS, y, strict=True):
            error = label - int(row @ weights + bias >= 0)
            weights, bias = weights + error * row, bias + error
        model.fit(CORNERS, y, 1, verbose=0, shuffle=False)
        assert_close(np.append(*model.get_weights()), [*weights, bias])
    assert_close(model.predict(CORNERS).ravel(), y)
    assert model.evaluate(CORNERS, y).accuracy == 1


def test_a_step_may_follow_layers_that_are_frozen(device):
    hidden = nn.Dense(2, "step", trainable=False)
    model = compiled([nn.Input(2), hidden, nn.Dense(1, "step")], "perceptron", device, nn.SGD(0.5))
    hidden.set_weights([np.ones((2, 2)), [-0.5, -1.5]])
    model.fit(CORNERS, [0, 1, 1, 0], 1, epochs=15, verbose=0)
    assert model.predict(CORNERS).ravel().tolist() == [0, 1, 1, 0]
    hidden.trainable = True
    with pytest.raises(ValueError, match="step activation has no slope"):
        model.fit(CORNERS, [0, 1, 1, 0])


def dense(*activations):
    return [nn.Dense(2, activation) for activation in activations]


@pytest.mark.parametrize(
    ("layers", "loss", "message"),
    [
        (lambda: dense("step"), "mse", "no slope.*loss='perceptron'"),
        (lambda: dense("step"), "binary_crossentropy", "no slope"),
        (lambda: dense("step", "step"), "perceptron", "no slope"),
        (lambda: [nn.LayerNormalization(), nn.Activation("step"), *dense(None)], "mse", "no slope"),
        (lambda: dense("relu"), "perceptron", "cannot make negative"),
        (lambda: dense("softmax"), "perceptron", "softmax ties them"),
        (lambda: dense("softmax"), "binary_crossentropy", "end with 'sigmoid'"),
        (lambda: dense(None), "poisson", "'exponential'"),
        (lambda: dense("gelu"), "poisson", "'exponential'"),
        (lambda: [*dense("relu"), nn.Rescaling(1, -1)], "poisson", "'exponential'"),
        (lambda: [*dense("softmax"), nn.Dropout(0.2)], "cross_entropy", "Dropout after that"),
        (lambda: [nn.Dense(1)], "cross_entropy", "'binary_crossentropy'"),
        (lambda: [nn.Reshape((2, 1)), *dense("softmax"), nn.Flatten()], "cross_entropy", "2 parts"),
    ],
)
@pytest.mark.parametrize("call", ["fit", "train_on_batch"])
def test_what_cannot_learn_is_refused(layers, loss, message, call):
    model = compiled(layers(), loss)
    with pytest.raises(ValueError, match=message):
        getattr(model, call)(CORNERS, np.zeros(4) if loss == "cross_entropy" else CORNERS)
    assert not model.built


@pytest.mark.parametrize("last", ["exponential", "relu", "sigmoid"])
def test_poisson_takes_any_rate_that_cannot_be_negative(device, last):
    model = compiled([*dense(last), nn.Rescaling(3, 0.5), nn.Flatten()], "poisson", device)
    rates = model.predict(CORNERS)
    expected = (rates - CORNERS * np.log(rates + 1e-7)).mean()
    assert_close(model.train_on_batch(CORNERS, CORNERS).loss, expected, 1e-14)


@pytest.mark.parametrize(
    ("loss", "y"),
    [("cross_entropy", np.zeros(6)), ("cross_entropy", np.eye(6)[:, :3]), ("mse", np.ones((6, 3)))],
)
@pytest.mark.parametrize("call", ["fit", "evaluate"])
def test_a_missing_flatten_is_pointed_out(loss, y, call):
    model = compiled([nn.Dense(5, "relu", name="hidden"), nn.Dense(3, "softmax")], loss)
    with pytest.raises(ValueError, match=r"'hidden' gets .* \(4, 4\).* put Flatten\(\) before it"):
        getattr(model, call)(np.ones((6, 4, 4)), y)
