"""The callback protocol, and the callbacks that stop a fit or set its rate."""

import numpy as np
import pytest

import fastnn as nn
import reference
from fastnn import callbacks as c
from networks import assert_same_state, classifier, state, table
from reference import assert_close, assert_identical

X, Y = table()


class Script(c.Callback):
    """Logs given values, and keeps each epoch's weights."""

    def __init__(self, values, name="val_loss"):
        super().__init__()
        self.values, self.name, self.weights = values, name, []

    def on_epoch_end(self, epoch, logs=None):
        logs[self.name] = self.values[epoch]
        self.weights.append(self.model.get_weights())


def scripted(values, *callbacks, name="val_loss", device="cpu"):
    model, script = classifier(device), Script(values, name)
    model.fit(X, Y, epochs=len(values), verbose=0, callbacks=[script, *callbacks])
    return model, script.weights


def test_the_order_and_arguments_of_the_hooks():
    calls, model = [], classifier()

    def note(hook):
        return lambda *arguments: calls.append((hook, *arguments[:-1], dict(arguments[-1])))

    hooks = [f"on_{part}_{end}" for part in ("train", "epoch", "test") for end in ("begin", "end")]
    callback = c.LambdaCallback(**{hook: note(hook) for hook in hooks})
    options = {"validation_data": (X, Y), "validation_freq": 2, "initial_epoch": 2}
    history = model.fit(X, Y, 16, 4, 0, [callback], **options)
    scores = history.history
    third = {name: scores[name][0] for name in ("loss", "accuracy")}
    fourth = {name: values[-1] for name, values in scores.items()}
    assert calls == [
        ("on_train_begin", {}),
        ("on_epoch_begin", 2, {}),
        ("on_epoch_end", 2, third),
        ("on_epoch_begin", 3, {}),
        ("on_test_begin", {}),
        ("on_test_end", model.evaluate(X, Y, return_dict=True)),
        ("on_epoch_end", 3, fourth),
        ("on_train_end", fourth),
    ]
    assert callback.model is model
    assert callback.params == history.params == {"verbose": 0, "epochs": 4, "steps": 4}
    assert (history.epoch, history.validation_epoch) == ([2, 3], [3])


def test_a_callback_that_only_looks_changes_no_bit(device):
    model, plain = classifier(device), classifier(device)
    look = c.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(seen=model.evaluate(X, Y)[0]))
    history = model.fit(X, Y, epochs=3, verbose=0, callbacks=look).history
    expected = plain.fit(X, Y, epochs=3, verbose=0, validation_data=(X, Y)).history
    assert history["seen"] == expected["val_loss"]
    assert_same_state(model, plain)


def test_stop_training_ends_only_this_fit():
    model = classifier()
    stop = c.LambdaCallback(on_epoch_end=lambda n, _: setattr(model, "stop_training", n == 1))
    assert model.fit(X, Y, epochs=9, verbose=0, callbacks=[stop]).epoch == [0, 1]
    assert model.fit(X, Y, epochs=3, verbose=0).epoch == [0, 1, 2]


def test_a_callback_may_freeze_a_layer():
    model = classifier()
    freeze = c.LambdaCallback(lambda n, _: setattr(model.layers[0], "trainable", n != 1))
    script = Script([0] * 3)
    model.fit(X, Y, epochs=3, verbose=0, callbacks=[freeze, script])
    first, second, third = script.weights
    assert_identical(first[:2], second[:2])
    assert (first[2] != second[2]).all()
    assert (second[0] != third[0]).all()


@pytest.mark.parametrize(
    ("hook", "finished"), [("on_epoch_begin", 1), ("on_test_end", 1), ("on_epoch_end", 2)]
)
def test_a_failing_callback_keeps_the_finished_epochs(device, hook, finished):
    model, twin, calls = classifier(device), classifier(device), []

    def fail(*arguments):
        if calls:
            raise KeyError("mine")
        calls.append(arguments)

    def halving():
        return c.LearningRateScheduler(lambda epoch, rate: rate / 2)

    callbacks = [halving(), c.LambdaCallback(**{hook: fail})]
    with pytest.raises(KeyError, match="mine"):
        model.fit(X, Y, epochs=4, verbose=0, callbacks=callbacks, validation_data=(X, Y))
    twin.fit(X, Y, epochs=finished, verbose=0, callbacks=[halving()], validation_data=(X, Y))
    assert model.history.history == twin.history.history
    assert model.optimizer.learning_rate == twin.optimizer.learning_rate
    assert_same_state(model, twin)


