"""Features that are not finite, and training that diverges: an error, and nothing lost."""

import numpy as np
import pytest

import fastnn as nn
from networks import OPTIMIZERS, assert_same_state, classifier, rewinder, state, table
from reference import assert_close, assert_identical
from workloads import CASES

SCHEDULES = ["sparse floats", "large layers", "table", "narrow, large batches"]


@pytest.mark.sanitize
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_bad_feature_late_in_an_epoch_undoes_the_epoch(device, rng, name):
    case = CASES[name].on(device)
    model, x, y = case.make(device, "float32", rng)
    rewind, spoiled = rewinder(model), x.copy()
    spoiled[-1, -1] = np.nan

    def compute():
        rewind().fit(x, y, case.batch_size, verbose=0)
        before = state(model)
        with pytest.raises(ValueError, match=f"nan at row {len(x) - 1}, column {x.shape[1] - 1},"):
            model.fit(spoiled, y, case.batch_size, verbose=0, shuffle=False)
        assert_same_state(model, before)
        model.fit(x, y, case.batch_size, verbose=0)
        return state(model)

    resumed = list(device.each_schedule(compute))
    rewind().fit(x, y, case.batch_size, epochs=2, verbose=0)
    assert any(all(map(np.array_equal, state(model), result)) for result in resumed)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e39])
@pytest.mark.parametrize("at", [(0, 0), (17, 31), (39, 66)], ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_entry_point_names_the_row_and_column(device, value, at, order):
    model, (x, y) = classifier(device, inputs=67), table(40, 67)
    x = x.astype(np.float64 if np.isfinite(value) else np.float32, order=order)
    x[at] = value
    before, placed = state(model), device.put(x)
    calls = [
        lambda: model.fit(x, y, 16, verbose=0),
        lambda: model.fit(placed, y, 16, verbose=0, validation_split=0.5),
        lambda: model.train_on_batch(x, y),
        lambda: model.evaluate(x, y),
        lambda: model.predict(placed),
        lambda: model.forward(x),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"at row {at[0]}, column {at[1]},") as error:
            call()
        assert f"x holds {value}" in str(error.value)
        assert_same_state(model, before)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_failed_single_step_changes_nothing(device, rng, name):
    """`train_on_batch` keeps no copy to go back to, so the kernels must hold back every update."""
    model, x, y = CASES[name].on(device).make(device, "float32", rng)
    model.compile(nn.Adam(), "mse")
    y = np.zeros((len(x), CASES[name].on(device).widths[-1]), np.float32)
    model.train_on_batch(x, y)
    before, bad_x, huge_y = state(model), x.copy(), y.copy()
    bad_x[-1, 0], huge_y[-1, -1] = np.inf, 1e30

    def compute():
        with pytest.raises(ValueError, match="x holds inf"):
            model.train_on_batch(bad_x, y)
        with pytest.raises(FloatingPointError, match="diverged"):
            model.train_on_batch(x, huge_y)
        return state(model)

    for after in device.each_schedule(compute):
        assert_identical(after, before)


@pytest.mark.parametrize("activation", ["relu", "tanh", "step"])
def test_an_activation_does_not_hide_a_bad_feature(device, activation):
    model = nn.Sequential([nn.Rescaling(1), nn.Activation(activation)], device=device)
    with pytest.raises(ValueError, match="-inf at row 1, column 0"):
        model.predict(np.array([[0], [-np.inf]]))


@pytest.mark.parametrize("stored", ["uint8", "float32"])
def test_a_rescaling_that_overflows_is_blamed(device, stored):
    model = nn.Sequential([nn.Rescaling(1e37), nn.Dense(2, "tanh")], device=device)
    model.compile("sgd", "mse")
    x = np.zeros((40, 67), stored)
    x[33, 66] = 255
    for call in lambda: model.predict(x), lambda: model.fit(x, np.ones((40, 2)), verbose=0):
        with pytest.raises(ValueError, match="Rescaling makes a feature of x overflow float32"):
            call()


def test_a_bad_validation_feature_undoes_the_epoch(device):
    model, (x, y) = classifier(device), table()
    before, held = state(model), x.copy()
    held[4, 2] = np.nan
    with pytest.raises(ValueError, match="validation_data holds nan at row 4, column 2"):
        model.fit(x, y, verbose=0, validation_data=(held, y))
    assert_same_state(model, before)


def regression(device, optimizer, dtype="float32"):
    model = nn.Sequential([nn.Input(7), nn.Dense(2)], seed=0, device=device, dtype=dtype)
    model.compile(optimizer, "mse")
    x, _ = table()
    return model, x, x[:, :2].copy()


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_divergence_keeps_the_last_good_epoch(device, dtype, momentum):
    rate = 30 if dtype == np.float32 else 1e8
    model, x, y = regression(device, nn.SGD(rate, momentum), dtype)
    with pytest.raises(FloatingPointError, match=r"diverged.*learning rate"):
        model.fit(x, y, 16, epochs=100, verbose=0)
    finished = model.history.history["loss"]
    assert len(finished) >= 2
    assert np.isfinite(finished).all()

    twin, _, _ = regression(device, nn.SGD(rate, momentum), dtype)
    assert twin.fit(x, y, 16, epochs=len(finished), verbose=0).history["loss"] == finished
    assert_same_state(model, twin)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", SCHEDULES)
def test_divergence_in_each_schedule(device, rng, name, optimizer):
    case = CASES[name].on(device)._replace(optimizer=optimizer, labels="real", activation="relu")
    model, x, y = case.make(device, "float32", rng)
    model.fit(x, y, case.batch_size, verbose=0)
    before = state(model)
    model.optimizer.learning_rate = 1e30

    def compute():
        with pytest.raises(FloatingPointError, match="diverged"):
            model.fit(x, y, case.batch_size, verbose=0)
        return state(model)

    for after in device.each_schedule(compute):
        assert_identical(after, before)


def test_weights_that_overflow_in_the_last_step_are_caught(device):
    model, x, y = regression(device, nn.SGD(1e37))
    before = state(model)
    with pytest.raises(FloatingPointError, match="diverged"):
        model.fit(x, 1e4 * y, len(x), verbose=0)
    assert_same_state(model, before)


def test_a_single_step_that_overflows_the_weights_raises(device):
    """Only `fit` keeps a copy of the weights, so this step cannot be undone."""
    model, x, y = regression(device, nn.SGD(1e37))
    with pytest.raises(FloatingPointError, match="diverged"):
        model.train_on_batch(x, 1e4 * y)
    assert model.optimizer.iterations == 0


def test_a_validation_loss_that_overflows_undoes_the_epoch(device):
    model, x, y = regression(device, "adam")
    before = state(model)
    with pytest.raises(FloatingPointError, match="validation loss"):
        model.fit(x, y, verbose=0, validation_data=(x, 1e30 * y))
    assert_same_state(model, before)


def test_evaluate_reports_a_loss_that_is_not_finite(device):
    model, x, y = regression(device, "sgd")
    assert model.evaluate(x, 1e30 * y) == np.inf
    model.parameters[1][0] = np.nan
    assert np.isnan(model.evaluate(x, y))
    assert_close(np.isnan(model.predict(x)).sum(axis=0), [50, 0])
