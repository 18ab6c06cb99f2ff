"""Faults that other libraries shipped, through each way into a model.

The kernels' own tests pin the same values for `nn.ops`.
"""

import copy
import math
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastnn as nn
from fastnn import Dataset
from fastnn.cli import main
from fastnn.sklearn import MLPClassifier, MLPRegressor, TableClassifier, TableRegressor
from reference import assert_close
from reference.checks import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = 67
LOGITS = {
    "large": ([3e7, 3e7, 3e7], 2, math.log(3), [1 / 3, 1 / 3, -2 / 3]),
    "unclipped": ([0, -200], 1, 200, [1, -1]),
    "softmax once": ([30, 0, 0, 0], 0, 0, [0, 0, 0, 0]),
}
CURVES = {
    "sigmoid": ([-500, -95, 95, 500], [0, 0, 1, 1], [0, 0, 0, 0]),
    "tanh": ([-500, -95, 95, 500], [-1, -1, 1, 1], [0, 0, 0, 0]),
    "gelu": ([-40, 12, 1e20, 2], [0, 12, 1e20, 1.9545], [0, 1, 1, 1.085232]),
    "silu": ([-500, -95, 95, 1e20], [0, 0, 95, 1e20], [0, 0, 1, 1]),
    "softplus": ([-500, -95, 95, 1e20], [0, 0, 95, 1e20], [0, 0, 1, 1]),
    "elu": ([-500, -95, 95, 1e20], [-1, -1, 95, 1e20], [0, 0, 1, 1]),
}


def mapped(array, path):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


@pytest.fixture(params=["arrays", "sliced", "memory map", "sparse", "dataset", "generator"])
def given(request, tmp_path):
    """Turns x and y into the arguments of `fit`, for one batch of all rows."""

    def give(x, y):
        x, y, options = np.asarray(x, "float32"), np.asarray(y), {"batch_size": len(x)}
        if request.param == "dataset":
            return {"x": Dataset.from_tensor_slices((x, y)).batch(len(x))}
        if request.param == "generator":
            return {"x": Dataset.from_generator(lambda: [(x, y)])}
        if request.param == "sliced":
            x, y = np.asfortranarray(x), np.stack([y, y], axis=-1)[..., 1]
        elif request.param == "memory map":
            folder = tmp_path / str(len(list(tmp_path.iterdir())))
            folder.mkdir()
            x, y = mapped(x, folder / "x.npy"), mapped(y, folder / "y.npy")
        elif request.param == "sparse":
            x = sparse.csr_array(x)
        return {"x": x, "y": y, **options}

    return give


def with_kernel(kernel, *activation, loss, device="cpu"):
    dense = nn.Dense(len(kernel[0]), *activation, use_bias=False)
    model = nn.Sequential([nn.Input(len(kernel)), dense], device=device, seed=0)
    model.set_weights([np.float32(kernel)])
    model.compile(nn.SGD(1), loss)
    return model


@pytest.mark.parametrize("name", LOGITS)
def test_extreme_logits_in_fit_and_validation(device, given, name):
    logits, label, loss, slope = LOGITS[name]
    # The logits are the features, so the step shows in a kernel that starts as the identity.
    model = with_kernel(np.eye(len(logits)), "softmax", loss="cross_entropy", device=device)
    data = given(np.tile(logits, (ROWS, 1)), np.full(ROWS, label))
    bound = 1e-6 * loss + 1e-12
    assert_close(model.evaluate(**data).loss, loss, bound)
    model.optimizer.learning_rate = 0
    held = (data["x"], data["y"]) if "y" in data else data["x"]
    history = model.fit(**data, validation_data=held, verbose=0).history
    assert_close([history["loss"], history["val_loss"]], [[loss], [loss]], bound)
    model.optimizer.learning_rate = 1
    model.fit(**data, verbose=0)
    step = np.outer(logits, slope)
    assert_close(model.get_weights()[0], np.eye(len(logits)) - step, 1e-6 * (1 + abs(step)))


