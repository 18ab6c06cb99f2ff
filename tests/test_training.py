"""`fit`, `evaluate` and `predict` against the NumPy trainer, at every thread count."""

import numpy as np
import pytest

import fastnn as nn
import reference
from networks import (
    OPTIMIZERS,
    check_fit,
    classifier,
    draw_layers,
    features,
    largest_difference,
    orders,
    randomise,
    table,
    targets,
)
from reference import assert_close, eps
from strategies import seeded
from workloads import CASES, compiled


def check_random_network(draw, device, dtype, optimizer, largest_batch, large=False):
    labels = draw.pick("numbers", "real", "one-hot", "soft", "real")
    outputs = draw.size(draw.pick(12, 40), 1 if labels == "real" else 2)
    shape = draw.pick((draw.size(150, 1),), (5, 7), (2, 3, 4), (device.size(601, 67),))
    stored = draw.pick("float32", "uint8", "float64")
    layers = draw_layers(draw, shape, outputs, 1 / 128 if stored == "uint8" else 1, large=large)
    model = compiled(layers, device, dtype, optimizer, labels)

    batch_size = draw.size(largest_batch, 1)
    rows = draw.pick(3, 1, 4, 0) * batch_size + draw.integer(1, batch_size)
    x = features(draw.rng, (rows, *shape), stored, draw.pick(1, 0.15, 0.02, 0.5))
    y = targets(draw.rng, rows, outputs, labels)
    epochs, shuffle = 1 if large else draw.pick(2, 1), draw.pick(True, False)
    place = draw.pick(None, draw.place)
    check_fit(device, model, x, y, batch_size, epochs, shuffle, rng=draw.rng, place=place)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@seeded(20, 10)
def test_random_networks(draw, device, dtype, optimizer):
    check_random_network(draw, device, dtype, optimizer, device.size(300, 70))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@seeded(6, 2)
def test_random_networks_with_a_large_layer(draw, device, dtype, optimizer):
    check_random_network(draw, device, dtype, optimizer, device.size(70, 17), large=True)


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_schedule(device, dtype, rng, name):
    case = CASES[name].on(device)
    model, x, y = case.make(device, dtype, rng)
    looseness = check_fit(device, model, x, y, case.batch_size, device.size(2, 1), rng=rng)
    assert looseness < 0.01


@pytest.mark.sanitize
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_layer_in_one_network(device, dtype, rng, optimizer):
    layers = [nn.Input((5, 7)), nn.Rescaling(1 / 64, -1), nn.Flatten(), nn.Activation("tanh")]
    layers += [nn.Dense(67, "relu"), nn.Rescaling(0.5, -0.1), nn.Dense(17, use_bias=False)]
    layers += [nn.Softmax(), nn.Rescaling(9), nn.Dense(33, "sigmoid"), nn.Activation("tanh")]
    layers += [nn.Dense(10), nn.Softmax()]
    model = compiled(layers, device, dtype, optimizer, "numbers")
    x, y = features(rng, (45, 5, 7), "uint8"), targets(rng, 45, 10, "numbers")
    assert check_fit(device, model, x, y, 19, rng=rng) < 0.01


@pytest.mark.parametrize("batch_size", [1, 2, 3, 16, 17, 33, 66, 67, 1000])
def test_any_batch_size(device, rng, batch_size):
    assert check_fit(device, classifier(device), *table(67), batch_size, 1, rng=rng) < 0.01


@pytest.mark.parametrize("name", ["sparse bytes", "sparse floats", "narrow, sparse batches"])
@pytest.mark.parametrize("change", ["dense rows", "empty rows", "offset", "column order"])
def test_mostly_zero_features_with_exceptions(device, rng, name, change):
    case = CASES[name].on(device)
    model, x, y = case.make(device, "float32", rng)
    if change == "dense rows":  # in one batch, and where a look at the first rows misses them
        x[-case.batch_size :] = features(rng, x[-case.batch_size :].shape, case.stored)
    elif change == "empty rows":
        x[: case.batch_size + 3] = 0
    elif change == "offset":  # which turns every zero into something else
        layers = [nn.Input(x.shape[1]), nn.Rescaling(1, 0.25), *model.layers]
        model = compiled(layers, device, "float32", case.optimizer, case.labels)
    else:
        x = np.asfortranarray(x)
    assert check_fit(device, model, x, y, case.batch_size, 1, False, rng=rng) < 0.01


@pytest.mark.parametrize("name", ["sparse bytes", "large layers", "table"])
def test_adam_with_its_defaults(device, rng, name):
    case = CASES[name].on(device)
    model, x, y = case.make(device, "float64", rng)
    model.compile("adam", "cross_entropy")
    trainer = reference.Trainer(model)
    trainer.optimizer = reference.Adam()
    trainer.epoch(x, y, case.batch_size, *orders(model, len(x), 1))
    model.fit(x, y, case.batch_size, verbose=0)
    # A step's error is at most the gradient's, times the rate over epsilon.
    for weight, expected in zip(model.get_weights(), trainer.weights, strict=True):
        assert_close(weight, expected, 10 * eps(np.float64) * 1e-3 / 1e-8)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("name", ["dense bytes", "large in the middle", "narrow, large batches"])
