"""Features that are not finite, and training that diverges: an error, and nothing lost."""

import itertools
import sys

import numpy as np
import pytest

import fastnn as nn
from fastnn import _claims
from fastnn._device import to_host
from fastnn._undoing import are_ordinary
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


@pytest.mark.sanitize
def test_every_array_of_a_deep_model_is_put_back(device, rng, dtype):
    layers = [nn.Dense(units, "tanh") for units in (700, *range(1, 18), 3)]
    model = nn.Sequential([nn.Input(5), *layers], seed=0, device=device, dtype=dtype)
    model.compile(nn.Adam(), "mse")
    x, y = rng.normal(size=(6, 5)), rng.normal(size=(6, 3))
    model.fit(x, y, 3, verbose=0)
    before = state(model)
    y[5, 1] = np.inf
    with pytest.raises(ValueError, match="y holds inf at row 5, column 1,"):
        model.fit(device.put(x), device.put(y), 3, verbose=0, shuffle=False)
    assert_same_state(model, before)


@pytest.mark.parametrize("loss", ["mse", "mae", "huber"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("outputs", [1, 70])
def test_a_bad_target_is_named_and_changes_nothing(device, rng, loss, value, outputs):
    model = nn.Sequential([nn.Input(5), nn.Dense(outputs, "relu")], seed=0, device=device)
    model.compile(nn.Adam(), loss)
    x, y = rng.normal(size=(90, 5)), rng.normal(size=(90, outputs))
    history = model.fit(x, y, 16, verbose=0)
    before, begun = state(model), []
    y[88, -1] = value
    for options in (
        {},
        {"epochs": 5},
        {"shuffle": False},
        {"epochs": 0},
        {"callbacks": nn.callbacks.LambdaCallback(on_train_begin=begun.append)},
        {"sample_weight": np.arange(90) != 88},
        {"validation_split": 0.2, "shuffle": False},
    ):
        with pytest.raises(ValueError, match=f"y holds {value} at row 88, column {outputs - 1},"):
            model.fit(x, y, 16, verbose=0, **options)
        assert_same_state(model, before)
        assert model.history is history
        assert not begun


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
    """Whether or not `train_on_batch` has made a copy to go back to."""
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


@pytest.mark.parametrize("earlier_steps", [0, 3])
@pytest.mark.parametrize("cause", ["rate", "feature", "sample_weight", "set_weights"])
def test_a_single_step_that_overflows_is_undone(device, cause, earlier_steps):
    model = nn.Sequential([nn.Input(7), nn.Dense(3), nn.Dense(2)], seed=0, device=device)
    model.compile(nn.SGD(0.01) if cause == "rate" else nn.Adam(), "mae")
    x, y, weights = table()[0], np.ones((50, 2)), np.ones(50)
    for _ in range(earlier_steps):
        model.train_on_batch(x, y)
    if cause == "rate":
        model.optimizer.learning_rate, x = 1e37, 1e4 * x
    elif cause == "feature":
        x[49, 6] = 1e25
    elif cause == "sample_weight":
        weights[49] = 1e25
    else:
        model.set_weights([w * 1e25 ** (i == 2) for i, w in enumerate(model.get_weights())])
    before = state(model)
    with pytest.raises(FloatingPointError, match="diverged"):
        model.train_on_batch(x, y, weights)
    assert_same_state(model, before)


def test_a_leap_to_overflow_goes_back_to_the_last_copy(device):
    model = nn.Sequential([nn.Input(1), nn.Dense(1)], seed=0, device=device)
    model.compile("adam", "mse")
    x, before = np.ones((2, 1), np.float32), state(model)
    for _ in range(3):
        model.train_on_batch(x, x)
    model.parameters[0][...] = 1e10  # the loss is finite, but not the gradient's square
    with pytest.raises(FloatingPointError, match="back where it was 3 steps before"):
        model.train_on_batch(1e7 * x, x)
    assert_same_state(model, before)
    assert np.isfinite(model.train_on_batch(x, x))


def test_a_step_that_an_exponential_overflows_is_undone(device):
    model = nn.Sequential([nn.Input(1), nn.Dense(1, "exponential")], device=device)
    model.compile("adam", "poisson")
    model.set_weights([[[1]], [0]])
    model.train_on_batch([[1.0]], [1.0])
    before = state(model)
    with pytest.raises(FloatingPointError, match="optimizer's state"):
        model.train_on_batch([[60.0]], [1.0])
    assert_same_state(model, before)


def test_optimizer_state_that_overflows_undoes_the_epoch(device):
    model, x, y = regression(device, "adam")
    model.compile("adam", "mae")
    before, x[3, 3] = state(model), 1e25
    with pytest.raises(FloatingPointError, match="optimizer's state"):
        model.fit(x, y, verbose=0)
    assert_same_state(model, before)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("rule", "rate", "value"),
    [(nn.SGD, 0.1, np.nan), (nn.Adam, 0.1, -np.inf), (nn.SGD, 1e37, 1e3), (nn.RMSprop, 0.1, -1e25)],
)
def test_an_optimizers_step_that_overflows_changes_nothing(device, rule, rate, value, order):
    optimizer, ones = rule(0.1), np.ones((67, 3), np.float32, order)
    parameters = [device.put(ones.copy(order)) for _ in range(2)]
    optimizer.step(parameters, [device.put(ones)] * 2)

    def everything():
        return [np.array(to_host(a)) for part in (parameters, *optimizer._slots) for a in part]

    before, spoiled, optimizer.learning_rate = everything(), ones.copy(order), rate
    spoiled[-1, -1] = value
    with pytest.raises(FloatingPointError, match="finite"):
        optimizer.step(parameters, [device.put(ones), device.put(spoiled)])
    assert_identical(everything(), before)
    assert optimizer.iterations == 1


def test_a_huge_step_that_stays_finite_is_taken():
    weights, optimizer = np.zeros(3, np.float32), nn.SGD(1.0, momentum=0.9)
    optimizer.step([weights], [np.full(3, 2e38, np.float32)])
    assert_identical(weights, np.full(3, -2e38, np.float32))
    with pytest.raises(FloatingPointError, match="finite"):  # by its momentum alone
        optimizer.step([weights], [np.zeros(3, np.float32)])
    assert_identical(weights, np.full(3, -2e38, np.float32))


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [1, 67, 400_001])
def test_the_scan_for_huge_values_misses_none(dtype, size):
    values = np.full(size, -9.9e7, dtype)
    assert are_ordinary([None, np.arange(3), values])
    for at in 0, size // 2, -1:
        for bad in 1e8, -1e8, np.inf, np.nan, -np.nan:
            values[at] = bad
            assert not are_ordinary([np.ones(2), values])
            assert not are_ordinary([values[::-1]])
        values[at] = 0


