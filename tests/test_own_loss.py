"""A loss function of the user's own, inside `fit`, `train_on_batch` and `evaluate`."""

import numpy as np
import pytest
import scipy.sparse

import fastnn as nn
from networks import assert_same_state, orders, state, table
from reference import assert_close

X, LABELS = table()
Y = X[:, :3] * 2


def model_with(loss, device="cpu", metrics=None, outputs=3, last=None):
    layers = [nn.Input(7), nn.Dense(9, "tanh", kernel_regularizer=nn.L2(0.01)), nn.Dropout(0.2)]
    model = nn.Sequential([*layers, nn.Dense(outputs, last)], seed=0, device=device, dtype="f8")
    model.compile(nn.Adam(0.01, epsilon=1e-4), loss, metrics)
    return model


def mean(y_true, y_pred):
    return nn.ops.mse(y_pred, y_true), nn.ops.mse_backward(y_pred, y_true)


def per_row(y_true, y_pred):
    error = y_pred - y_true
    return (error * error).sum(axis=1) / 3, 2 * error / 3


def per_output(y_true, y_pred):
    y_pred -= y_true  # both arrays are the function's own
    y_true[...] = 0
    return y_pred * y_pred, 2 * y_pred


class Subclass(nn.losses.Huber):
    """Its own formula counts, and not that of its base."""

    def __call__(self, y_true, y_pred):
        return per_row(y_true, y_pred)


def assert_trains_alike(own, native, x, y, sample_weight=None):
    results = []
    for model in own, native:
        options = {"validation_split": 0.3, "sample_weight": sample_weight}
        history = model.fit(x, y, 8, 2, verbose=0, **options).history
        scores = [model.train_on_batch(x, y, sample_weight)]
        scores.append(model.evaluate(x, y, 7, sample_weight=sample_weight))
        results.append([list(history.values()), scores, *model.get_weights()])
    for result, expected in zip(*results, strict=True):
        assert_close(result, expected, 1e-11)


@pytest.mark.parametrize("loss", [mean, per_row, per_output, Subclass()])
@pytest.mark.parametrize("metrics", [None, ["mae", "accuracy"]])
def test_an_own_mse_trains_as_the_native_one(device, loss, metrics):
    assert_trains_alike(*(model_with(each, device, metrics) for each in (loss, "mse")), X, Y)


@pytest.mark.parametrize("loss", [per_row, per_output])
def test_weights_apply_to_each_rows_loss(device, rng, loss):
    models = (model_with(each, device, ["mse"]) for each in (loss, "mse"))
    assert_trains_alike(*models, X, Y, rng.uniform(0, 3, len(X)))


def test_sparse_features():
    x = scipy.sparse.csr_matrix(X * (X > 0.5))
    assert_trains_alike(model_with(mean), model_with("mse"), x, Y)


def test_class_numbers_reach_the_function_as_integers(device):
    def cross_entropy(labels, logits):
        assert (labels.dtype, labels.shape) == (np.int64, (len(logits),))
        ops = nn.ops
        backward = ops.softmax_cross_entropy_backward
        return ops.softmax_cross_entropy(logits, labels), backward(logits, labels)

    models = (model_with(loss, device, ["accuracy"]) for loss in (cross_entropy, "cross_entropy"))
    assert_trains_alike(*models, X, LABELS.astype(np.uint8))


@pytest.mark.parametrize(
    ("outputs", "shape", "passed"), [(1, (), (1,)), (3, (), ()), (2, (4, 5), (4, 5))]
)
def test_the_function_gets_each_batchs_targets_and_outputs(device, outputs, shape, passed):
    batches = []

    def spy(y_true, y_pred):
        batches.append((y_true, y_pred))
        return 0, 0 * y_pred

    layers = [nn.Input(7), nn.Dense(outputs, "sigmoid")]
    model = nn.Sequential(layers, device=device)
    model.compile("sgd", spy)
    y = np.random.default_rng(0).random((50, *shape), np.float32)
    (order,) = orders(model, 50, 1)
    model.fit(X, y, 16, verbose=0)
    assert [len(y_pred) for _, y_pred in batches] == [16, 16, 16, 2]
    y_true, y_pred = (np.concatenate(device.get(part)) for part in zip(*batches, strict=True))
    assert_close(y_true, y[order].reshape(50, *passed))
    assert_close(y_pred, model.predict(X)[order], 1e-6)


