"""Normalization: what `adapt` measures on each kind of data, and what it refuses."""

import json
import tracemalloc

import numpy as np
import pytest

import fastnn as nn
from reference import assert_close, eps, wide

TRANSFORMS = {None: lambda x: x, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}


def adapted(data, *arguments, **options):
    layer = nn.Normalization(*arguments, **options)
    layer.adapt(data)
    return layer


def model_of(layer, device="cpu", dtype="float32"):
    return nn.Sequential([layer], device=device, dtype=dtype)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("method", ["zscore", "minmax"])
def test_each_method_and_transform(device, dtype, rng, method, transform):
    x = rng.lognormal(rng.normal(size=67), 1, (300, 67)).astype(dtype)
    values = TRANSFORMS[transform](wide(x))
    if method == "zscore":
        expected = (values - values.mean(0)) / values.std(0)
    else:
        expected = (values - values.min(0)) / np.ptp(values, axis=0)
    model = model_of(adapted(x, method=method, transform=transform), device, dtype)
    for result in device.call(model.predict, x):
        assert_close(result, expected, 32 * eps(dtype) * (1 + np.abs(expected)))


@pytest.mark.parametrize(
    ("axis", "reduced"), [(-1, (0, 1, 2)), (None, (0, 1, 2, 3)), (1, (0, 2, 3)), ((3, -3), (0, 2))]
)
def test_axis_names_what_keeps_its_own_statistics(rng, axis, reduced):
    x = rng.normal(rng.normal(size=(2, 3, 4)), 2, (50, 2, 3, 4))
    layer = adapted(x, axis)
    assert_close(layer.mean, x.mean(reduced), 1e-14)
    assert_close(layer.variance, x.var(reduced), 1e-13)
    expected = (x - x.mean(reduced, keepdims=True)) / x.std(reduced, keepdims=True)
    assert_close(layer(x), expected, 1e-14)


def test_other_columns_pass_through_untouched(device, rng):
    x = rng.uniform(1, 9, (40, 5)).astype(np.float32)
    x[:, 1], x[:, 2] = np.arange(40) * 400_001, -x[:, 2]
    layer = adapted(x, transform="log", columns=[-1, 0, 3])
    logs = np.log(wide(x[:, [4, 0, 3]]))
    assert_close(layer.mean, logs.mean(0), 1e-14)
    result = model_of(layer, device).predict(x)
    assert_close(result[:, 1:3], x[:, 1:3])
    assert_close(result[:, [4, 0, 3]], (logs - logs.mean(0)) / logs.std(0), 2e-6)


