"""The kinds of array that a model takes, and what they cost in memory."""

import tracemalloc

import numpy as np
import pytest

import fastnn as nn
from networks import classifier, features, state, table
from processes import linux_only, run
from reference import assert_close, assert_identical
from strategies import Frame, layouts


def everything(device, x, y, inputs=67, **options):
    """All that a model makes of some data."""
    model = classifier(device, inputs=inputs, **options)
    history = model.fit(x, y, 16, verbose=0, validation_split=0.2).history
    scores = [*history.values(), model.train_on_batch(x, y), model.evaluate(x, y)]
    outputs = [model.predict(x), model.forward(x)]
    outputs = outputs if isinstance(outputs[0], np.ndarray) else device.get(outputs)
    return [*state(model), np.concatenate(scores), *outputs]


@pytest.mark.parametrize("density", [1, 0.05])
@pytest.mark.parametrize("stored", ["uint8", "float32", "float64"])
def test_any_layout_gives_the_result_of_a_clean_copy(device, rng, stored, density):
    x, y = features(rng, (40, 67), stored, density), table(40)[1]
    y = y if stored == "uint8" else np.eye(3, dtype=stored)[y]
    expected = everything(device, x, y)
    for layout in layouts(device):
        placed = [Frame(device, array, layout).array for array in (x, y)]
        assert_identical(everything(device, *placed), expected, f"for {layout} data, array")


@pytest.mark.parametrize(
    "stored", ["bool", "int8", "uint8", "uint16", "int32", "int64", "float16", "float64", "object"]
)
def test_any_dtype_gives_the_result_of_a_float_copy(device, dtype, rng, stored):
    x, y = rng.integers(0, 4, (40, 67)).astype(stored), rng.integers(0, 3, 40).astype(stored)
    expected = everything(device, x.astype(dtype), y.astype(np.int64), dtype=dtype)
    assert_identical(everything(device, x, y, dtype=dtype), expected)


def test_every_byte_is_converted_exactly(device, dtype):
    model = nn.Sequential([nn.Rescaling(0.25, -3)], device=device, dtype=dtype)
    x = np.resize(np.arange(256, dtype=np.uint8), (9, 259))
    for result in device.each_way(lambda: model.predict(x)):
        assert_close(result, x * 0.25 - 3)


def test_float64_features_keep_their_digits_in_a_float64_model(device):
    x = 1 + np.arange(134).reshape(2, 67) * 2.0**-50
    assert_close(nn.Sequential([nn.Flatten()], device=device, dtype="float64").predict(x), x)


def test_labels_sliced_from_a_table(device):
    x, y = table(40, 67)
    expected, whole = everything(device, x, y), np.column_stack([x, y]).astype(np.float32)
    for stored in whole, np.asfortranarray(whole):
        assert_identical(everything(device, stored[:, :-1], stored[:, -1]), expected)
        assert_identical(everything(device, stored[:, :-1], stored[:, -1:]), expected)


def test_lists_and_read_only_memory_maps(device, tmp_path):
    x, y = table(40, 67)
    expected = everything(device, x, y)
    assert_identical(everything(device, x.tolist(), y.tolist()), expected)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", y)
    maps = [np.load(tmp_path / name, mmap_mode="r") for name in ("x.npy", "y.npy")]
    assert_identical(everything(device, *maps), expected)


def test_one_row_repeated_by_broadcasting(device):
    x, y = table(40, 67)
    x = np.broadcast_to(x[0], x.shape)
    assert_identical(everything(device, x, y), everything(device, x.copy(), y))


def test_the_data_is_left_as_it_was(device):
    x, y = table(40, 67)
    for data in (x, y), (x, y.astype(np.float32)), (x, np.eye(3, dtype=np.float32)[y]):
        placed = [device.put(array) for array in data]
        everything(device, *placed)
        assert_identical(device.get(placed), data)


def test_images_are_flattened_row_by_row_in_any_layout(device, rng):
    images = features(rng, (6, 4, 5, 3), "uint8")
    model = nn.Sequential([nn.Flatten()], device=device)
    for layout in layouts(device):
        result = model.predict(Frame(device, images, layout).array)
        assert_close(device.get(result), images.reshape(6, 60))


def test_vectors_stand_for_columns(device):
    model = nn.Sequential([nn.Dense(1)], device=device)
    model.compile("sgd", "mse")
    vector = np.float32([1, 2, 3])
    assert model.predict(vector).shape == (3, 1)
    model.set_weights([np.ones((1, 1)), np.zeros(1)])
    for x in vector, vector[:, None]:
        assert model.evaluate(x, vector) == model.evaluate(x, vector[:, None]) == 0


def test_no_rows_predict_no_rows(device):
    assert classifier(device).predict(np.empty((0, 7))).shape == (0, 3)


def test_bytes_are_never_expanded_to_floats(rng):
    x, y = rng.integers(0, 256, (20_000, 28, 28), np.uint8), rng.integers(0, 10, 20_000)
    model = nn.Sequential([nn.Flatten(), nn.Rescaling(1 / 255), nn.Dense(10, "softmax")])
    model.compile("adam", "cross_entropy", ["accuracy"])
    tracemalloc.start()
    model.fit(x, y, 100, verbose=0, validation_split=0.1)
    model.evaluate(x, y)
    model.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@linux_only
def test_native_memory_grows_with_neither_the_rows_nor_the_calls():
    growth = run("""
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

        x, y = np.ones((150_000, 400), np.uint8), np.ones(150_000, np.int64)
        model = nn.Sequential([nn.Rescaling(0.01), nn.Dense(128, "relu"), nn.Dense(2)])
        model.compile("adam", "cross_entropy")
        nn.set_num_threads(2)
        model.fit(x[:2000], y[:2000], 200, verbose=0)
        before = peak()
        model.fit(x, y, 200, verbose=0)
        model.evaluate(x, y)
        model.predict(x)
        for _ in range(300):
            model.train_on_batch(x[:64], y[:64])
        print((peak() - before) / x.nbytes)
    """)
    assert float(growth) < 0.25
