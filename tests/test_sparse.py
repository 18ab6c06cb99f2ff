"""Skipped zeros, and SciPy sparse matrices as features."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import fastnn as nn
from devices import CPU
from networks import (
    OPTIMIZERS,
    assert_same_state,
    check_fit,
    classifier,
    features,
    randomise,
    state,
    targets,
)
from reference import assert_close, assert_identical


def network(device, inputs, units, optimizer="adam", first=(), dtype="float32"):
    layers = [nn.Input(inputs), *first, nn.Dense(units, "tanh"), nn.Dense(3)]
    model = nn.Sequential(layers, seed=0, device=device, dtype=dtype)
    model.compile(OPTIMIZERS[optimizer](), "cross_entropy", ["accuracy"])
    return model


def as_csr(x, y):
    return sparse.csr_array(x), y


@pytest.mark.parametrize("batch_size", [1, 3, 40, 300])
@pytest.mark.parametrize(("inputs", "units"), [(300, 40), (700, 130), (90, 67), (530, 600)])
def test_skipping_zeros_changes_no_bit(rng, dtype, inputs, units, batch_size):
    weights = randomise(network("cpu", inputs, units, dtype=dtype), rng).get_weights()
    x = features(rng, (4 * batch_size, inputs), dtype, 0.03)
    y = rng.integers(3, size=len(x))
    no_zeros = np.where(x == 0, 1e-30, x).astype(dtype)  # too small to change any sum

    def results(x):
        model = network("cpu", inputs, units, "sgd", dtype=dtype)
        model.set_weights(weights)
        outputs = [model.predict(x), model.forward(x)]
        model.train_on_batch(x[:batch_size], y[:batch_size])
        model.fit(x, y, batch_size, verbose=0)
        return outputs + model.get_weights()

    def compute():
        skipped = results(x)
        assert_identical(skipped, results(no_zeros))
        assert_identical(skipped[0], skipped[1])
        return skipped[2:]

    for trained in CPU.each_way(compute):
        assert (trained[0] != weights[0]).any()


@pytest.mark.sanitize
def test_skipping_hidden_zeros_gives_the_bits_of_dense_products(rng, dtype):
    layers = [nn.Input(7), nn.Dense(700, "relu"), nn.Dense(650, "relu")]
    model = randomise(nn.Sequential(layers, dtype=dtype), rng)
    w0, b0, w1, b1 = model.parameters
    b0 -= np.sort(np.abs(w0).sum(axis=0))[350] / 3
    b1 -= 0.2
    x, gradient = features(rng, (290, 7), dtype), features(rng, (290, 650), dtype)

    def compute():
        hidden = nn.ops.dense(x, w0, b0, "relu")
        output = nn.ops.dense(hidden, w1, b1, "relu")
        assert 0 < (hidden > 0).mean() < 0.3
        assert 0 < (output > 0).mean() < 0.4
        assert_identical(model.forward(x), output)
        model.backward(gradient)
        below, dw1, _ = nn.ops.dense_backward(hidden, w1, b1, gradient, "relu")
        dw0 = nn.ops.dense_backward(x, w0, b0, below, "relu")[1]
        assert_identical(model.gradients[::2], [dw0, dw1])
        return output

    assert all(output.any() for output in CPU.each_way(compute))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(
    ("inputs", "units", "density", "batch_size"),
    [(3000, 70, 0.01, 16), (3000, 2, 0.004, 7), (200, 33, 0.05, 300), (40, 9, 0.9, 1)],
)
def test_a_sparse_matrix_trains_like_numpy(
    rng, dtype, optimizer, inputs, units, density, batch_size
):
    rows = 4 * batch_size + 3
    x, y = features(rng, (rows, inputs), "float32", density), targets(rng, rows, 3, "numbers")
    model = network("cpu", inputs, units, optimizer, dtype=dtype)
    assert check_fit(CPU, model, x, y, batch_size, rng=rng, place=as_csr) < 0.01


@pytest.mark.parametrize(
    "first", [[], [nn.Rescaling(0.5)], [nn.Rescaling(2, -0.25)], [nn.Activation("sigmoid")]]
)
def test_layers_before_the_first_weights_see_the_zeros(device, rng, first):
    x, y = features(rng, (30, 80), "float64", 0.1), targets(rng, 30, 3, "one-hot")
    model = network(device, 80, 5, "sgd", first, "float64")
    assert check_fit(device, model, x, y, 8, rng=rng, place=as_csr) < 0.01
    assert_close(model.forward(sparse.csr_array(x)), model.predict(x), 1e-12)


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array"]
)
@pytest.mark.parametrize("values", ["float32", "float64", "uint8", "int64", "bool"])
def test_every_format_and_dtype_gives_the_dense_result(rng, kind, values):
    x = (rng.integers(1, 9, (25, 500)) * (rng.random((25, 500)) < 0.02)).astype(values)
    x[3] = 0
    model = randomise(network("cpu", 500, 20), rng)
    assert_close(model.predict(getattr(sparse, kind)(x)), model.predict(x), 1e-6)


def test_entries_may_be_unsorted_repeated_or_absent(rng):
    model = randomise(network("cpu", 600, 20), rng)
    parts = [1.0, 2.0, 3.0, 4.0], np.array([599, 2, 599, 300], np.int64), [0, 3, 3, 4]
    for x in sparse.csr_array(parts, (3, 600)), sparse.csr_array((3, 600)):
        columns = x.indices.copy()
        assert_close(model.predict(x), model.predict(x.toarray()), 1e-6)
        assert_identical(x.indices, columns)
    assert model.predict(sparse.csr_array((0, 600))).shape == (0, 3)


def test_a_very_wide_matrix_is_never_made_dense(rng):
    rows, width, each = 4000, 100_000, 100
    y = rng.integers(3, size=rows)
    columns = rng.integers(3, width, (rows, each))
    columns[:, 0] = y
    x = sparse.csr_array(
        (np.ones(rows * each, np.float32), columns.ravel(), np.arange(rows + 1) * each),
        (rows, width),
    )
    model = nn.Sequential([nn.Input(width), nn.Dense(8, "relu"), nn.Dense(3)], seed=0)
    model.compile(nn.SGD(0.5), "cross_entropy", ["accuracy"])
    tracemalloc.start()
    history = model.fit(x, y, 64, 2, verbose=0, validation_split=0.2).history
    predicted = model.predict(x).argmax(axis=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert history["val_accuracy"][-1] > 0.95
    assert (predicted == y).mean() > 0.95
    assert peak < rows * width * 4 / 100


@pytest.mark.parametrize("density", [0.01, 0.9])
def test_a_bad_entry_is_named_and_changes_nothing(device, rng, density):
    x, y = features(rng, (60, 300), "float32", density), rng.integers(3, size=60)
    x[41, 207] = np.inf
    model = classifier(device, inputs=300)
    before = state(model)
    with pytest.raises(ValueError, match="inf at row 41, column 207"):
        model.fit(sparse.csr_array(x), y, verbose=0)
    assert_same_state(model, before)


@pytest.mark.parametrize(
    ("field", "position", "value"),
    [("indices", 1, 7), ("indices", 0, -1), ("indptr", 1, 5), ("indptr", 3, 9), ("indptr", 0, -1)],
)
def test_a_damaged_matrix_is_refused(field, position, value):
    x = sparse.csr_array(np.eye(3, 7, dtype=np.float32))
    getattr(x, field)[position] = value
    with pytest.raises(ValueError, match="damaged"):
        classifier().predict(x)


def test_one_full_row_does_not_size_every_row(rng):
    rows = width = 100_000
    x = sparse.vstack([sparse.csr_array(np.ones((1, width))), sparse.eye(rows - 1, width)], "csr")
    model = network("cpu", width, 2, "sgd")
    y = rng.integers(3, size=rows)
    before = model.evaluate(x, y).loss
    assert model.fit(x, y, rows, verbose=0).history["loss"] == pytest.approx([before], 1e-6)


@pytest.mark.parametrize("inputs", [400, 5000])
def test_a_batch_may_hold_a_sparse_row_many_times(device, inputs):
    x, y = sparse.random(4, inputs, 0.02, "csr", random_state=0), np.arange(4) % 3
    results = []
    for rows in x, x.toarray():
        model = network(device, inputs, 8, dtype="float64")
        batches = nn.Dataset.from_tensor_slices((rows, y)).repeat(64).batch(128)
        model.fit(batches, verbose=0)
        results.append([*model.get_weights(), model.evaluate(batches)])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-9)
