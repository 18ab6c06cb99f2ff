"""The shapes and addresses at which the CUDA row and element-wise kernels change their ways."""

import numpy as np
import pytest

import fastnn as nn
import reference
from reference import assert_close, assert_identical, wide

# One thread to a row, a part of a warp, a warp, a block; rows of whole packs and ragged ones; more
# rows than the grid has teams.
SHAPES = [(300, 2), (70, 3), (45, 10), (9, 64), (70, 131), (3, 1000), (2, 4099), (40000, 2)]
# Rows that fit in shared memory, and rows that do not.
WIDE = [(2, 50000), (2, 50257), (1, 70000)]
COMPACT = [pytest.param(shape, marks=pytest.mark.sanitize) for shape in [(45, 10), (2, 1300)]]


def shifted(cuda, array, offset=1):
    """A copy of `array` that starts `offset` numbers into a buffer of sevens, and that buffer."""
    host = np.full(array.size + 8, 7, array.dtype)
    host[offset : offset + array.size] = array.ravel()
    buffer = cuda.put(host)
    return buffer[offset : offset + array.size].reshape(array.shape), buffer


def at_each_alignment(cuda, function, *arrays):
    """The result, whose bits must not depend on where the arrays start, nor spill around `out`."""
    expected = cuda.get(function(*map(cuda.put, arrays)))
    out, buffer = shifted(cuda, np.full_like(expected, np.nan), 3)
    function(*(shifted(cuda, array)[0] for array in arrays), out=out)
    assert_identical([cuda.get(out)], [expected])
    assert (np.delete(cuda.get(buffer), np.s_[3 : 3 + expected.size]) == 7).all()
    return expected


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [1, 3, 1024, 2047, 2049, 5000])
def test_activation(cuda, rng, dtype, size):
    x, grad = rng.normal(size=(2, size)).astype(dtype)
    assert_close(
        at_each_alignment(cuda, nn.ops.tanh, x),
        np.tanh(wide(x)),
        reference.activation_bound("tanh", wide(x), dtype),
    )
    assert_close(at_each_alignment(cuda, nn.ops.relu_backward, x, grad), grad * (x > 0))


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [(2100, 1), (700, 3), (300, 8), (211, 10), (3, 2050)])
def test_bias(cuda, rng, dtype, shape):
    x, bias = rng.normal(size=shape).astype(dtype), rng.normal(size=shape[1]).astype(dtype)
    assert_close(at_each_alignment(cuda, nn.ops.bias_add, x, bias), x + bias)


@pytest.mark.parametrize("shape", [*COMPACT, (0, 5), (1, 1), (20000, 3), (1500, 70), (600, 257)])
def test_column_sums(cuda, rng, dtype, shape):
    x = rng.normal(size=shape).astype(dtype)
    bound = reference.sum_error(len(x), dtype) * np.abs(wide(x)).sum(axis=0)
    assert_close(at_each_alignment(cuda, nn.ops.bias_add_backward, x), wide(x).sum(axis=0), bound)


@pytest.mark.parametrize("shape", COMPACT + SHAPES + WIDE)
def test_softmax(cuda, rng, dtype, shape):
    x, grad = (3 * rng.normal(size=(2, *shape))).astype(dtype)
    assert_close(
        at_each_alignment(cuda, nn.ops.softmax, x),
        reference.softmax(wide(x)),
        reference.activation_bound("softmax", wide(x), dtype),
    )
    assert_close(
        at_each_alignment(cuda, nn.ops.softmax_backward, x, grad),
        reference.activate_backward("softmax", wide(x), wide(grad)),
        reference.activation_backward_bound("softmax", wide(x), wide(grad), dtype),
    )


@pytest.mark.parametrize("kind", ["labels", "distributions", "mse"])
@pytest.mark.parametrize("shape", COMPACT + SHAPES + WIDE)
def test_loss(cuda, rng, dtype, shape, kind):
    x = (3 * rng.normal(size=shape)).astype(dtype)
    if kind == "labels":
        y = rng.integers(shape[1], size=shape[0])
        y[-1] = shape[1] - 1
    else:
        y = reference.softmax(rng.normal(size=shape)).astype(dtype)
    loss, name = ("mse", "mse") if kind == "mse" else ("cross_entropy", "softmax_cross_entropy")
    functions = getattr(nn.ops, name), getattr(nn.ops, f"{name}_backward")
    expected = reference.LOSSES[loss](wide(x), y)
    bounds = reference.loss_bounds(loss, wide(x), y, dtype)
    for function, value, bound in zip(functions, expected, bounds, strict=True):
        assert_close(at_each_alignment(cuda, function, x, y), value, bound)


@pytest.mark.parametrize("shape", [*COMPACT, (1, 70000)])
def test_rows_in_place(cuda, rng, shape):
    x, y = rng.random((2, *shape), np.float32)
    for function in (nn.ops.softmax_backward, nn.ops.softmax_cross_entropy_backward):
        expected = cuda.get(function(cuda.put(x), cuda.put(y)))
        for which in range(2):
            arrays = cuda.put(x), cuda.put(y)
            assert_identical([cuda.get(function(*arrays, out=arrays[which]))], [expected])


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
@pytest.mark.parametrize("shape", [*COMPACT, (300, 2), (70, 131), (4, 4099)])
def test_accuracy_takes_the_first_of_equal_outputs(cuda, rng, shape, loss):
    x = rng.integers(3, size=shape).astype(np.float32)
    first, last = x.argmax(axis=1), shape[1] - 1 - x[:, ::-1].argmax(axis=1)
    labels = np.where(np.arange(len(x)) % 3, first, last)
    model = nn.Sequential([nn.Activation("linear")], device=cuda)
    model.compile("sgd", loss, metrics=["accuracy"])
    one_hot = reference.as_distributions(labels, x)
    for y in [one_hot] if loss == "mse" else [one_hot, labels]:
        assert model.evaluate(x, y).accuracy == (labels == first).mean()


@pytest.mark.parametrize("source", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("shape", [*COMPACT, (70, 3), (33, 784), (17000, 4)])
def test_gather(cuda, rng, dtype, shape, source):
    x = rng.integers(256, size=shape).astype(source)
    model = nn.Sequential([nn.Rescaling(0.5, -3)], device=cuda, dtype=dtype.name)
    backwards = cuda.put(x[::-1, ::-1].copy())[::-1, ::-1]
    for placed in (cuda.put(x), shifted(cuda, x)[0], cuda.put(x.T.copy()).T, backwards):
        assert_close(cuda.get(model.predict(placed)), x * 0.5 - 3)


@pytest.mark.sanitize
@pytest.mark.parametrize("optimizer", [lambda: nn.SGD(0.1, 0.9, nesterov=True), nn.Adam])
def test_update_of_a_slice(cuda, rng, dtype, optimizer):
    weight, gradient = rng.normal(size=(2, 1027)).astype(dtype)
    ours, expected = optimizer(), wide(weight).copy()
    theirs = reference.optimizer_like(ours)
    parameter, buffer = shifted(cuda, weight)
    for _ in range(2):
        ours.step([parameter], [shifted(cuda, gradient, 2)[0]])
        theirs.step([expected], [wide(gradient)])
    assert_close(cuda.get(parameter), expected, 16 * reference.eps(dtype))
    assert (np.delete(cuda.get(buffer), np.s_[1:1028]) == 7).all()