@pytest.mark.parametrize("name", LOGITS)
def test_extreme_logits_in_a_layer_a_loss_and_an_own_loop(device, name):
    logits, label, loss, slope = LOGITS[name]
    x, y = device.put(np.tile(np.float32(logits), (ROWS, 1))), device.put(np.full(ROWS, label))
    probabilities = np.tile(slope + np.eye(len(logits))[label], (ROWS, 1))
    assert_close(device.get(nn.Softmax()(x)), probabilities, 1e-6)
    assert_close(device.get(nn.CrossEntropy(from_logits=True)(y, x)), loss, 1e-6 * loss + 1e-12)
    model = with_kernel(np.eye(len(logits)), "softmax", loss="cross_entropy", device=device)
    gradient = nn.ops.softmax_cross_entropy_backward(model.forward(x, logits=True), y)
    assert_close(device.get(model.backward(gradient)) * ROWS, np.tile(slope, (ROWS, 1)), 1e-6)


def test_a_sigmoid_output_is_not_clipped(device, given):
    model = with_kernel([[1]], "sigmoid", loss="binary_crossentropy", device=device)
    data = given(np.full((ROWS, 1), -200), np.ones(ROWS))
    assert_close(model.fit(**data, verbose=0).history["loss"], [200], 2e-4)
    assert_close(model.get_weights()[0], [[1 - 200]], 2e-4)


@pytest.mark.parametrize(
    ("logits", "label", "expected"),
    [
        ([3e7, 3e7, 3e7], 2, [-math.log(3)] * 3),
        ([0, -200, -200], 1, [0, -200, -200]),
        ([30, 0, 0, 0], 0, [0, -30, -30, -30]),
        ([-200], 1, [0, -200]),
        ([200], 0, [-200, 0]),
    ],
)
def test_extreme_logits_in_an_estimator(device, logits, label, expected):
    x, y = np.ones((ROWS, 1), "float32"), np.full(ROWS, label)
    estimator = MLPClassifier((), alpha=0, device=device)
    estimator.partial_fit(x, y, classes=range(len(expected)))
    estimator.coefs_[0][:], estimator.intercepts_[0][:] = logits, 0
    expected = np.tile(expected, (ROWS, 1))
    assert_close(estimator.predict_log_proba(x), expected, 1e-5)
    assert_close(estimator.predict_proba(x), np.exp(expected), 1e-6)
    assert_close(estimator.partial_fit(x, y).loss_, -expected[0, label], 2e-4)


@pytest.mark.parametrize("name", LOGITS)
def test_extreme_logits_on_the_command_line(tmp_path, capsys, name):
    pytest.importorskip("clevercsv")
    logits, label, loss, _ = LOGITS[name]
    rows = [{"a": row % 7} for row in range(ROWS)]
    estimator = TableClassifier(max_iter=1).fit(rows, np.arange(ROWS) % len(logits))
    *_, kernel, bias = estimator.model_.network.parameters
    kernel[:], bias[:] = 0, logits
    estimator.save(tmp_path / "model")
    (tmp_path / "rows.csv").write_bytes(("\ufeffa,y\r\n" + f"1,{label}\r\n" * ROWS).encode())
    assert main(["evaluate", str(tmp_path / "model"), str(tmp_path / "rows.csv")]) == 0
    assert re.search(r"log loss +(\S+)", capsys.readouterr().out)[1] == f"{loss:.4f}"


@pytest.mark.parametrize("name", CURVES)
def test_exp_does_not_overflow_in_a_layer_or_a_model(device, name):
    x, value, slope = (np.tile(np.float32(row), (ROWS, 1)) for row in CURVES[name])
    bound = 1e-6 * (1 + abs(value))
    assert_close(device.get(nn.Activation(name)(device.put(x))), value, bound)
    model = with_kernel(np.eye(4), name, loss="mae", device=device)
    assert_close(model.predict(x), value, bound)
    assert_close(model.forward(x), value, bound)
    assert_close(model.backward(np.ones_like(x)), slope, 1e-6)
    model.train_on_batch(x, np.full_like(x, -2))
    step = np.outer(x[0], slope[0]) / 4
    assert_close(model.get_weights()[0], np.eye(4) - step, 1e-5 * (1 + abs(step)))


def exported(model, x, path):
    runtime = pytest.importorskip("onnxruntime")
    model.export_onnx(path)
    return runtime.InferenceSession(str(path)).run(None, {"input": x})[0]