@pytest.mark.parametrize(
    "change", [lambda m: m.compile(m.optimizer, "mse"), lambda m: m.add(nn.Rescaling(2))]
)
def test_a_callback_may_not_replace_what_the_fit_runs(change):
    model = classifier()
    callback = c.LambdaCallback(on_epoch_end=lambda *_: change(model))
    with pytest.raises(RuntimeError, match="between two fits"):
        model.fit(X, Y, epochs=2, verbose=0, callbacks=[callback])
    assert model.history.epoch == [0]


class PerBatch(c.Callback):
    def on_train_batch_end(self, batch, logs=None):
        pass


REFUSED = {
    "no validation": (c.EarlyStopping(), {}, "needs 'val_loss'.*validation_split"),
    "never validated": (
        c.ReduceLROnPlateau(),
        {"validation_split": 0.2, "validation_freq": 3},
        "needs 'val_loss'.*validation_freq",
    ),
    "misspelt": (
        c.EarlyStopping("val_acc"),
        {"validation_split": 0.2},
        "needs 'val_acc', but .* accuracy, loss, val_accuracy, val_loss$",
    ),
    "no such metric": (c.StopAtThreshold(1, "mae"), {}, "StopAtThreshold needs 'mae'"),
    "best checkpoint": (c.ModelCheckpoint("m", save_best_only=True), {}, "needs 'val_loss'"),
    "file name": (c.ModelCheckpoint("{val_loss:.2f}"), {}, "ModelCheckpoint needs 'val_loss'"),
    "batch hook": (PerBatch(), {}, "PerBatch has on_train_batch_end, which would never be called"),
    "batch function": (c.LambdaCallback(on_batch_begin=print), {}, "on_batch_begin"),
}


@pytest.mark.parametrize(("callback", "options", "message"), REFUSED.values(), ids=REFUSED)
def test_what_could_never_work_is_refused_before_training(callback, options, message):
    model = classifier()
    before = state(model)
    callbacks = [c.StopAtThreshold(0), c.LambdaCallback(on_train_begin=pytest.fail), callback]
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, epochs=2, verbose=0, callbacks=callbacks, **options)
    assert_same_state(model, before)


def test_a_name_that_an_own_callback_fails_to_log_is_an_error():
    with pytest.raises(ValueError, match=r"needs 'val_f2', but this fit logs only .*val_f1"):
        scripted([1, 2], c.EarlyStopping("val_f2", mode="max"), name="val_f1")
    with pytest.raises(ValueError, match="whether 'f1' should fall or rise"):
        scripted([1, 2], c.EarlyStopping("f1"), name="f1")


@pytest.mark.parametrize("callback", [c.EarlyStopping, print, "early"])
def test_other_objects_are_no_callbacks(callback):
    with pytest.raises(TypeError, match="instances of fastnn's Callback"):
        classifier().fit(X, Y, callbacks=[callback])


@pytest.mark.parametrize(
    ("values", "options", "epochs", "best"),
    [
        pytest.param([0.9, 0.4, 0.6, 0.7], {"patience": 10}, 4, 1, id="the epochs run out"),
        ([5, 4, 4, 3], {}, 3, 1),
        ([5, 6, 4, 6, 6, 1], {"patience": 2}, 5, 2),
        ([5, 4.9, 4.8, 1], {"patience": 2, "min_delta": 0.5}, 3, 2),
        ([5, 4.7, 4.4, 4.3, 4.5, 1], {"patience": 2, "min_delta": 0.5}, 5, 3),
        ([1, 2, 5, 4, 6, 0], {"start_from_epoch": 2}, 5, 3),
        ([5, 4, 4.5, 1], {"patience": 3, "baseline": 3}, 3, 1),
        ([1, 3, 2, 9], {"mode": "max"}, 3, 1),
        ([1, 3, 2, 9], {"monitor": "val_accuracy"}, 3, 1),
        ([2, np.nan, 1, 3, 3, 0], {"patience": 2}, 5, 2),
    ],
)
def test_early_stopping_ends_with_the_best_weights(device, values, options, epochs, best):
    stopping = c.EarlyStopping(**options)
    for _ in range(2):  # it starts afresh
        model, weights = scripted(values, stopping, name=stopping.monitor, device=device)
        assert len(model.history.epoch) == epochs
        assert (stopping.best_epoch, stopping.best) == (best, values[best])
        assert stopping.stopped_epoch == (epochs - 1 if epochs < len(values) else 0)
        assert_identical(model.get_weights(), weights[best])