@pytest.mark.parametrize("is_bound", [False, True])
def test_swapped_parameters_and_gradients_are_refused(device, is_bound):
    model, optimizer = classifier(device), nn.Adam()
    model.backward(model.forward(table()[0]))
    parameters, gradients = model.parameters, model.gradients
    if is_bound:  # then any arrays are known
        gradients = [gradient.copy() for gradient in gradients]
        optimizer.step(parameters, gradients)
    with pytest.raises(ValueError, match="swapped"):
        optimizer.step(gradients, parameters)
    with pytest.raises(ValueError, match="swapped"):
        optimizer.apply_gradients(zip(parameters, gradients, strict=True))
    optimizer.step(parameters, gradients)
    assert optimizer.iterations == 1 + is_bound


REJECTED = {
    "label": lambda model, x, y: model.fit(x, y + 1),
    "width": lambda model, x, y: model.fit(x, y, validation_data=(x[:, 1:], y)),
    "callback": lambda model, x, y: model.fit(x, y, callbacks=[print]),
    "monitor": lambda model, x, y: model.fit(x, y, callbacks=nn.EarlyStopping()),
    "text": lambda model, x, y: model.fit(x, y, validation_data=(x.astype(str), y)),
    "weights": lambda model, x, y: model.fit(x, y, sample_weight=-np.ones(len(x))),
    "last shape": lambda model, x, y: model.set_weights([x[:7, :3], np.ones(4)]),
    "last value": lambda model, x, y: model.set_weights([x[:7, :3], [0, 0, 1e39]]),
}


@pytest.mark.parametrize("call", REJECTED)
def test_a_rejected_call_changes_nothing(call):
    model, (x, y) = nn.Sequential([nn.Dense(3)], seed=0), table()
    model.compile("adam", "cross_entropy")
    with pytest.raises((ValueError, TypeError)):
        REJECTED[call](model, x, y)
    assert (model.built, model.parameters) == (False, [])
    history, before = model.fit(x, y, verbose=0), state(model)
    with pytest.raises((ValueError, TypeError)):
        REJECTED[call](model, x, y)
    assert_same_state(model, before)
    assert model.history is history


@pytest.mark.parametrize("options", [{}, {"validation_split": 0.2}], ids=["grouped", "one by one"])
def test_ctrl_c_at_any_call_leaves_whole_epochs_and_their_history(options):
    """Python looks for signals as a function starts, and as a built-in one returns."""
    (x, y), twin = table(), classifier()
    states, losses = [state(twin)], []
    for _ in range(3):
        losses += twin.fit(x, y, verbose=0, **options).history["loss"]
        states.append(state(twin))
    seen = set()
    for moment in itertools.count():
        model, ticks = classifier(), itertools.count()

        def interrupt(frame, event, argument, moment=moment, ticks=ticks, model=model):
            if event in ("call", "c_return") and model.history and next(ticks) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            model.fit(x, y, epochs=3, verbose=0, **options)
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        done = len(model.history.epoch)
        assert_same_state(model, states[done])
        assert model.history.history.get("loss", []) == losses[:done]
        assert (_claims._active, _claims.writing) == ({}, set())
        seen.add(done)
        if next(ticks) <= moment:
            break
    assert seen == ({0, 1, 2, 3} if options else {0, 3})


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
