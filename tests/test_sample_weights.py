"""`sample_weight` and `class_weight`. The tests of training compare them with NumPy."""

from unittest import mock

import numpy as np
import pytest

import fastnn as nn
from fastnn._examples import Examples
from networks import assert_same_state, classifier, state, table
from reference import assert_close

X, Y = table()
WEIGHTS = np.random.default_rng(1).integers(0, 4, 50)


def test_a_whole_weight_repeats_its_row(device):
    weighted, repeated = (classifier(device, dtype="float64") for _ in range(2))
    rows = np.repeat(np.arange(50), WEIGHTS)
    weights = WEIGHTS * (50 / len(rows))  # the mean divides by the rows
    accuracy = weighted.evaluate(X, Y).accuracy
    expected = [repeated.train_on_batch(X[rows], Y[rows]).loss, accuracy]
    assert_close(weighted.evaluate(X, Y, sample_weight=weights), expected, 1e-13)
    assert_close(weighted.train_on_batch(X, Y, weights), expected, 1e-13)
    for weight, other in zip(weighted.get_weights(), repeated.get_weights(), strict=True):
        assert_close(weight, other, 1e-13)


def test_weights_of_any_layout_give_the_same_bits(device):
    def trained(weights):
        model = classifier(device)
        model.fit(X, Y, 16, verbose=0, sample_weight=weights)
        return model

    expected, columns = trained(np.float32(WEIGHTS)), np.stack([WEIGHTS] * 2, 1).astype(">f4")
    for weights in list(WEIGHTS), columns[:, 0], columns[:, :1], device.put(WEIGHTS):
        assert_same_state(trained(weights), expected)


def test_validation_data_has_weights_of_its_own(device):
    model = classifier(device)
    options = {"validation_data": (X, Y, WEIGHTS), "sample_weight": WEIGHTS[::-1]}
    history = model.fit(X, Y, verbose=0, class_weight={0: 9}, **options).history
    assert history["val_loss"] == [model.evaluate(X, Y, sample_weight=WEIGHTS).loss]


def test_a_split_keeps_sample_weights_but_class_weights_only_train(device):
    split, alone, classes = classifier(device), classifier(device), np.array([1, 4, 1])
    options = {"verbose": 0, "shuffle": False}
    weights = np.float32(WEIGHTS)
    history = split.fit(
        X, Y, 8, validation_split=0.2, sample_weight=weights, class_weight={1: 4}, **options
    ).history
    both, held = (WEIGHTS * classes[Y])[:40], (X[40:], Y[40:], WEIGHTS[40:])
    expected = alone.fit(X[:40], Y[:40], 8, sample_weight=both, validation_data=held, **options)
    assert history == expected.history
    assert_same_state(split, alone)
    assert_close(weights, WEIGHTS)


@pytest.mark.parametrize(
    ("loss", "outputs", "y"),
    [
        ("cross_entropy", 3, Y),
        ("cross_entropy", 3, 0.7 * np.eye(3)[Y] + 0.1),
        ("binary_crossentropy", 1, Y == 1),
        ("perceptron", 1, (Y == 1)[:, None]),
    ],
    ids=["numbers", "soft", "binary", "perceptron"],
)
def test_a_class_weight_is_a_sample_weight_by_class(device, loss, outputs, y):
    models = [nn.Sequential([nn.Dense(outputs)], seed=0, device=device) for _ in range(2)]
    options = {"class_weight": {np.int64(1): 2.5}}, {"sample_weight": np.where(Y == 1, 2.5, 1)}
    for model, weights in zip(models, options, strict=True):
        model.compile("sgd", loss)
        model.fit(X, y, 16, verbose=0, **weights)
        model.train_on_batch(device.put(X), device.put(y), **weights)
    assert_same_state(*models)


@pytest.mark.parametrize("loss", ["mse", lambda y, p: ((p - y) * (p - y), 2 * (p - y))])
def test_rows_that_are_uploaded_in_chunks_keep_their_weights_and_rates(cuda, loss):
    def trained():
        model = nn.Sequential([nn.Dense(9), nn.Dropout(0.3), nn.Dense(2)], seed=0, device=cuda)
        model.compile(nn.SGD(nn.optimizers.schedules.CosineDecay(0.1, 9)), loss)
        model.fit(X, X[:, :2], 4, verbose=0, sample_weight=WEIGHTS, validation_split=0.2)
        return model

    expected = trained()
    with mock.patch.object(Examples, "_rows_that_fit", return_value=25):
        assert_same_state(trained(), expected)


def spoilt(value):
    return np.where(np.arange(50) == 7, value, 1.0)


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        (WEIGHTS[1:], ValueError, r"each of the 50 rows .* \(49,\)"),
        (np.ones((50, 3)), ValueError, r"shape \(50, 3\)"),
        (2.0, ValueError, r"shape \(\)"),
        (spoilt(-1), ValueError, r"-1\.0 at row 7"),
        (spoilt(np.nan), ValueError, "nan at row 7"),
        (spoilt(1e39), ValueError, r"1e\+39 at row 7.*finite in float32"),
        ({0: 1}, TypeError, "sample_weight must hold real numbers"),
    ],
)
def test_bad_sample_weights(device, weights, error, message):
    model = classifier(device)
    before = state(model)
    for call in model.fit, model.train_on_batch, model.evaluate:
        with pytest.raises(error, match=message):
            call(X, Y, sample_weight=weights)
    with pytest.raises(error, match=message):
        model.fit(X, Y, validation_data=(X, Y, weights))
    assert_same_state(model, before)


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ({3: 1}, ValueError, "the class 3, but the classes are 0 to 2"),
        ({-1: 1}, ValueError, "the class -1"),
        ({"0": 1}, ValueError, "the class '0'"),
        ({0: -1}, ValueError, r"class_weight\[0\] must be finite"),
        ({0: 1e39}, ValueError, r"class_weight\[0\] must be finite"),
        ([1, 2, 3], TypeError, "must be a dict"),
        ("balanced", TypeError, "must be a dict"),
    ],
)
def test_bad_class_weights(weights, error, message):
    model = classifier()
    before = state(model)
    for call in model.fit, model.train_on_batch:
        with pytest.raises(error, match=message):
            call(X, Y, class_weight=weights)
    assert_same_state(model, before)


@pytest.mark.parametrize("loss", ["mse", "binary_crossentropy"])
def test_class_weights_need_one_class_for_each_row(loss):
    model = nn.Sequential([nn.Dense(3)])
    model.compile("sgd", loss)
    with pytest.raises(ValueError, match="Pass sample_weight instead"):
        model.fit(X, np.eye(3)[Y], class_weight={0: 2})
    assert not model.built