def test_early_stopping_may_keep_the_last_weights(capsys):
    model, weights = scripted([1, 2, 0], c.EarlyStopping(restore_best_weights=False, verbose=1))
    assert_identical(model.get_weights(), weights[1])
    assert "Epoch 2: stopping early" in capsys.readouterr().out


def test_early_stopping_counts_only_validated_epochs():
    model, held = classifier(), (X, (Y + 1) % 3)
    options = {"validation_data": held, "validation_freq": 3}
    history = model.fit(X, Y, 5, 99, 0, [c.EarlyStopping(patience=2)], **options)
    losses = history.history["val_loss"]
    assert np.argmin(losses) == len(losses) - 3
    assert len(history.epoch) == 3 * len(losses)
    assert model.evaluate(*held).loss == min(losses)


@pytest.mark.parametrize(("name", "epochs"), [("loss", 4), ("accuracy", 1), ("val_mae", 4)])
def test_a_threshold_stops_the_first_epoch_that_reaches_it(name, epochs):
    model, _ = scripted([3, 4, 2.5, 2, 1], c.StopAtThreshold(2, name), name=name)
    assert len(model.history.epoch) == epochs


@pytest.mark.parametrize("clipnorm", [None, 0.2])
def test_a_vanishing_gradient_stops_the_fit(device, clipnorm):
    model = nn.Sequential([nn.Input(7), nn.Dense(2)], seed=0, device=device, dtype="float64")
    model.compile(nn.SGD(0.4, global_clipnorm=clipnorm), "mse")
    y, exact = X[:, :2] + 1, reference.Trainer(model)
    stop = c.StopAtVanishingGradient(1e-2)
    history = model.fit(X, y, 30, 200, 0, [stop], shuffle=False).history
    norms = history["gradient_norm"]
    assert norms[-1] <= 1e-2 < min(norms[:-1])
    assert_close(norms, [exact.epoch(X, y, 30)["gradient_norm"] for _ in norms], 1e-12)
    assert "gradient_norm" not in model.fit(X, y, verbose=0).history


@pytest.mark.parametrize(
    ("values", "options", "shares"),
    [
        ([3, 2, 2, 2, 2, 2, 2], {"patience": 2}, [8, 8, 8, 8, 4, 4, 2]),
        ([3, 4, 2, 4, 1, 4], {"patience": 2}, [8] * 6),
        ([2] * 7, {"patience": 1, "cooldown": 2}, [8, 8, 4, 4, 2, 2, 1]),
        ([2] * 5, {"patience": 1, "min_lr": 7.5e-4}, [8, 8, 4, 3, 3]),
        ([3, 2.9, 2.8], {"patience": 1, "min_delta": 0.15}, [8, 8, 4]),
    ],
)
def test_a_plateau_reduces_the_rate(values, options, shares):
    model, _ = scripted(values, c.ReduceLROnPlateau(factor=0.5, **options))
    rates = model.history.history["learning_rate"]
    assert_close(rates, np.multiply(shares, 2e-3 / 8), 1e-18)
    twin = classifier()
    for rate in rates:
        twin.optimizer.learning_rate = rate
        twin.fit(X, Y, verbose=0)
    assert_same_state(model, twin)


@pytest.mark.parametrize("schedule", [lambda n: 2e-3 / 2 ** (n + 1), lambda n, rate: rate / 2])
def test_a_scheduler_sets_each_epochs_rate_and_resumes(schedule):
    model, twin, callbacks = classifier(), classifier(), [c.LearningRateScheduler(schedule)]
    history = model.fit(X, Y, epochs=3, verbose=0, callbacks=callbacks).history
    assert history["learning_rate"] == [1e-3, 5e-4, 2.5e-4]
    twin.optimizer.learning_rate = 1e-3
    twin.fit(X, Y, verbose=0)
    twin.fit(X, Y, epochs=3, verbose=0, callbacks=callbacks, initial_epoch=1)
    assert_same_state(model, twin)


def test_a_scheduler_must_give_a_rate():
    with pytest.raises(TypeError, match="the rate for epoch 0 must be a number, not None"):
        classifier().fit(X, Y, callbacks=[c.LearningRateScheduler(lambda epoch: None)])


@pytest.mark.parametrize("callback", [c.ReduceLROnPlateau("loss"), c.LearningRateScheduler(abs)])
def test_a_schedule_is_not_overwritten(callback):
    model = classifier()
    model.optimizer.learning_rate = nn.optimizers.schedules.Warmup(0.1, 5)
    with pytest.raises(ValueError, match="follows a schedule"):
        model.fit(X, Y, callbacks=[callback])
    assert model.optimizer.iterations == 0
