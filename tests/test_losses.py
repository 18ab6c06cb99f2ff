"""Losses and metrics in a model: their names, known values, and the targets that they refuse."""

import numpy as np
import pytest

import fastnn as nn
from networks import assert_same_state, state, table
from reference import assert_close

X, LABELS = table()


def constant(device, outputs, activation, loss, metrics=None):
    """A model whose last layer gives `outputs`, before its activation, for a feature of 1."""
    layers = [nn.Input(1), nn.Dense(len(outputs), activation, use_bias=False)]
    model = nn.Sequential(layers, device=device)
    model.set_weights([np.array([outputs])])
    model.compile(nn.SGD(1), loss, metrics)
    return model


@pytest.mark.parametrize("rows", [1, 67])
@pytest.mark.parametrize(
    ("loss", "activation", "outputs", "y", "value", "slope"),
    [
        ("binary_crossentropy", "sigmoid", [-200], [1], 200, [-1]),
        ("binary_crossentropy", "sigmoid", [30, -30], [1, 0], 0, [0, 0]),
        ("bce", None, [0, 3e7], [0.25, 1], np.log(2) / 2, [0.125, 0]),
        ("perceptron", "step", [0, -3, 2, -1], [0, 1, 1, 0], 0.75, [0.25, -0.25, 0, 0]),
        ("mean_absolute_error", None, [1, 2, 3, 4], [3, 2, 0, 3], 1.5, [-0.25, 0, 0.25, 0.25]),
        ("huber", None, [0.5, -3], [0, 0], 1.3125, [0.25, -0.5]),
        (nn.Huber(2), None, [1, -3], [0, 0], 2.25, [0.5, -1]),
        ("poisson", "exponential", [0, 1], [3, 0], (1 + np.e) / 2, [-1, np.e / 2]),
    ],
)
def test_known_values(device, rows, loss, activation, outputs, y, value, slope):
    model, data = (
        constant(device, outputs, activation, loss),
        (np.ones(rows), np.tile(y, (rows, 1))),
    )
    assert_close(model.evaluate(*data), value, 1e-6 * value + 1e-12)
    assert_close(model.train_on_batch(*data), value, 1e-6 * value + 1e-12)
    assert_close(model.get_weights()[0][0], np.subtract(outputs, slope), 1e-5)


def test_the_perceptron_follows_rosenblatts_rule_until_it_separates(device):
    x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y, weight, bias = x.all(axis=1), np.zeros(2), 0
    model = nn.Sequential([nn.Dense(1, "step", kernel_initializer="zeros")], device=device)
    model.compile(nn.SGD(1), "perceptron", ["accuracy"])
    for _ in range(7):
        for row, label in zip(x, y, strict=True):
            mistake = int(label) - (row @ weight + bias >= 0)
            weight, bias = weight + mistake * row, bias + mistake
        history = model.fit(x, y, 1, verbose=0, shuffle=False).history
        assert [array.ravel().tolist() for array in model.get_weights()] == [[*weight], [bias]]
    assert history["accuracy"] == [1]
    assert_close(model.predict(x)[:, 0], y)


@pytest.mark.parametrize(
    "loss",
    [
        nn.BinaryCrossentropy(from_logits=True),
        nn.SparseCategoricalCrossentropy(from_logits=True),
        nn.losses.Perceptron(),
        nn.MeanSquaredError(),
        nn.MeanAbsoluteError(),
        nn.Huber(delta=0.3),
        nn.Poisson(),
    ],
    ids=lambda loss: loss.name,
)
def test_a_rebuilt_loss_object_gives_what_evaluate_does(loss):
    model = nn.Sequential([nn.Dense(3, "exponential" if loss.name == "poisson" else None)], seed=0)
    model.compile(loss=loss)
    y, rebuilt = nn.to_categorical(LABELS), type(loss)(**loss.get_config())
    assert_close(model.evaluate(X, y), rebuilt(y, model.predict(X)), 1e-6)
    assert type(nn.losses.get(loss.name)) is type(loss)
    assert type(model.optimizer) is nn.RMSprop


def test_metrics_by_hand(device):
    names = ["mae", "binary_accuracy", "mean_squared_error", "root_mean_squared_error"]
    model = constant(device, np.log([3, 1 / 3]), "sigmoid", "bce", names)  # 0.75 and 0.25
    x, y = np.ones(2), [[1, 1], [1, 0]]
    scores = model.evaluate(x, y, sample_weight=[0, 5])
    assert list(scores._fields) == model.metrics_names == ["loss", *names]
    assert_close(scores, [2.5 * np.log(4 / 3), 0.375, 0.75, 0.1875, 0.1875**0.5], 1e-6)
    history = model.fit(x, y, verbose=0, validation_data=(x, y)).history
    assert list(history) == [prefix + name for prefix in ("", "val_") for name in scores._fields]
    assert_close([history[name][0] for name in names], scores[1:], 1e-6)