@pytest.mark.parametrize("kind", [ZeroDivisionError, ValueError, KeyboardInterrupt, SystemExit])
def test_its_exception_comes_out_unchanged_and_the_epoch_is_undone(device, kind):
    error, calls = kind("mine"), []

    def failing(y_true, y_pred):
        calls.append(None)
        if len(calls) >= 8:
            raise error
        return per_row(y_true, y_pred)

    model, twin = model_with(failing, device), model_with(per_row, device)
    twin.fit(X, Y, 10, verbose=0)
    for call in lambda *data: model.fit(*data, 10, 3, 0), model.train_on_batch, model.evaluate:
        with pytest.raises(kind) as raised:
            call(X, Y)
        assert raised.value is error
        assert_same_state(model, twin)
    assert len(calls) == 10


BAD_RESULTS = {
    "only a value": (lambda p: p.sum(), TypeError, r"must return \(value, gradient\)"),
    "swapped": (lambda p: (p, 1.0), ValueError, r"gradient of shape \(\), .* \(50, 3\)"),
    "one row": (lambda p: (1.0, p[0]), ValueError, r"gradient of shape \(3,\)"),
    "transposed": (lambda p: (1.0, p.T), ValueError, r"gradient of shape \(3, 50\)"),
    "value by column": (lambda p: (p[0], p), ValueError, r"value of shape \(3,\)"),
    "no gradient": (lambda p: (1.0, None), TypeError, "gradient must be an array"),
    "nan gradient": (lambda p: (1.0, p * np.nan), FloatingPointError, "gradient that is not fin"),
    "nan value": (lambda p: (np.nan, p), FloatingPointError, "diverged"),
}


@pytest.mark.parametrize(("result", "error", "message"), BAD_RESULTS.values(), ids=BAD_RESULTS)
def test_a_bad_result_changes_nothing(device, result, error, message):
    model = model_with(lambda y_true, y_pred: result(y_pred), device)
    before = state(model)
    for call in lambda *data: model.fit(*data, 50), model.train_on_batch:
        with pytest.raises(error, match=message):
            call(X, Y)
        assert_same_state(model, before)


def test_test_on_batch_calls_it_once():
    sizes = []
    model = model_with(lambda y_true, y_pred: sizes.append(len(y_true)) or mean(y_true, y_pred))
    assert_close(model.test_on_batch(X, Y), model_with("mse").evaluate(X, Y), 1e-13)
    assert sizes == [50]
    assert_close(model.predict_on_batch(X), model.predict(X))


def test_weights_need_the_loss_of_each_row():
    with pytest.raises(ValueError, match="need each row's loss"):
        model_with(mean).fit(X, Y, sample_weight=np.ones(50))


def test_a_bad_feature_is_blamed_and_not_the_function(device):
    x = X.copy()
    x[20, 3] = np.inf
    model = model_with(per_row, device)
    for call in model.fit, model.train_on_batch, model.evaluate:
        with pytest.raises(ValueError, match="inf at row 20, column 3"):
            call(x, Y)


@pytest.mark.parametrize(
    ("metric", "y", "message"),
    [
        ("mse", LABELS, "metrics cannot compare"),
        ("accuracy", Y[:, :2], "metrics cannot compare"),
        ("accuracy", LABELS + 1, "label 3"),
        (None, Y[1:], "x has 50 rows, but y has 49"),
        (None, 1.0, "x has 50 rows"),
    ],
)
def test_targets_that_do_not_fit(metric, y, message):
    with pytest.raises(ValueError, match=message):
        model_with(per_row, metrics=metric).fit(X, y)