def test_lower_precision_follows_float64_within_its_format(device, rng, name, precision):
    case = CASES[name].on(device)._replace(optimizer="momentum")
    model, x, y = case.make(device, "float32", rng, precision=precision)
    start, trainer = randomise(model, rng).get_weights(), reference.Trainer(model)
    expected = trainer.epoch(x, y, case.batch_size, *orders(model, len(x), 1))["loss"]
    (loss,) = model.fit(x, y, case.batch_size, verbose=0).history["loss"]
    error = reference.OPERAND_ERROR[precision] * len(case.widths)
    assert_close(loss, expected, error * expected)
    bound = 2 * error * largest_difference(trainer.weights, start)
    for weight, exact in zip(model.get_weights(), trainer.weights, strict=True):
        assert weight.dtype == np.float32
        assert_close(weight, exact, bound)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_train_on_batch_reports_the_scores_before_its_step(device, optimizer):
    model, (x, y) = classifier(device, optimizer, dtype="float64"), table()
    trainer = reference.Trainer(model)
    for rows in slice(0, 50), slice(0, 1), slice(3, 20), slice(0, 50):
        if rows.start:
            model.optimizer.learning_rate = trainer.optimizer.learning_rate = 0.004
        expected = trainer.train_on_batch(x[rows], y[rows])
        scores = model.train_on_batch(x[rows], y[rows])
        assert_close(scores, [expected["loss"], expected["accuracy"]], 1e-13)
    assert model.optimizer.iterations == 4
    for weight, expected in zip(model.get_weights(), trainer.weights, strict=True):
        assert_close(weight, expected, 1e-13)


def test_a_learning_rate_of_zero_changes_nothing_but_still_reports(device):
    model, (x, y) = classifier(device), table()
    model.optimizer.learning_rate = 0
    before, scores = model.get_weights(), model.evaluate(x, y)
    history = model.fit(x, y, batch_size=49, verbose=0).history  # the last batch is one row
    assert_close([*history["loss"], *history["accuracy"]], scores, 1e-6)
    reference.assert_identical(model.get_weights(), before)


@pytest.mark.parametrize("whole", [False, True], ids=["batches", "one batch"])
def test_long_sums_keep_their_accuracy(device, whole):
    rows = device.size(600_000, 6000)
    model = nn.Sequential([nn.Input(1), nn.Dense(1, kernel_initializer="zeros")], device=device)
    model.compile(nn.SGD(0.25 * whole), "mse")
    x, y = np.ones((rows, 1), np.float32), np.full(rows, 0.1, np.float32)
    bound = 100 * eps(np.float32)
    assert_close(model.evaluate(x, y), 0.01, 0.01 * bound)
    history = model.fit(x, y, rows if whole else 1000, verbose=0).history
    assert_close(history["loss"], [0.01], 0.01 * bound)
    for weight in model.get_weights():
        assert_close(weight.ravel(), [0.05 * whole], 0.05 * bound)


def test_prediction_and_evaluation_of_many_rows(device, dtype, rng):
    model = randomise(classifier(device, dtype=dtype), rng)
    x, y = table(device.size(70_001, 1100))
    trainer = reference.Trainer(model)
    expected, outputs = trainer.evaluate(x, y), trainer.forward(x)
    for predicted, scores in device.each_way(lambda: [model.predict(x), model.evaluate(x, y)]):
        assert_close(predicted, outputs, 20 * eps(dtype))
        assert_close(scores.loss, expected["loss"], 20 * eps(dtype))
        assert_close(scores.accuracy, expected["accuracy"], expected["doubtful"] + 1e-12)


def with_logits(device, logits):
    layers = [nn.Input(1), nn.Dense(len(logits), "softmax", use_bias=False)]
    model = nn.Sequential(layers, device=device)
    model.set_weights([np.array([logits])])
    model.compile(nn.SGD(1), "cross_entropy", ["accuracy"])
    return model


@pytest.mark.parametrize("rows", [1, 67])
@pytest.mark.parametrize(
    ("logits", "label", "loss", "slope"),
    [
        pytest.param([0, -200], 1, 200, [1, -1], id="probabilities are not clipped"),
        pytest.param([30, 0, 0, 0], 0, 0, [0, 0, 0, 0], id="softmax is not applied twice"),
        pytest.param([3e7, 3e7, 3e7], 2, np.log(3), [1 / 3, 1 / 3, -2 / 3], id="large logits"),
    ],
)
def test_cross_entropy_is_computed_from_logits(device, rows, logits, label, loss, slope):
    model, x, y = with_logits(device, logits), np.ones((rows, 1)), np.full(rows, label)
    assert_close(model.evaluate(x, y).loss, loss, 1e-6 * loss + 1e-12)
    assert_close(model.train_on_batch(x, y).loss, loss, 1e-6 * loss + 1e-12)
    expected = np.subtract([logits], [slope])
    assert_close(model.get_weights()[0], expected, 1e-5 + eps(np.float32) * np.abs(expected))


@pytest.mark.parametrize("classes", [4, 67])
def test_accuracy_takes_the_first_of_equal_outputs(device, classes):
    logits = np.zeros(classes)
    logits[[1, classes - 1]] = 2
    model, x = with_logits(device, logits), np.ones((5, 1))
    labels = np.array([1, 1, 1, classes - 1, 0])
    tied = np.eye(classes)[labels]
    tied[0, [1, 2]] = 0.5
    for y in labels, tied:
        assert model.evaluate(x, y).accuracy == 0.6
        assert with_logits(device, logits).train_on_batch(x, y).accuracy == 0.6


def test_a_short_run_learns(device):
    x, y = table(device.size(2000, 400))
    model = classifier(device, hidden=16)
    model.compile(nn.Adam(0.03), "cross_entropy", ["accuracy"])
    history = model.fit(x[100:], y[100:], epochs=5, verbose=0).history
    assert history["loss"][-1] < history["loss"][0] / 2
    assert model.evaluate(x[:100], y[:100]).accuracy > 0.88