@pytest.mark.parametrize(
    ("loss", "metric"), [("bce", "categorical_accuracy"), ("cross_entropy", "binary_accuracy")]
)
def test_an_accuracy_of_another_kind_is_refused(loss, metric):
    with pytest.raises(ValueError, match=f"{metric} cannot be measured"):
        constant("cpu", [1, 2], None, loss, [metric]).evaluate([1], [[0, 1]])


@pytest.mark.parametrize(
    ("loss", "activation", "value", "rule"),
    [
        ("binary_crossentropy", "sigmoid", 2, "from 0 to 1"),
        ("binary_crossentropy", None, -1, "from 0 to 1"),
        ("perceptron", "step", -1, "0 or 1"),
        ("perceptron", "step", 0.5, "0 or 1"),
        ("poisson", "exponential", -0.5, "at least 0"),
        ("mae", None, np.inf, "finite"),
        ("huber", None, np.nan, "finite"),
    ],
)
def test_a_target_out_of_range_is_named(device, loss, activation, value, rule):
    model, y = constant(device, [1, 2], activation, loss), np.ones((9, 2))
    y[7, 1], before = value, state(model)
    for call in model.fit, model.train_on_batch, model.evaluate:
        with pytest.raises(ValueError, match=f"{float(value)} at row 7, column 1, .*{rule}"):
            call(np.ones(9), device.put(y))
    assert_same_state(model, before)


def test_class_numbers_do_not_fit_several_binary_outputs():
    with pytest.raises(ValueError, match=r"\(2,\) do not match .* \(2, 2\)"):
        constant("cpu", [1, 2], "sigmoid", "bce").fit([1, 1], [0, 1])


def test_a_missing_flatten_is_suggested():
    model = nn.Sequential([nn.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=r"do not match .* Flatten"):
        model.fit(np.ones((5, 4, 4)), np.ones(5))


@pytest.mark.parametrize("kind", [nn.BinaryCrossentropy, nn.Huber, nn.MeanSquaredError])
def test_a_loss_takes_a_name_that_leaves_its_formula_alone(tmp_path, kind):
    model, y = nn.Sequential([nn.Dense(3)], seed=0), nn.to_categorical(LABELS)
    model.compile(loss=kind())
    expected = model.evaluate(X, y)
    model.compile(loss=kind(name="mae"))
    model.save(tmp_path / "model")
    assert model.evaluate(X, y) == nn.load(tmp_path / "model").evaluate(X, y) == expected
    assert model.loss.get_config()["name"] == "mae"


def test_a_renamed_loss_is_refused():
    loss = nn.Huber()
    loss.name = "mine"
    with pytest.raises(ValueError, match="cannot be 'mine'"):
        nn.Sequential().compile(loss=loss)


def test_hubers_delta_is_positive():
    with pytest.raises(ValueError, match="delta must be above 0"):
        nn.Huber(0)


def test_a_loss_as_a_metric_leaves_out_the_penalties(device, rng):
    x, y = rng.normal(size=(50, 4)), rng.integers(2, size=50)
    layers = [nn.Input(4), nn.Dense(1, "sigmoid", kernel_regularizer=nn.L2(0.5))]
    model = nn.Sequential(layers, seed=0, device=device, dtype="float64")
    model.compile(nn.SGD(0), "binary_crossentropy", ["binary_crossentropy"])
    kernel = model.get_weights()[0]
    bare = np.logaddexp(0, (1 - 2 * y) * (x @ kernel)[:, 0]).mean()
    expected = [bare + 0.5 * (kernel**2).sum(), bare]
    assert list(model.evaluate(x, y)) == pytest.approx(expected, 1e-12)
    history = model.fit(x, y, 16, verbose=0).history
    assert history["loss"] + history["binary_crossentropy"] == pytest.approx(expected, 1e-12)
    with pytest.raises(ValueError, match="same loss"):
        model.compile("sgd", "mse", ["binary_crossentropy"])


def test_a_mean_is_finite_though_the_sum_over_its_rows_would_overflow():
    model = nn.Sequential([nn.Input(2), nn.Dense(40)])
    model.compile("sgd", "mse")
    loss = model.evaluate(np.zeros((16, 2)), np.full((16, 40), 1e18), verbose=0)
    assert loss == pytest.approx(1e36, rel=1e-5)