@pytest.mark.parametrize(
    ("name", "x", "value"),
    [(name, x, value) for name, (x, value, _) in CURVES.items()]
    + [("softmax", x, slope + np.eye(len(x))[label]) for x, label, _, slope in LOGITS.values()],
)
def test_an_export_does_not_overflow(tmp_path, name, x, value):
    x, value = (np.tile(np.float32(row), (ROWS, 1)) for row in (x, value))
    model = nn.Sequential([nn.Input(x.shape[1]), nn.Activation(name)])
    assert_close(exported(model, x, tmp_path / "model.onnx"), value, 1e-6 * (1 + abs(value)))


@pytest.mark.parametrize("name", ["relu", "leaky_relu", *CURVES, "softmax", "exponential", "step"])
def test_an_export_does_not_swallow_nan(tmp_path, name):
    x = np.tile(np.float32([np.nan, -3, 2]), (ROWS, 1))
    model = nn.Sequential([nn.Input(3), nn.Activation(name)])
    found = exported(model, x, tmp_path / "model.onnx")
    assert_array_equal(np.isnan(found), np.isnan(getattr(nn.ops, name)(x)))


def test_a_model_does_not_swallow_nan(device, given):
    x = np.tile(np.float32([1, -3, 2]), (ROWS, 1))
    x[66, 0] = np.nan
    model, data = (
        with_kernel(np.eye(3), "relu", loss="mse", device=device),
        given(x, np.ones_like(x)),
    )
    for call in model.fit, model.evaluate, lambda x, **_: model.predict(x):
        with pytest.raises(ValueError, match="nan at row 66, column 0"):
            call(**data)
    assert_array_equal(model.get_weights()[0], np.eye(3))


def test_relu_passes_on_nan_from_a_weight(device):
    layers = [nn.Input(1), nn.Dense(3, "relu"), nn.Activation("relu")]
    model = nn.Sequential(layers, device=device)
    model.parameters[0][...] = device.put(np.float32([[np.nan, -3, 2]]))
    for call in model.predict, model.forward, layers[1]:
        assert_array_equal(call(np.ones((ROWS, 1))), np.tile([np.nan, 0, 2], (ROWS, 1)))


def test_targets_are_not_broadcast(device, given):
    model, x = with_kernel([[1]], loss="mse", device=device), [[1], [2], [3]]
    assert model.evaluate(**given(x, [1, 2, 3])) == 0
    assert model.fit(**given(x, [1, 2, 3]), verbose=0).history["loss"] == [0]
    for call in model.fit, model.evaluate:
        with pytest.raises(ValueError, match=r"\(3, 3\).*\(3, 1\)"):
            call(**given(x, np.ones((3, 3))))
    wide = with_kernel([[1, 1, 1]], loss="mse", device=device)
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 3\)"):
        wide.fit(**given(x, [1, 2, 3]))


@pytest.mark.parametrize(("labels", "bad"), [([1, 2, 3], 3), ([0, -1, 2], -1), ([0, 1.5, 2], 1.5)])
def test_bad_labels_change_no_weight(device, given, labels, bad):
    model = with_kernel(np.eye(3), "softmax", loss="cross_entropy", device=device)
    data, x = given(np.eye(3), labels), np.eye(3)
    held = (data["x"], data["y"]) if "y" in data else data["x"]
    for call in (
        lambda: model.fit(**data),
        lambda: model.fit(x, [0, 1, 2], validation_data=held),
        lambda: model.evaluate(**data),
        lambda: model.train_on_batch(x, labels),
        lambda: nn.to_categorical(labels, 3),
    ):
        with pytest.raises(ValueError, match=rf"label {bad} .*from 0 to 2"):
            call()
    assert_array_equal(model.get_weights()[0], np.eye(3))


def test_six_epochs_equal_three_a_file_and_three(given, rng, tmp_path):
    data = given(rng.normal(size=(ROWS, 4)), rng.integers(3, size=ROWS)) | {"verbose": 0}
    if "y" in data:
        data |= {"batch_size": 8, "validation_split": 0.25}
    whole = nn.Sequential([nn.Dense(8, "relu"), nn.Dropout(0.3), nn.Dense(3)], seed=0)
    whole.compile("adam", "cross_entropy")
    half = copy.deepcopy(whole)
    whole.fit(**data, epochs=6)
    half.fit(**data, epochs=3)
    half.save(tmp_path / "half.safetensors")
    resumed = nn.load(tmp_path / "half.safetensors")
    resumed.fit(**data, epochs=3)
    assert_identical(resumed.get_weights(), whole.get_weights())


