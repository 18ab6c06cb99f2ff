"""Memory maps and streams go through a model in memory that does not grow with them."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnn as nn
from fastnn import _lazy
from fastnn.data import _blocks, _passes  # noqa: F401  (or a peak would count its import)

ROWS, BLOCK = 40_000, 1 << 15


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_lazy, "MOST_CONVERTED", 1000)
    monkeypatch.setattr(_blocks, "BLOCK_BYTES", BLOCK)


def mapped(path, array, dtype, layout="C"):
    """A read-only map of a file that holds `array`."""
    stored = np.repeat(array, 2, axis=-1) if layout == "strided" else array
    options = {"shape": stored.shape, "order": "F" if layout == "F" else "C"}
    options["offset"] = int(layout == "unaligned")
    np.memmap(path, dtype, "w+", **options)[...] = stored
    result = np.memmap(path, dtype, "r", **options)
    return result[..., ::2] if layout == "strided" else result


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def make(loss="cross_entropy", device="cpu"):
    model = nn.Sequential([nn.Flatten(), nn.Dense(3)], seed=0, device=device)
    model.compile("sgd", loss)
    return model


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("layout", ["C", "F", "strided", "unaligned"])
@pytest.mark.parametrize("kind", ["u1", "i2", "i8", "f2", "f4", ">f4", "f8", "?"])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_any_dtype_and_layout(tmp_path, rng, kind, layout, loss):
    x, weights = rng.integers(2, size=(ROWS, 2, 3)), rng.integers(2, size=ROWS)
    y = x[:, 0, 0] if loss == "cross_entropy" else x[:, 0]
    mx, my, mw = (mapped(tmp_path / str(n), a, kind, layout) for n, a in enumerate([x, y, weights]))
    options = {"verbose": 0, "class_weight": {0: 2} if loss == "cross_entropy" else None}
    expected, model = make(loss), make(loss)
    expected.fit(x, y, sample_weight=weights, **options)
    bound = 6 * BLOCK  # x as float32 is 29 blocks, and the labels as int64 are 10

    held = mx, my, mw
    history, peak = peak_of(
        lambda: model.fit(mx, my, sample_weight=mw, validation_data=held, **options)
    )
    assert peak < bound + 2 * BLOCK
    for a, b in zip(model.get_weights(), expected.get_weights(), strict=True):
        assert_array_equal(a, b)
    score, peak = peak_of(lambda: model.evaluate(mx, my, sample_weight=mw))
    assert peak < bound
    assert score == history.history["val_loss"][0]
    assert score == pytest.approx(expected.evaluate(x, y, sample_weight=weights), rel=1e-4)
    outputs, peak = peak_of(lambda: model.predict(mx))
    assert peak < outputs.nbytes + bound
    assert_allclose(outputs, expected.predict(x), atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("source", ["map", "dataset", "generator"])
def test_the_real_limits(tmp_path, source):
    x = np.memmap(tmp_path / "x", "int8", "w+", shape=(50_000, 1000))  # 200 MB as float32
    y = np.zeros(len(x), int)
    data = {
        "map": (x, y),
        "dataset": (nn.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(100),),
        "generator": (nn.Dataset.from_generator(lambda: [(x[:100], y[:100])] * 500).prefetch(2),),
    }[source]
    model = make()
    assert peak_of(lambda: model.fit(*data, verbose=0))[1] < 32e6
    assert peak_of(lambda: nn.Normalization().adapt(data[0]))[1] < 32e6
    assert model.optimizer.iterations == (1563 if source == "map" else 500)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_split_holds_out_the_rows_that_it_would_of_arrays(tmp_path, rng, device, shuffle):
    x, y = rng.integers(9, size=(400, 50)), np.arange(400) // 150
    options = {"epochs": 2, "validation_split": 0.25, "shuffle": shuffle, "verbose": 0}
    expected, model = make(device=device), make(device=device)
    wanted = expected.fit(x, y, **options).history
    history = model.fit(mapped(tmp_path / "x", x, "int16"), y, **options).history
    assert history["val_loss"] == pytest.approx(wanted["val_loss"], rel=1e-5)
    assert_array_equal(model.get_weights()[0], expected.get_weights()[0])


@pytest.mark.usefixtures("_small_blocks")
def test_errors_name_the_row_of_the_file(tmp_path):
    x, y, model = np.zeros((5000, 4)), np.zeros(5000), make()
    good = mapped(tmp_path / "good", x, "float16")
    x[4321, 2], y[3456] = np.inf, 7
    bad = mapped(tmp_path / "bad", x, "float16")
    for call in model.fit, model.evaluate, lambda x, y: model.predict(x):
        with pytest.raises(ValueError, match=r"^x holds inf at row 4321, column 2"):
            call(bad, y * 0)
    with pytest.raises(ValueError, match=r"^label 7 in row 3456 "):
        model.fit(good, mapped(tmp_path / "y", y, "int8"))
    with pytest.raises(ValueError, match=r"same number of rows.*\(5000, 4\), \(4999,\)"):
        model.fit(good, y[1:])
    with pytest.raises(TypeError, match="y is needed"):
        model.fit(good)
