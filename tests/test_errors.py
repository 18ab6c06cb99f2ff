"""A model names what is wrong with a call, and the refused call changes nothing."""

import numpy as np
import pytest

import fastnn as nn
from networks import assert_same_state, classifier, state, table

X, Y = table()
ONE_HOT = np.eye(3, dtype=np.float32)[Y]


def changed(array, at, value):
    array = array.astype(np.result_type(array, value))
    array[at] = value
    return array


def cases(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


BAD_DATA = {
    "label too large": (X, Y + 1, ValueError, r"label 3 in row \d+ .* from 0 to 2"),
    "negative label": (X, changed(Y, 49, -1), ValueError, "label -1 in row 49 .* from 0 to 2"),
    "fractional label": (X, changed(Y, 1, 1.5), ValueError, r"label 1\.5 in row 1 .* from 0 to 2"),
    "missing label": (X, changed(Y, 7, np.nan), ValueError, "label nan in row 7"),
    "label past 32 bits": (X, changed(Y, 7, 2**32), ValueError, "label 4294967296 in row 7"),
    "text labels": (X, Y.astype(str), TypeError, "y must hold real numbers"),
    "no labels": (X, None, TypeError, "y is needed"),
    "too few labels": (X, Y[1:], ValueError, r"\(49,\) .* \(50, 3\)"),
    "too many classes": (X, np.eye(4)[Y], ValueError, r"\(50, 4\) .* \(50, 3\)"),
    "transposed labels": (X, ONE_HOT.T, ValueError, r"\(3, 50\) .* \(50, 3\)"),
    "missing target": (X, changed(ONE_HOT, (8, 2), np.nan), ValueError, "nan at row 8, column 2"),
    "target above 1": (
        X,
        changed(ONE_HOT, (8, 1), 2),
        ValueError,
        "2.0 at row 8, column 1.*0 to 1",
    ),
    "target below 0": (X, 2 * ONE_HOT - 1, ValueError, "-1.0 at row 0.*probability"),
    "no rows": (X[:0], Y[:0], ValueError, "no rows"),
    "no columns": (X[:, :0], Y, ValueError, r"\(50, 0\)"),
    "too few columns": (X[:, 1:], Y, ValueError, r"\(6,\).*\(7,\)"),
    "one bare row": (X[0], Y[:1], ValueError, r"x\[None\]"),
    "a number": (1.0, 1, ValueError, "a row of features for each example"),
    "complex features": (X + 0j, Y, TypeError, "x must hold real numbers, not complex"),
    "text in a table": ([[1.0] * 6 + ["red"]] * 50, Y, TypeError, "x must hold real numbers"),
}


@cases(("x", "y", "error", "message"), BAD_DATA)
def test_bad_data(device, x, y, error, message):
    model = classifier(device)
    model.train_on_batch(X, Y)
    before = state(model)
    for call in model.fit, model.train_on_batch, model.evaluate:
        with pytest.raises(error, match=message):
            call(x, y)
    with pytest.raises(error, match=message):
        model.fit(X, Y, validation_data=(x, y))
    assert_same_state(model, before)


@pytest.mark.parametrize("name", [name for name in BAD_DATA if "label" in name or "target" in name])
def test_bad_labels_leave_a_model_unbuilt(name):
    x, y, error, message = BAD_DATA[name]
    model = nn.Sequential([nn.Dense(3)])
    model.compile("adam", "cross_entropy")
    with pytest.raises(error, match=message):
        model.fit(x, y)
    assert not model.built
    model.fit(X[:, :4], Y, verbose=0)


@pytest.mark.parametrize("name", ["negative label", "fractional label", "target above 1"])
def test_bad_labels_on_the_gpu(cuda, name):
    x, y, error, message = BAD_DATA[name]
    with pytest.raises(error, match=message):
        classifier(cuda).fit(cuda.put(x), cuda.put(y))


@cases(
    ("y", "message"),
    {
        "class numbers": (Y, r"\(50,\) .* \(50, 3\)"),
        "one column": (Y[:, None], r"\(50, 1\) .* \(50, 3\)"),
        "one row": (ONE_HOT[:1], r"\(1, 3\) .* \(50, 3\)"),
        "infinite": (changed(ONE_HOT, (49, 0), np.inf), "inf at row 49, column 0"),
        "too large": (changed(np.eye(3)[Y], (5, 1), 1e39), "row 5, column 1.*finite in float32"),
    },
)
def test_bad_regression_targets(y, message):
    model = classifier()
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@cases(
    ("options", "error", "message"),
    {
        "batch of 0": ({"batch_size": 0}, ValueError, "batch_size must be at least 1, not 0"),
        "batch of 2.5": ({"batch_size": 2.5}, TypeError, "batch_size must be an integer"),
        "negative epochs": ({"epochs": -1}, ValueError, "epochs must be at least 0"),
        "epochs as text": ({"epochs": "3"}, TypeError, "epochs must be an integer"),
        "verbose": ({"verbose": 3}, ValueError, "verbose must be 0, 1, 2 or 'auto'"),
        "split of 1": ({"validation_split": 1}, ValueError, r"validation_split .* \[0, 1\)"),
        "split in percent": ({"validation_split": 20}, ValueError, "validation_split .* not 20"),
        "tiny split": ({"validation_split": 0.001}, ValueError, "no rows for validation"),
        "huge split": ({"validation_split": 0.999}, ValueError, "no rows for training"),
        "both": ({"validation_split": 0.1, "validation_data": (X, Y)}, ValueError, "not both"),
        "no pair": ({"validation_data": X}, TypeError, r"a pair \(x, y\)"),
        "whose labels": ({"validation_data": (X, Y + 1)}, ValueError, "in validation_data, label"),
        "late start": ({"initial_epoch": 2}, ValueError, "initial_epoch=2 is beyond epochs=1"),
        "frequency of 0": ({"validation_freq": 0}, ValueError, "validation_freq must be at least"),
        "frequency of 0.5": ({"validation_freq": 0.5}, TypeError, "validation_freq must be an int"),
        "unknown": ({"epoch": 3}, TypeError, "epoch"),
    },
)
def test_bad_options_of_fit(options, error, message):
    model = classifier()
    before = state(model)
    with pytest.raises(error, match=message):
        model.fit(X, Y, **options)
    assert_same_state(model, before)


@cases(
    ("arguments", "message"),
    {
        "optimizer": (("adamant", "mse"), "unknown optimizer 'adamant'; choose from sgd, adam"),
        "a class": ((nn.Adam, "mse"), "unknown optimizer"),
        "loss": (("sgd", "hinge"), "unknown loss 'hinge'; choose from .*mse"),
        "a loss's class": (("sgd", nn.Huber), r"pass Huber\(\)"),
        "no loss": (("sgd", None), "unknown loss None"),
        "metric": (("sgd", "mse", ["accuracy", "f9"]), "unknown metric 'f9'"),
    },
)
def test_a_refused_compile_keeps_the_last_one(arguments, message):
    model = classifier()
    optimizer, scores = model.optimizer, model.evaluate(X, Y)
    with pytest.raises(ValueError, match=message):
        model.compile(*arguments)
    assert model.optimizer is optimizer
    assert model.evaluate(X, Y) == scores


@cases(
    ("last", "error", "message"),
    {
        "missing": ([], ValueError, "expected 4 weight arrays, but got 3"),
        "shape": ([np.zeros((1, 3))], ValueError, r"weights\[3\] has shape \(1, 3\).*\(3,\)"),
        "nan": ([[0, np.nan, 0]], ValueError, r"weights\[3\] .* not finite"),
        "too large": ([[0, 1e39, 0]], ValueError, "not finite in float32"),
        "text": ([["a", "b", "c"]], TypeError, r"weights\[3\] must hold real numbers"),
    },
)
def test_bad_weights(device, last, error, message):
    model = classifier(device)
    before = state(model)
    with pytest.raises(error, match=message):
        model.set_weights([np.zeros_like(weight) for weight in before[:3]] + last)
    assert_same_state(model, before)


def model_of(*layers, **options):
    return nn.Sequential(layers, **options)


@cases(
    ("make", "error", "message"),
    {
        "no units": (lambda: nn.Dense(0), ValueError, "units must be at least 1"),
        "float units": (lambda: nn.Dense(2.0), TypeError, "units must be an integer"),
        "activation": (lambda: nn.Dense(2, "ReLU6"), ValueError, "'ReLU6'; choose from .*relu"),
        "initializer": (lambda: nn.Dense(2, kernel_initializer="x"), ValueError, "he_normal"),
        "misspelt": (lambda: nn.Dense(2, activaton="relu"), TypeError, "activaton"),
        "one softmax unit": (lambda: nn.Dense(1, "softmax"), ValueError, "sigmoid, or two units"),
        "softmax after one": (
            lambda: model_of(nn.Input(3), nn.Dense(1), nn.Softmax()),
            ValueError,
            "sigmoid, or two units",
        ),
        "scale": (lambda: nn.Rescaling(np.inf), ValueError, "scale must be finite"),
        "offset": (lambda: nn.Rescaling(1, "0"), TypeError, "offset must be a number"),
        "empty input": (lambda: nn.Input((3, 0)), ValueError, "input shape must be at least 1"),
        "batch in input": (lambda: nn.Input((None, 3)), TypeError, "input shape .* not None"),
        "a class": (lambda: model_of(nn.Flatten), TypeError, "made of layers"),
        "dtype": (lambda: model_of(dtype="float16"), ValueError, "float32 or float64, not float16"),
        "device": (lambda: model_of(device="gpu"), ValueError, "'cuda:N', not 'gpu'"),
        "seed": (lambda: model_of(seed=-1), ValueError, "seed must be at least 0"),
        "precision": (lambda: model_of(precision="fp16"), ValueError, "'bf16', not 'fp16'"),
        "wide bf16": (lambda: model_of(precision="bf16", dtype="f8"), ValueError, "needs float32"),
        "no batch axis": (lambda: model_of().build((784,)), ValueError, r"\(None, 784\)"),
    },
)
def test_bad_layers_and_models(make, error, message):
    with pytest.raises(error, match=message):
        make()


@cases(
    ("layer", "message"),
    {
        "late input": (lambda model: nn.Input(3), "Input must be the first"),
        "twice": (lambda model: model.layers[0], "already in the model"),
        "other width": (lambda model: classifier().layers[0], "built for 7 inputs, but gets 3"),
        "other dtype": (
            lambda model: classifier(inputs=3, dtype="float64").layers[0],
            "float64 weights on cpu, but the model is float32",
        ),
    },
)
def test_a_refused_layer_is_not_added(layer, message):
    model = classifier()
    layers, scores = model.layers, model.evaluate(X, Y)
    with pytest.raises(ValueError, match=message):
        model.add(layer(model))
    assert model.layers == layers
    assert model.evaluate(X, Y) == scores


@cases(
    ("layers", "message"),
    {
        "no weights": (lambda: [nn.Softmax()], "no weights to train"),
        "step": (lambda: [nn.Dense(4, "step"), nn.Dense(3)], "step .* no slope.*sigmoid"),
        "last step": (lambda: [nn.Dense(3), nn.Activation("step")], "step .* no slope"),
        "one output": (lambda: [nn.Dense(1, "sigmoid")], "one output for each class"),
    },
)
def test_a_model_that_could_not_learn(layers, message):
    model = nn.Sequential(layers())
    model.compile("sgd", "cross_entropy")
    for call in model.fit, model.train_on_batch:
        with pytest.raises(ValueError, match=message):
            call(X, Y)
    assert not model.built


@pytest.mark.parametrize("hook", ["call", "train_step", "test_step"])
def test_a_subclass_may_not_define_what_would_never_be_called(hook):
    with pytest.raises(TypeError, match=f"Mine defines {hook}"):
        type("Mine", (nn.Sequential,), {hook: lambda self, data: None})


def test_calls_that_come_too_early():
    model = nn.Sequential([nn.Dense(3)])
    for call in model.summary, model.get_weights, model.count_params, lambda: model.set_weights([]):
        with pytest.raises(ValueError, match=r"not built yet.*Input"):
            call()
    for call in model.fit, model.evaluate, model.train_on_batch:
        with pytest.raises(RuntimeError, match="compile"):
            call(X, Y)


def test_two_models_cannot_share_an_optimizer(device):
    first, second = classifier(device), classifier(device)
    first.fit(X, Y, verbose=0)
    second.compile(first.optimizer, "cross_entropy")
    before = state(second)
    for call in second.fit, second.train_on_batch:
        with pytest.raises(ValueError, match="belongs to other parameters"):
            call(X, Y)
    assert_same_state(second, before)


@pytest.mark.parametrize("call", ["fit", "train_on_batch", "evaluate", "predict", "forward"])
def test_bad_first_data_leaves_a_model_unbuilt(call):
    def fresh():
        model = nn.Sequential([nn.Dense(4, "relu"), nn.Dense(3)], seed=0)
        model.compile("adam", "cross_entropy")
        return model

    model, untouched, (x, y) = fresh(), fresh(), table()
    bad = np.column_stack([x, np.full(len(x), np.nan)])
    with pytest.raises(ValueError, match="nan at row 0, column 7"):
        getattr(model, call)(*[bad] if call in ("predict", "forward") else [bad, y])
    for each in model, untouched:
        each.fit(x, y, verbose=0)
    assert_same_state(model, untouched)


@pytest.mark.parametrize("row", [[1, 1, 0], [0, 0, 0]])
def test_labels_that_are_no_distribution_are_refused(device, row):
    x, y = table()
    labels = nn.to_categorical(y)
    labels[17] = row
    with pytest.raises(ValueError, match=f"row 17 of y adds up to {sum(row)}"):
        classifier(device).fit(x, labels, verbose=0)


def test_masked_entries_are_not_read():
    x, _ = table()
    with pytest.raises(ValueError, match="masked"):
        classifier().predict(np.ma.masked_greater(x, 1))
