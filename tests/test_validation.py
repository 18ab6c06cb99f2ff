"""`validation_split` and `validation_data`."""

import numpy as np
import pytest

import fastnn as nn
from networks import assert_same_state, classifier, table
from reference import assert_close, assert_identical

SORTED = np.repeat(np.arange(4), 30)


def marker_model(device, rows, loss="cross_entropy", seed=0, outputs=4):
    """With the identity as x, training on a row changes its row of the kernel and no other."""
    layers = [nn.Input(rows), nn.Dense(outputs, use_bias=False)]
    model = nn.Sequential(layers, seed=seed, device=device)
    model.compile(nn.SGD(1), loss, ["accuracy"])
    return model


def held_out(model, y, fraction=0.25, put=np.asarray, **options):
    """Fits, and finds the rows that training left out. They must be the rows that were measured."""
    x, (before,) = np.eye(len(y), dtype=np.uint8), model.get_weights()
    history = model.fit(put(x), put(y), verbose=0, validation_split=fraction, **options).history
    rows = np.flatnonzero((model.get_weights()[0] == before).all(axis=1))
    scores = [history["val_loss"][-1], history["val_accuracy"][-1]]
    assert_close(scores, model.evaluate(x[rows], y[rows]), 1e-6)
    return rows


@pytest.mark.sanitize
@pytest.mark.parametrize("y", [SORTED, np.eye(4)[SORTED]], ids=["numbers", "one-hot"])
def test_sorted_rows_get_one_stratified_split(device, y):
    model = marker_model(device, 120)
    rows = held_out(model, y, epochs=3)
    assert len(rows) == 30
    assert set(np.bincount(SORTED[rows], minlength=4)) == {7, 8}
    assert_close(held_out(model, y), rows)  # on resuming
    assert_close(held_out(marker_model(device, 120), y, put=device.put), rows)
    assert set(held_out(marker_model(device, 120, seed=1), y)) != set(rows)


@pytest.mark.parametrize("seed", range(5))
def test_unequal_classes_keep_their_shares(seed):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(4), [200, 50, 10, 5]))
    rows = held_out(marker_model("cpu", len(y), seed=seed), y, 0.2)
    assert_close(np.bincount(y[rows]), [40, 10, 2, 1])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "labels", [[[0], [1]], [[0, 0], [1, 0], [0, 1], [1, 1]]], ids=["one", "two"]
)
def test_binary_labels_keep_their_shares(device, seed, labels):
    counts = [200, 10, 50, 5][: len(labels)]
    kinds = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(labels)), counts))
    y = np.array(labels)[kinds]
    model = marker_model(device, len(y), "binary_crossentropy", seed, y.shape[1])
    assert_close(np.bincount(kinds[held_out(model, y, 0.2)]), np.divide(counts, 5))


def test_regression_holds_out_a_sample_from_all_over(device):
    rows = held_out(marker_model(device, 120, "mse"), np.arange(480.0).reshape(120, 4) / 480)
    assert len(rows) == 30
    assert set(rows // 30) == {0, 1, 2, 3}


def test_without_shuffling_the_tail_is_held_out(device):
    assert_close(held_out(marker_model(device, 120), SORTED, shuffle=False), np.arange(90, 120))


def test_a_split_trains_like_its_rows_alone(device):
    y, x = SORTED, table(120)[0]
    rows = held_out(marker_model(device, 120), y)
    split, alone = classifier(device, classes=4), classifier(device, classes=4)
    history = split.fit(x, y, epochs=2, verbose=0, validation_split=0.25).history
    training = np.delete(x, rows, axis=0), np.delete(y, rows)
    expected = alone.fit(*training, epochs=2, verbose=0, validation_data=(x[rows], y[rows]))
    assert_same_state(split, alone)
    assert history == expected.history


def test_validation_measures_each_epochs_end_and_changes_nothing(device):
    (x, y), (other, labels) = table(), table(33)
    held = other.astype(np.float64), np.eye(3)[labels]  # of other kinds than the training rows
    model, plain = classifier(device), classifier(device)
    history = model.fit(x, y, epochs=3, verbose=0, validation_data=held).history
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    for epoch in range(3):
        assert plain.fit(x, y, verbose=0).history["loss"] == [history["loss"][epoch]]
        assert plain.evaluate(*held) == (history["val_loss"][epoch], history["val_accuracy"][epoch])
    assert_identical(model.get_weights(), plain.get_weights())


@pytest.mark.parametrize(("frequency", "epochs"), [(2, [1, 3]), ([1, 5, 9], [0, 4]), (6, [])])
def test_validation_freq_picks_the_epochs(frequency, epochs):
    options = {"epochs": 5, "verbose": 0, "validation_split": 0.2}
    every = classifier().fit(*table(), **options).history
    history = classifier().fit(*table(), validation_freq=frequency, **options)
    assert history.validation_epoch == epochs
    assert history.history["loss"] == every["loss"]
    assert history.history.get("val_loss", []) == [every["val_loss"][epoch] for epoch in epochs]