@pytest.mark.filterwarnings("ignore::fastnn.tables.TableWarning")
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor, TableClassifier, TableRegressor])
def test_estimators_take_sliced_read_only_data_and_leave_the_flags(kind, rng, tmp_path):
    table = np.column_stack([rng.normal(size=(ROWS, 4)), rng.integers(3, size=ROWS)])
    table = mapped(np.asfortranarray(table, "float32"), tmp_path / "table.npy")
    x, y = table[::-1, :-1], table[::-1, -1]
    clean = kind(max_iter=3, random_state=0).fit(np.array(x, order="C"), np.array(y))
    assert_array_equal(kind(max_iter=3, random_state=0).fit(x, y).predict(x), clean.predict(x))
    with pytest.raises((ValueError, FloatingPointError), match="diverged"):
        kind(learning_rate_init=1e30).fit(x, y)
    assert np.float32(2e-38) / np.float32(2) == np.float32(1e-38) > 0


@pytest.mark.parametrize("kind", [MLPRegressor, TableRegressor])
def test_estimators_do_not_broadcast_a_column_of_targets(kind, rng):
    x, y = rng.normal(size=(ROWS, 2)), rng.normal(size=ROWS)
    expected = kind(max_iter=3, random_state=0).fit(x, y).predict(x)
    with pytest.warns(UserWarning, match="column-vector"):
        assert_array_equal(kind(max_iter=3, random_state=0).fit(x, y[:, None]).predict(x), expected)


def test_a_tables_model_ends_with_its_best_weights(rng):
    x, y = rng.normal(size=(5000, 3)), rng.normal(size=5000)  # too many for last epochs on all
    options = {"random_state": 0, "learning_rate_init": 0.03}
    estimator = TableRegressor(max_iter=4, **options).fit(x, y)
    best = int(np.argmin(estimator.history_.history["val_loss"])) + 1
    assert best < 4
    stopped = TableRegressor(max_iter=best, **options).fit(x, y)
    assert_array_equal(estimator.predict(x), stopped.predict(x))


def test_ctrl_c_before_an_estimators_first_epoch_is_not_swallowed():
    def interrupted(y_true, y_pred):
        raise KeyboardInterrupt

    x, y, estimator = np.eye(3), np.ones(3), MLPRegressor(loss=interrupted)
    for call in estimator.fit, estimator.partial_fit:
        with pytest.raises(KeyboardInterrupt):
            call(x, y)
        assert not hasattr(estimator, "coefs_")


def test_estimators_and_models_keep_every_bit_of_float32(device):
    x = np.full((ROWS, ROWS), 1 + 2.0**-13, "float32")
    model = with_kernel(np.eye(ROWS), loss="mse", device=device)
    assert_array_equal(model.predict(x), x)
    assert_array_equal(model.layers[0](x), x)
    assert model.train_on_batch(x, x) == 0
    estimator = MLPRegressor(hidden_layer_sizes=(), device=device).partial_fit(x, x)
    estimator.coefs_[0][:], estimator.intercepts_[0][:] = np.eye(ROWS), 0
    assert_array_equal(estimator.predict(x), x)


def test_no_way_of_asking_for_another_slope_is_ignored():
    x = np.float32([[-1, 1]])
    assert_close(nn.Activation("leaky_relu")(x), [[-0.2, 1]], 1e-7)  # as Keras's of that name
    for ask in (
        lambda: nn.ops.leaky_relu(x, 0.01),
        lambda: nn.ops.leaky_relu(x, alpha=0.01),
        lambda: nn.ops.gelu(x, True),
        lambda: nn.ops.softmax(x, 0),
        lambda: nn.Dense(2, "leaky_relu", negative_slope=0.01),
        lambda: nn.Dense(2, lambda x: nn.ops.leaky_relu(x)),
        lambda: nn.Dense(2, "LeakyReLU"),
        lambda: nn.Activation("leaky_relu", alpha=0.01),
        lambda: nn.Softmax(axis=0),
    ):
        with pytest.raises((TypeError, ValueError)):
            ask()
