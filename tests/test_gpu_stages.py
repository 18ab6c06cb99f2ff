"""The kernels of the stages other than dense, against NumPy, in the shapes that change how they
divide their work. Networks are described to the native module directly."""

import numpy as np
import pytest

from native_networks import Native
from reference import assert_close, assert_identical, eps, sum_error, wide

# Rows and columns: a thread to a row, part of a warp, a block; whole packs and ragged rows; and
# enough rows for the column sums to take two launches.
SHAPES = [
    (5, 1),
    pytest.param(70, 12, marks=pytest.mark.sanitize),
    pytest.param(3, 67, marks=pytest.mark.sanitize),
    (2, 4100),
    (600, 64),
]


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize(("rows", "cols"), SHAPES)
def test_layer_normalization(cuda, rng, dtype, rows, cols, offset):
    x, gradient = rng.normal(size=(2, rows, 2 * cols)).astype(dtype)
    x += offset
    native = Native(cuda, dtype, 2 * cols, [("layer_normalization", 2, 1e-3, False)])
    gamma, beta = map(wide, native.weights())
    y, input_gradient, gradients = native.both_ways(x, gradient)

    x, gradient = (wide(a).reshape(-1, cols) for a in (x, gradient))
    deviation = np.sqrt(x.var(axis=1, keepdims=True) + 1e-3)
    z = (x - x.mean(axis=1, keepdims=True)) / deviation
    dz = gradient * gamma
    dx = dz - dz.mean(axis=1, keepdims=True) - z * (dz * z).mean(axis=1, keepdims=True)
    error = (16 + offset) * eps(dtype) * (1 + np.abs(z)) / np.minimum(deviation, 1)
    assert_close(y.reshape(x.shape), z * gamma + beta, error * (1 + np.abs(gamma)))
    assert_close(input_gradient.reshape(x.shape), dx / deviation, 4 * error / deviation)
    for actual, terms in zip(gradients, (gradient * z, gradient), strict=True):
        assert_close(actual, terms.sum(axis=0), (error * np.abs(gradient)).sum(axis=0))


TRANSFORMS = {
    "none": (lambda x: x, np.ones_like),
    "log": (np.log, lambda x: 1 / x),
    "log1p": (np.log1p, lambda x: 1 / (1 + x)),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("rows", "cols"), SHAPES[:4])
def test_normalization(cuda, rng, dtype, rows, cols, transform):
    x, gradient = rng.uniform(0.5, 2, (2, rows, cols)).astype(dtype)
    table = np.stack([*rng.uniform(-1, 1, (2, cols)), np.arange(cols) % 3 != 1]).astype(dtype)
    center, scale, chosen = wide(table)
    native = Native(cuda, dtype, cols, [("normalization", table, transform)])
    y, input_gradient, _ = native.both_ways(x, gradient)
    value, slope = (function(wide(x)) for function in TRANSFORMS[transform])
    assert_close(y, (np.where(chosen, value, x) - center) * scale, 8 * eps(dtype))
    assert_close(input_gradient, np.where(chosen, slope, 1) * scale * gradient, 16 * eps(dtype))

    x[-1, 0] = -2
    assert native.forward(x)[0] == ("ok" if transform == "none" else "bad_features")


@pytest.mark.parametrize(("rows", "cols"), [*SHAPES[:4], (16384 + 3, 2)])
def test_dropout_draws_the_masks_of_the_cpu(cuda, rng, dtype, rows, cols):
    x, gradient = rng.normal(size=(2, rows, cols)).astype(dtype)
    layers = [("activation", "leaky_relu"), ("dropout", 0.5), ("dropout", 0.25)]
    noise = 2**64 - 3
    y, input_gradient, _ = Native(cuda, dtype, cols, layers).both_ways(x, gradient, noise)
    kept = Native("cpu", dtype, cols, layers).both_ways(x, gradient, noise)[0] != 0
    factor = kept / (0.5 * 0.75) * np.where(x > 0, 1, 0.2)
    assert_close(y, factor * x, 4 * eps(dtype) * np.abs(factor * x))
    assert_close(input_gradient, factor * gradient, 4 * eps(dtype) * np.abs(factor * gradient))


@pytest.mark.parametrize(
    ("rows", "is_id", "vocabulary", "units"),
    [
        (1, [1], 1, 1),
        pytest.param(37, [0, 1, 1, 0, 1], 11, 3, marks=pytest.mark.sanitize),
        (9, [0, 1] * 20, 5, 1),  # the widths do not tell which inputs are ids
        (7, [0, 0], 4, 2),
        (20, [1, 0], 3000, 70),  # most ids are unused, and a team goes round its units
        (1024, [1], 2, 2),  # exactly one block of keys
        pytest.param(350, [1, 1, 0, 1], 50, 2, marks=pytest.mark.sanitize),  # one merge
        (1800, [1, 1, 1], 700, 4),  # three merges, of which the last has a short run
    ],
)
def test_embedding(cuda, rng, dtype, rows, is_id, vocabulary, units):
    is_id = np.array(is_id, bool)
    ids = (vocabulary * rng.random((rows, len(is_id))) ** 4).astype(int)  # low ids are common
    x = np.where(is_id, ids, rng.normal(size=ids.shape)).astype(dtype)
    native = Native(cuda, dtype, len(is_id), [("embedding", vocabulary, units, is_id)])
    (kernel,) = native.weights()
    gradient = rng.normal(size=(rows, native.outputs)).astype(dtype)
    y, input_gradient, gradients = native.both_ways(x, gradient)

    parts = np.split(gradient, np.cumsum(np.where(is_id, units, 1))[:-1], axis=1)
    columns = [kernel[ids[:, c]] if is_id[c] else x[:, [c]] for c in range(len(is_id))]
    assert_identical([y], [np.hstack(columns)])
    assert_close(input_gradient, np.stack([part[:, 0] for part in parts], axis=1) * ~is_id)
    sums, sizes = np.zeros((2, vocabulary, units))
    for c in np.flatnonzero(is_id):
        np.add.at(sums, ids[:, c], parts[c])
        np.add.at(sizes, ids[:, c], np.abs(parts[c]))
    assert_close(gradients[0], sums, sum_error(rows, dtype) * sizes)

    if cuda.emulated:
        import emulator

        with emulator.configured(seed=5):
            assert_identical(native.both_ways(x, gradient)[2], gradients)


@pytest.mark.sanitize
@pytest.mark.parametrize("value", [-1, -0.5, 1.5, 4, 1e30])
def test_an_id_that_picks_no_row(cuda, dtype, value):
    x = np.array([[0, 3], [7.5, 1], [-2, value]], dtype)
    native = Native(cuda, dtype, 2, [("embedding", 4, 3, [False, True])])
    assert native.forward(x[:2])[0] == "ok"
    assert native.forward(x)[0] == "bad_features"
