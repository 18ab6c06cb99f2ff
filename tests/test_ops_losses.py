"""The losses and their gradients against float64 NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference
from fastnn import ops
from reference import assert_close, eps, wide
from strategies import normal, seeded

ELEMENTWISE = [name for name in reference.LOSSES if name != "cross_entropy"]
FUNCTIONS = {
    "cross_entropy": (ops.softmax_cross_entropy, ops.softmax_cross_entropy_backward),
    **{name: (getattr(ops, name), getattr(ops, f"{name}_backward")) for name in ELEMENTWISE},
}


def both(loss, **options):
    return lambda *arguments: [function(*arguments, **options) for function in FUNCTIONS[loss]]


def check(call, loss, predictions, targets, **options):
    expected = reference.LOSSES[loss](wide(predictions), targets, **options)
    bounds = reference.loss_bounds(loss, wide(predictions), targets, predictions.dtype, **options)
    for mean, gradient in call(both(loss, **options), predictions, targets):
        assert mean.dtype == gradient.dtype == predictions.dtype
        assert_close(mean, expected[0], bounds[0], "the loss")
        assert_close(gradient, expected[1], bounds[1], "the gradient")


def labels_for(rng, logits, kind):
    numbers = np.asarray(rng.integers(logits.shape[-1], size=logits.shape[:-1]))
    if kind == "one-hot":
        return reference.as_distributions(numbers, logits)
    if kind == "soft":
        return reference.softmax(normal(rng, logits.shape, logits.dtype))
    if kind == "unnormalised":
        return rng.random(logits.shape).astype(logits.dtype)
    return numbers[..., None] if kind == "column" else numbers


@pytest.mark.parametrize("kind", ["numbers", "column", "one-hot", "soft", "unnormalised"])
@seeded(15, 6)
def test_cross_entropy(draw, device, dtype, kind):
    rows = draw.pick((draw.size(70, 1),), draw.batch(1))
    logits = draw.normal((*rows, draw.size(150, 2)), dtype, draw.pick(1, 5, 50))
    logits += draw.pick(0, 1000, -1000)
    check(draw.call, "cross_entropy", logits, labels_for(draw.rng, logits, kind))


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", ["numbers", "soft"])
@pytest.mark.parametrize("classes", [2, 10, 131, 50_000])
def test_cross_entropy_of_many_rows_or_classes(device, dtype, rng, kind, classes):
    logits = normal(rng, (2 + device.size(100_000, 1500) // classes, classes), dtype, 3)
    check(device.call, "cross_entropy", logits, labels_for(rng, logits, kind))


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32", "uint64", "float32", "float64", "bool"])
def test_labels_of_any_dtype_leave_the_result_in_float32(device, rng, kind):
    logits = normal(rng, (67, 5), np.float32)
    check(device.call, "cross_entropy", logits, rng.integers(5, size=67).astype(kind))


def pair_for(rng, loss, shape, dtype, scale=1):
    """Predictions and targets that mean something to an element-wise loss."""
    predictions = normal(rng, shape, dtype, scale)
    if loss == "poisson":
        return np.abs(predictions), rng.poisson(2, shape).astype(dtype)
    if loss in ("binary_crossentropy", "perceptron"):
        labels = rng.choice([0, 1, 0, 1, 0.25 * (loss != "perceptron")], shape)
        return predictions, labels.astype(dtype)
    return predictions, normal(rng, shape, dtype, 3)


@pytest.mark.parametrize("loss", ELEMENTWISE)
@seeded(30, 10)
def test_elementwise_losses(draw, device, dtype, loss):
    shape = (*draw.batch(1), draw.size(300, 1))
    options = {"delta": draw.pick(1, 0.25, 3)} if loss == "huber" else {}
    check(draw.call, loss, *pair_for(draw.rng, loss, shape, dtype, draw.pick(1, 10)), **options)


@pytest.mark.parametrize(
    ("loss", "prediction", "target", "value", "slope"),
    [
        ("binary_crossentropy", -200, 1, 200, -1),
        ("binary_crossentropy", 3e7, 0, 3e7, 1),
        ("binary_crossentropy", np.inf, 1, 0, 0),
        ("binary_crossentropy", -30, 0, math.exp(-30), math.exp(-30)),
        ("perceptron", 0, 0, 0, 1),
        ("perceptron", 0, 1, 0, 0),
        ("perceptron", -3, 1, 3, -1),
        ("mae", 2, 2, 0, 0),
        ("huber", 1e30, 0, 1e30, 1),
        ("huber", 0.5, 1, 0.125, -0.5),
        ("poisson", 0, 0, 0, 1),
        ("poisson", 0, 2, -2 * math.log(1e-7), 1 - 2e7),
    ],
)
def test_edges_of_elementwise_losses(device, loss, prediction, target, value, slope):
    arrays = np.full(67, prediction, np.float32), np.full(67, target, np.float32)
    for mean, gradient in device.call(both(loss), *arrays):
        assert_close(mean, value, 2e-6 * value)
        assert_close(gradient * 67, np.full(67, slope), 2e-6 * abs(slope))


@pytest.mark.parametrize("delta", [0, -1, np.nan, np.inf])
def test_a_bad_delta_is_refused(delta):
    for function in FUNCTIONS["huber"]:
        with pytest.raises(ValueError, match="delta must be"):
            function([1.0], [2.0], delta)


@pytest.mark.sanitize
@pytest.mark.parametrize("columns", [1, 3, 131, 50_001])
@pytest.mark.parametrize("loss", ELEMENTWISE)
def test_elementwise_losses_of_many_values(device, dtype, rng, columns, loss):
    shape = (1 + device.size(200_000, 3000) // columns, columns)
    check(device.call, loss, *pair_for(rng, loss, shape, dtype))


@pytest.mark.parametrize(("loss", "each"), [("cross_entropy", math.log(2)), ("mse", 0.01)])
@pytest.mark.parametrize("long_axis", [0, 1])
def test_a_long_mean_keeps_its_accuracy(device, loss, each, long_axis):
    count = device.size(1_000_000, 20_000)
    predictions = np.full((2, count) if long_axis else (count, 2), 0.1, np.float32)
    if loss == "mse":
        targets = np.zeros_like(predictions)
    else:
        targets, each = np.zeros(len(predictions), np.int64), math.log(predictions.shape[1])
    for mean in device.call(FUNCTIONS[loss][0], predictions, targets):
        assert_close(mean, each, 50 * eps(np.float32) * each)


@pytest.mark.parametrize("rows", [1, 67])
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    ("logits", "label", "loss", "slope"),
    [
        pytest.param([3e7, 3e7, 3e7], 2, math.log(3), [1 / 3, 1 / 3, -2 / 3], id="large"),
        pytest.param([0, -200], 1, 200, [1, -1], id="unclipped"),
        pytest.param([30, 0, 0, 0], 0, 0, [0, 0, 0, 0], id="certain"),
        pytest.param([0, -np.inf, 0], 2, math.log(2), [0.5, 0, -0.5], id="masked"),
        pytest.param([3e7] * 67, 66, math.log(67), [1 / 67] * 66 + [-66 / 67], id="large and wide"),
    ],
)
def test_extreme_logits(device, rows, one_hot, logits, label, loss, slope):
    logits, labels = np.tile(np.float32(logits), (rows, 1)), np.full(rows, label)
    if one_hot:
        labels = reference.as_distributions(labels, logits)
    for mean, gradient in device.call(both("cross_entropy"), logits, labels):
        assert_close(mean, loss, 1e-6 * loss + 1e-12)
        assert_close(gradient * rows, np.tile(slope, (rows, 1)), 1e-6)


@pytest.mark.parametrize("classes", [3, 67])
@pytest.mark.parametrize("kind", ["numbers", "one-hot"])
def test_nan_in_a_logit_reaches_the_loss_and_its_row(device, dtype, rng, classes, kind):
    logits = normal(rng, (67, classes), dtype)
    labels = labels_for(rng, logits, kind)
    logits[65, -1] = np.nan
    for mean, gradient in device.call(both("cross_entropy"), logits, labels):
        assert np.isnan(mean)
        assert_array_equal(np.isnan(gradient), np.isnan(logits - logits.sum(1, keepdims=True)))


@pytest.mark.parametrize("loss", FUNCTIONS)
def test_nan_in_a_target_reaches_the_loss(device, dtype, loss):
    targets = np.zeros((5, 67), dtype)
    targets[4, 66] = np.nan
    for mean, gradient in device.call(both(loss), np.ones_like(targets), targets):
        assert np.isnan(mean)
        assert np.isnan(gradient[4, 66])
        assert np.isfinite(gradient[:4]).all()


def test_a_column_and_a_vector_are_matched_not_broadcast(device):
    vector = np.float32([1, 2, 3])
    for predictions, targets in (vector[:, None], vector), (vector, vector[:, None]):
        for mean, gradient in device.call(both("mse"), predictions, targets):
            assert_close(mean, 0)
            assert_close(gradient, np.zeros(predictions.shape))


@pytest.mark.parametrize("shape", [(3,), (2,), (1, 2), (3, 1), (2, 3), (6,), (), (1, 3, 2)])
def test_other_target_shapes_are_refused_with_both_shapes(device, shape):
    predictions, targets = device.put(np.ones((3, 2))), device.put(np.ones(shape))
    for function in FUNCTIONS["mse"]:
        with pytest.raises(ValueError, match="shape") as error:
            function(predictions, targets)
        assert str(shape) in str(error.value)
        assert "(3, 2)" in str(error.value)


@pytest.mark.parametrize("label", [3, -1, 1.5, np.nan, np.inf, 2**32, -(2**63), 1e30])
def test_a_bad_label_is_named_with_the_range(device, label):
    logits, labels = device.put(np.zeros((4, 3))), device.put(np.array([0, 2, label, 1]))
    for function in FUNCTIONS["cross_entropy"]:
        with pytest.raises(ValueError, match=r"in row 2 .* from 0 to 2") as error:
            function(logits, labels)
        assert f"label {label} " in str(error.value)