SOURCES = {
    "lists": lambda x: x.tolist(),
    "a list of rows": list,
    "a list of batches": lambda x: np.array_split(x, 3),
    "a generator": lambda x: (batch for batch in np.split(x, [1, 1, 3000])),
    "pairs": lambda x: [(batch, batch[:, 0]) for batch in np.array_split(x, 7)],
    "a dataset": lambda x: nn.Dataset.from_tensor_slices((x, x[:, 0])).batch(999),
    "bytes in column order": lambda x: np.asfortranarray(x, np.uint8),
    "half precision": lambda x: x.astype(">f2"),
    "a sparse array": lambda x: pytest.importorskip("scipy.sparse").coo_array(x),
    "sparse batches": lambda x: map(pytest.importorskip("scipy.sparse").csr_matrix, np.split(x, 2)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_adapt_takes_any_kind_of_data(rng, source):
    x = rng.integers(256, size=(4000, 70)) * (rng.random((4000, 70)) < 0.3)
    layer = adapted(SOURCES[source](x))
    assert_close(layer.mean, x.mean(0), 1e-12)
    assert_close(layer.variance, x.var(0), 1e-12 * x.var(0))
    assert_close(adapted(SOURCES[source](x), method="minmax").maximum, x.max(0))


def test_arrays_on_a_device_are_adapted_to_and_normalised_there(device, rng):
    x = rng.normal(3, 2, (3000, 70)).astype(np.float32)
    layer = adapted(device.put(x))
    assert_close(layer.mean, wide(x).mean(0), 1e-13)
    expected = (x[:9] - layer.mean) / np.sqrt(layer.variance)
    assert_close(device.get(layer(device.put(x[:9]))), expected, 1e-6)


def test_a_memory_map_is_read_in_bounded_memory(tmp_path):
    x = np.memmap(tmp_path / "x", np.int16, "w+", shape=(400_000, 20))
    x[::2] = 4
    tracemalloc.start()
    layer = adapted(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert_close(layer.variance, np.full(20, 4), 1e-10)


def test_a_large_mean_does_not_spoil_the_variance(rng):
    noise = rng.integers(-50, 50, (300_000, 1))
    layer = adapted(np.array_split(1.7e12 + noise, 100))
    assert_close(layer.variance, noise.var(0), 1e-12 * noise.var())


@pytest.mark.parametrize("method", ["zscore", "minmax"])
@pytest.mark.parametrize("transform", [None, "log"])
def test_a_constant_column_is_only_shifted(device, dtype, method, transform):
    x = np.tile([0.1, 0.3, 1e6], (1001, 1))
    x[::2, 1] = 0.1 + 0.2  # which differs in the last bit
    layer = adapted(np.array_split(x, 7), method=method, transform=transform)
    result = model_of(layer, device, dtype).predict(np.array([[0.1, 0.3, 1e6], [2.1, 2.3, 1e6]]))
    moved = np.log([21, 23 / 3, 1]) if transform else [2, 2, 0]
    assert_close(result, [[0, 0, 0], moved], 32 * eps(dtype))


def test_given_statistics_and_their_inverse():
    x = np.array([[1.0, 10], [5, 30]])
    assert_close(nn.Normalization(mean=3, variance=4)(x), (x - 3) / 2)
    assert_close(nn.Normalization(None, [3], [4])(x), (x - 3) / 2)
    assert_close(nn.Normalization(mean=[1, 2], variance=[4, 16])(x), [[0, 2], [2, 7]])
    assert_close(
        nn.Normalization(method="minmax", minimum=1, maximum=[5, 3])(x), [[0, 4.5], [1, 14.5]]
    )
    assert_close(adapted(x, invert=True)(adapted(x)(x)), x, 1e-14)


def test_the_config_keeps_every_bit(rng):
    x = rng.lognormal(size=(20, 4))
    layer = adapted(x, transform="sqrt", columns=[3, 1])
    twin = nn.Normalization(**json.loads(json.dumps(layer.get_config())))
    assert_close(twin(x), layer(x))
    with pytest.raises(ValueError, match="read-only"):
        layer.mean[0] = 1


def test_a_regression_as_a_course_writes_it(device, rng):
    power = rng.normal(100, 40, 200)
    normalizer = nn.layers.Normalization(input_shape=[1], axis=None)
    normalizer.adapt(power)
    model = nn.Sequential([normalizer, nn.layers.Dense(units=1)], device=device, seed=0)
    assert model.count_params() == 2
    model.compile(nn.SGD(0.2), "mse")
    model.fit(power, 40 - power / 8, epochs=5, verbose=0)
    assert_close(model.predict([80, 160]), [[30], [20]], 1e-3)
    assert_close(model.layers[1].kernel.item(), -power.std() / 8, 1e-3)
    assert_close(adapted(power)(power[:3]).ravel(), normalizer(power[:3]).ravel())


def test_a_summary_knows_the_shape_that_was_adapted_to(capsys):
    nn.Sequential([adapted(np.eye(9)), nn.Dense(2)]).summary()
    assert "Trainable params: 20" in capsys.readouterr().out


def test_it_is_an_error_until_adapted_and_follows_each_adapt(device, rng):
    layer, x = nn.Normalization(), rng.normal(5, 2, (30, 3))
    model = nn.Sequential([nn.Input(3), layer, nn.Dense(3)], device=device, dtype="float64")
    model.compile("sgd", "mse")
    model.set_weights([np.eye(3), np.zeros(3)])
    uses = layer, model, model.forward, lambda x: model.fit(x, x), lambda x: model.evaluate(x, x)
    for use in uses:
        with pytest.raises(ValueError, match=r"no statistics yet: call its adapt\(x\)"):
            use(x)
    for data in x, x[:9] * 3:
        layer.adapt(data)
        expected = (x - data.mean(0)) / data.std(0)
        assert_close(model.predict(x), expected, 1e-14)
        assert_close(model.evaluate(x, expected), 0, 1e-25)
    layer.adapt(x[:, :2])
    with pytest.raises(ValueError, match=r"statistics of shape \(2,\).*need shape \(3,\)"):
        model.predict(x)


@pytest.mark.parametrize(
    ("transform", "value"), [("log", 0), ("log", -2), ("log1p", -1), ("sqrt", -0.5)]
)
def test_a_value_outside_the_domain_is_named(device, rng, transform, value):
    x = rng.uniform(1, 2, (70, 4))
    layer = adapted(x, transform=transform, columns=[3, 1])
    model = nn.Sequential([nn.Input(4), layer, nn.Dense(1)], device=device)
    model.compile("sgd", "mse")
    mean, before = layer.mean, model.get_weights()
    x[5, 0], x[66, 3] = value, value
    with pytest.raises(
        ValueError, match=f"{value}.* row 66, column 3, but transform='{transform}'"
    ):
        layer.adapt(np.array_split(x, 3))
    assert_close(layer.mean, mean)
    for use in model.predict, model.forward, lambda x: model.fit(x, x[:, 0], 8, verbose=0):
        with pytest.raises(ValueError, match=f"row 66 of x: it gets {value} at column 3, but tra"):
            use(x)
    assert_close(model.get_weights()[0], before[0])


def test_a_value_that_earlier_layers_make_is_named(device):
    layer = nn.Normalization(mean=0, variance=1, transform="log")
    model = nn.Sequential([nn.Rescaling(1, -3), layer], device=device)
    with pytest.raises(ValueError, match="row 1 of x: the layers before it make -1 at column 0"):
        model.predict([[4, 5], [2, 5]])
    with pytest.raises(ValueError, match="x holds nan at row 0, column 1"):
        model.predict([[4, np.nan]])
    with pytest.raises(ValueError, match="as Dropout can"):
        nn.Sequential([nn.Dropout(0.5), layer], device=device)(np.ones((9, 9)), training=True)


BAD = {
    "unknown method 'l2'": lambda: nn.Normalization(method="l2"),
    "unknown transform 'exp'": lambda: nn.Normalization(transform="exp"),
    "both mean and variance, or neither": lambda: nn.Normalization(mean=1),
    "takes both minimum and maximum": lambda: nn.Normalization(-1, 0, 1, method="minmax"),
    "variance cannot be negative": lambda: nn.Normalization(mean=0, variance=-1),
    "below minimum": lambda: nn.Normalization(method="minmax", minimum=1, maximum=0),
    "mean .* not finite": lambda: nn.Normalization(mean=np.nan, variance=1),
    "cannot undo a transform": lambda: nn.Normalization(invert=True, transform="log"),
    "beyond the range of float32": lambda: model_of(adapted([[1e50], [2e50]])).predict([[1]]),
    "variance .* not finite": lambda: adapted([[1e200], [-1e200]]),
    "nan at row 1, column 0": lambda: adapted([[1], [np.nan]]),
    "at least one row": lambda: adapted(np.ones((0, 3))),
    "needs at least one": lambda: adapted(iter([])),
    "batches of rows": lambda: adapted(3.0),
    r"row 2 .* shape \(4,\), but .* \(3,\)": lambda: adapted([np.ones((2, 3)), np.ones((2, 4))]),
    "any axis but the first": lambda: adapted(np.ones((2, 3)), 0),
    r"axis=\[2\]": lambda: adapted(np.ones((2, 3)), 2),
    "column 3, but gets 3 columns": lambda: adapted(np.ones((2, 3)), columns=[3]),
    "a column twice": lambda: adapted(np.ones((2, 3)), columns=[2, -1]),
    "columns is empty": lambda: nn.Normalization(columns=[]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_settings_and_data(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()


def test_log1p_tells_tiny_values_apart(device):
    x = np.linspace(0, 1e-7, 5, dtype=np.float32)[:, None]
    layer = nn.Normalization(transform="log1p")
    layer.adapt(x)
    result = nn.Sequential([layer], device=device).predict(x)
    assert_close(result[:, 0], np.linspace(-(2**0.5), 2**0.5, 5), 1e-5)


@pytest.mark.parametrize("method", ["zscore", "minmax"])
def test_a_feature_that_float32_would_lose_is_refused(method):
    x = np.column_stack([np.arange(60.0), 1.7e9 + np.arange(60), np.full(60, 1.7e9 + 0.1)])
    layer = nn.Normalization(method=method)
    layer.adapt(x)
    with pytest.raises(ValueError, match=r"near 1\.7e\+09.*dtype='float64'"):
        nn.Sequential([layer]).predict(x)
    scaled = nn.Sequential([layer], dtype="float64").predict(x)
    assert_close(scaled[:, 1], scaled[:, 0], 1e-6)
    layer.adapt(x[:, ::2])
    assert not nn.Sequential([layer]).predict(x[:, ::2])[:, 1].any()


@pytest.mark.parametrize("batch_size", [8, 128])
def test_the_weights_of_a_constant_column_do_not_move(rng, batch_size):
    x = rng.standard_normal((512, 784), np.float32)
    x[:, :3] = 0.7, 1.9, 3
    model = nn.Sequential([nn.Input(784), adapted(x), nn.Dense(128, "relu"), nn.Dense(1)], seed=0)
    model.compile("adam", "mse")
    before = model.get_weights()[0]
    model.fit(x, 1000 * x[:, 10], batch_size, verbose=0)
    moved = (model.get_weights()[0] != before).any(axis=1)
    assert moved.tolist() == [False] * 3 + [True] * 781
