"""An error on one rank comes out of `fit` on all, and leaves them able to go on together."""

import numpy as np
import pytest

import fastnn as nn
from ranks.common import (
    COMM,
    IS_LAST,
    LABELS,
    QUIET,
    RANK,
    SIZE,
    VALUES,
    X,
    assert_same_everywhere,
    bits,
    make,
    mine,
)

DATA = X[mine()], LABELS[mine()]


def told(kind, message):
    """The last rank raises its own error, and the others name it."""
    return pytest.raises(kind, match=message if IS_LAST else f"rank {SIZE - 1} failed .*{message}")


def trained(device, *arguments, y=LABELS):
    model = make(device, *arguments)
    model.fit(X[mine()], y[mine()], **QUIET)
    return model


def check_bad_labels(device):
    model = make(device)
    with told(ValueError, "label 7 in row 0"):
        model.fit(DATA[0], DATA[1] * 0 + 7 * IS_LAST, **QUIET)
    assert not model.built


def check_a_bad_option(device):
    with told(ValueError, "epochs"):
        make(device).fit(*DATA, epochs=-1 if IS_LAST else 1, **QUIET)


def check_a_bad_feature_mid_epoch_is_undone_on_all(device):
    for optimizer in nn.Adam(), nn.Adam(global_clipnorm=1.0):
        model, x = trained(device, optimizer), DATA[0].copy()
        before = bits(model)
        x[5, 2] = np.nan if IS_LAST else 0
        with told(ValueError, "nan at row 5, column 2"):
            model.fit(x, DATA[1], 8, shuffle=False, **QUIET)
        after = bits(model)
        with told(ValueError, "nan at row 5, column 2"):
            model.evaluate(x, DATA[1], comm=COMM)
        with told(ValueError, "validation_data holds nan"):
            model.fit(*DATA, validation_data=(x, DATA[1]), **QUIET)
        undone = bits(model)
        model.fit(*DATA, **QUIET)
        assert_same_everywhere(bits(model))
        assert before == after == undone != bits(model)


def check_divergence(device):
    for optimizer, size in (nn.SGD(1e300), 8), (nn.SGD(1e300), 50), (nn.SGD(global_clipnorm=1), 8):
        model, y = make(device, optimizer, "mse"), VALUES[mine()] * (1e100 if IS_LAST else 1)
        x = DATA[0]
        if optimizer.global_clipnorm:  # a finite loss, whose gradient's square overflows
            model = make(device, optimizer, "mae", layers=[nn.Dense(3)])
            x = x * (1e200 if IS_LAST else 1)
        model.build((None, 5))
        before = model.get_weights()
        with pytest.raises(FloatingPointError, match="diverged"):
            model.fit(x, y, size, **QUIET)
        np.testing.assert_equal(model.get_weights(), before)


def check_an_own_loss_that_raises(device):
    calls = []

    def loss(y_true, y_pred):
        calls.append(1 / (3 - len(calls) * IS_LAST))
        return (y_pred - y_true) ** 2, 2 * (y_pred - y_true)

    model = trained(device, "adam", loss, y=VALUES)
    before = bits(model)
    with told(ZeroDivisionError if IS_LAST else RuntimeError, "division by zero") as caught:
        model.fit(DATA[0], VALUES[mine()], **QUIET)
    assert bits(model) == before
    assert IS_LAST or "in loss" in str(caught.value.__cause__)


def check_each_hook_of_a_callback(device):
    def fail(*arguments):
        raise OSError("the disk is full")

    hooks = ["train_begin", "epoch_begin", "test_begin", "test_end", "epoch_end", "train_end"]
    finished = []
    for hook in hooks:
        model, callbacks = make(device), [nn.LambdaCallback(**{f"on_{hook}": fail})] * IS_LAST
        with told(OSError, "the disk is full"):
            model.fit(*DATA, epochs=2, callbacks=callbacks, validation_data=DATA, **QUIET)
        assert_same_everywhere(bits(model))
        finished.append((len(model.history.epoch), model.optimizer.iterations))
    assert finished == [(0, 0)] * 4 + [(1, 2), (2, 4)]


def check_models_that_differ(device):
    for name, options in {
        "the number of layers": {"first": [nn.Dense(4)]},
        r"layer 0: rank 0 has Dense\(.*units=7.*units=8": {
            "layers": [nn.Dense(8, "tanh"), nn.Dense(3)]
        },
        "the dtype": {"dtype": "float32"},
        "the optimizer": {"optimizer": "sgd"},
        "the optimizer.*learning_rate=0.5": {"optimizer": nn.Adam(0.5)},
        "the loss": {"loss": "mse"},
        "the metrics": {"metrics": ["accuracy"]},
    }.items():
        with pytest.raises(ValueError, match=f"the ranks differ in {name}"):
            make(device, **options if IS_LAST else {}).fit(*DATA, **QUIET)


def check_options_that_differ(device):
    for name, value in {
        "batch_size": 5,
        "epochs": 2,
        "initial_epoch": 1,
        "shuffle": False,
        "validation_split": 0.5,
        "validation_freq": 2,
        "class_weight": {0: 2},
    }.items():
        with pytest.raises(ValueError, match=f"the ranks differ in {name}"):
            make(device).fit(*DATA, **{name: value} if IS_LAST else {}, **QUIET)
    with pytest.raises(ValueError, match="differ in the shape of a row"):
        make(device).fit(DATA[0][:, int(IS_LAST) :], DATA[1], **QUIET)
    model = make(device)
    with pytest.raises(ValueError, match="different calls"):
        (model.evaluate if IS_LAST else model.fit)(*DATA, **QUIET)


def check_a_callback_that_freezes_a_layer_on_one_rank(device):
    model = make(device)
    freeze = nn.LambdaCallback(lambda *_: setattr(model.layers[0], "trainable", RANK > 0))
    with pytest.raises(ValueError, match="differ in layer 0"):
        model.fit(*DATA, callbacks=freeze, **QUIET)


def check_what_is_refused(device):
    model, batches = make(device), nn.Dataset.from_tensor_slices(DATA).batch(4)
    for call in (
        lambda: model.fit(batches, **QUIET),
        lambda: model.fit(*DATA, validation_data=batches, **QUIET),
        lambda: model.evaluate(batches, **QUIET),
    ):
        with pytest.raises(TypeError, match="a Dataset cannot be used with comm"):
            call()
    with pytest.raises(ValueError, match="steps_per_epoch cannot be used with comm"):
        model.fit(*DATA, steps_per_epoch=1, **QUIET)
    with pytest.raises(ValueError, match="x has no rows on any rank"):
        model.fit(X[:0], LABELS[:0], **QUIET)
    with pytest.raises(ValueError, match="x has no rows"):
        model.fit(X[: 0 if IS_LAST else 5], LABELS[:5], **QUIET)
