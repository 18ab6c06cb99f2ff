"""Models on datasets. The reference is the same batches, given as arrays or one by one."""

import itertools
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastnn as nn
from fastnn import Dataset
from fastnn._training import Trainer
from fastnn.data import _blocks

ROWS = 75
X = np.random.default_rng(0).normal(size=(ROWS, 5)).astype("float32")
Y = X[:, :3].argmax(axis=1)
WEIGHTS = np.linspace(0.5, 2, ROWS)


pytestmark = pytest.mark.usefixtures("no_new_threads")


@pytest.fixture(params=[1 << 23, 2000], ids=["one block", "small blocks"])
def _block_sizes(request, monkeypatch):
    monkeypatch.setattr(_blocks, "BLOCK_BYTES", request.param)


def make(device="cpu", seed=0, loss="cross_entropy"):
    layers = [nn.Dense(6, "tanh"), nn.Dropout(0.2), nn.Dense(3)]
    model = nn.Sequential(layers, seed=seed, device=device)
    model.compile(nn.Adam(0.01), loss, metrics=["accuracy"])
    return model


def rows(*arrays):
    return Dataset.from_tensor_slices(arrays or (X, Y))


def stream(*arrays):
    return Dataset.from_generator(lambda: zip(*(arrays or (X, Y)), strict=True))


def same(*parts):
    return parts


def assert_same_weights(first, second, exactly=True):
    assert first.optimizer.iterations == second.optimizer.iterations
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_allclose(a, b, rtol=0, atol=0 if exactly else 1e-5, equal_nan=False)


LIKE_ARRAYS = {
    "rows": lambda *a: rows(*a).shuffle(2).batch(8),
    "zipped": lambda *a: Dataset.zip(*map(Dataset.from_tensor_slices, a)).shuffle(9).batch(8),
    "mapped rows": lambda *a: rows(*a).map(same).shuffle(1000).batch(8),
    "mapped batches": lambda *a: rows(*a).shuffle(9).batch(8).map(same).prefetch(2),
}


@pytest.mark.usefixtures("_block_sizes")
@pytest.mark.parametrize("name", LIKE_ARRAYS)
def test_a_shuffled_dataset_trains_as_its_arrays_do(device, name):
    options = {"epochs": 2, "verbose": 0, "class_weight": {1: 3}}
    expected, model = make(device), make(device)
    held = X[:20], Y[:20], WEIGHTS[:20]
    wanted = expected.fit(X, Y, 8, sample_weight=WEIGHTS, validation_data=held, **options)
    dataset = LIKE_ARRAYS[name](X, Y, WEIGHTS)
    history = model.fit(dataset, validation_data=stream(*held).batch(7), **options)
    assert_same_weights(model, expected)
    assert history.params == wanted.params
    for key, values in wanted.history.items():
        assert history.history[key] == pytest.approx(values, rel=1e-5)


PIPELINES = {
    "rows": lambda seed: rows().shuffle(9, seed).batch(8),
    "whole batches": lambda seed: rows().shuffle(9, seed).batch(8, True).prefetch(1).repeat(2),
    "shuffled batches": lambda seed: rows().skip(3).batch(8).shuffle(9, seed).skip(1),
    "repeated rows": lambda seed: rows().take(50).shuffle(9, seed).repeat(2).batch(8),
    "one short batch": lambda seed: rows().shuffle(9, seed).batch(100),
    "sparse": lambda seed: rows(sparse.csr_array(X), Y).shuffle(9, seed).batch(8).map(same),
    "filtered": lambda seed: rows().shuffle(9, seed).filter(lambda x, y: y != 1).batch(8),
    "buffered": lambda seed: stream().shuffle(9, seed).batch(8).prefetch(2).repeat(2),
    "cached": lambda seed: rows().shuffle(9).map(same).cache().shuffle(9, seed).batch(8),
    "uneven": lambda seed: rows().shuffle(9, seed).batch(8).map(lambda x, y: (x[y > 0], y[y > 0])),
}


@pytest.mark.usefixtures("_block_sizes")
@pytest.mark.parametrize("steps", [None, 4, 23])
@pytest.mark.parametrize("name", PIPELINES)
def test_fit_sees_the_batches_that_iterating_gives(name, steps):
    expected, model, dataset = make(), make(), PIPELINES[name](5)
    for x, y in dataset.repeat().take(3 * steps) if steps else dataset.repeat(3):
        if len(y):
            expected.train_on_batch(x, y)
    model.fit(PIPELINES[name](5), epochs=3, steps_per_epoch=steps, verbose=0)
    assert_same_weights(model, expected, exactly=False)


ENDLESS = {
    "rows": lambda: rows().repeat().shuffle(9).batch(8),
    "batches": lambda: rows().shuffle(9).batch(8).repeat(),
    "mapped": lambda: rows().map(same).shuffle(9).repeat().batch(8).prefetch(3),
    "buffered": lambda: stream().shuffle(9).repeat().batch(8),
    "buffered late": lambda: stream().repeat().map(same).shuffle(9).batch(8),
    "filtered": lambda: PIPELINES["filtered"](None),
}


@pytest.mark.parametrize(
    ("build", "steps"),
    [pytest.param(lambda f=f: f(None), None, id=name) for name, f in PIPELINES.items()]
    + [pytest.param(f, 7, id=f"{name} by steps") for name, f in ENDLESS.items()],
)
def test_resuming_on_a_new_pipeline_changes_no_bit(tmp_path, build, steps):
    options = {"steps_per_epoch": steps, "verbose": 0}
    expected, model = make(), make()
    expected.fit(build(), epochs=6, **options)
    model.fit(build(), epochs=3, **options)
    model.save(tmp_path / "model.safetensors")
    model = nn.load(tmp_path / "model.safetensors")
    model.fit(build(), epochs=3, **options)
    assert_same_weights(model, expected)


def test_the_order_follows_the_seed_of_the_model_and_the_epoch():
    def orders(seed):
        seen = []
        dataset = stream().shuffle(30).batch(ROWS).map(lambda x, y: seen.append(list(y)) or (x, y))
        make(seed=seed).fit(dataset, epochs=2, verbose=0)
        return seen

    first, second = orders(0)
    assert first != second
    assert orders(0) == [first, second] != orders(1)


def test_steps_read_an_endless_generator_no_further_than_they_need():
    made = []

    def batches():
        for index in itertools.count():
            made.append(index)
            yield X[:4], Y[:4]

    model, dataset = make(), Dataset.from_generator(batches)
    for _ in range(2):
        history = model.fit(dataset, epochs=2, steps_per_epoch=3, verbose=0)
    assert (made, history.params["steps"]) == ([0, 1, 2, 3, 4, 5] * 2, 3)


def test_arrays_take_steps_too():
    expected, model = make(), make()
    options = {"epochs": 2, "verbose": 0, "validation_split": 0.2}
    wanted = expected.fit(X, Y, 8, **options).history
    assert model.fit(X, Y, 8, steps_per_epoch=8, **options).history == wanted
    assert_same_weights(model, expected)
    assert model.evaluate(X, Y, 8, steps=2) == model.evaluate(X[:16], Y[:16])
    assert_array_equal(model.predict(X, 8, steps=2), model.predict(X[:16]))


def test_equal_batches_share_a_native_call():
    sizes = [4, 4, 4, 2, 4, 0, 4, 6, 6, 1]
    dataset = Dataset.from_generator(lambda: ((X[:n], Y[:n]) for n in sizes))
    with mock.patch.object(Trainer, "_steps", autospec=True, side_effect=Trainer._steps) as steps:
        make().fit(dataset, verbose=0)
    assert [call.args[1] for call in steps.call_args_list] == [4, 1, 1, 3]


def test_an_own_loss_gets_the_batches():
    sizes = []

    def loss(y_true, y_pred):
        sizes.append(len(y_true))
        return np.square(y_pred).mean(), 2 * y_pred / y_pred.size

    make(loss=loss).fit(stream().batch(30), validation_data=rows().batch(50), verbose=0)
    assert sizes == [30, 30, 15, 50, 25]


@pytest.mark.usefixtures("_block_sizes")
@pytest.mark.parametrize("source", [rows, stream])
def test_evaluate_predict_and_adapt(device, source):
    model, dataset = make(device), source(X, Y, WEIGHTS).batch(8)
    assert_allclose(model.predict(dataset), model.predict(X), atol=1e-6, equal_nan=False)
    assert model.evaluate(dataset) == pytest.approx(model.evaluate(X, Y, sample_weight=WEIGHTS))
    endless = source().repeat().batch(8)
    assert model.evaluate(endless, steps=2) == pytest.approx(model.evaluate(X[:16], Y[:16]))
    assert model.predict(endless.map(lambda x, y: x), steps=20).shape == (160, 3)
    history = model.fit(X, Y, epochs=2, validation_data=endless, validation_steps=2, verbose=0)
    assert history.history["val_loss"][1] == pytest.approx(model.evaluate(X[:16], Y[:16]).loss)
    layer = nn.Normalization()
    layer.adapt(dataset)
    assert_allclose(layer.mean, X.mean(axis=0, dtype=float), equal_nan=False)
    layer.adapt(endless, steps=2)
    assert_allclose(layer.variance, X[:16].var(axis=0, dtype=float), equal_nan=False)


def test_a_batch_of_numbers_is_a_column():
    model = nn.Sequential([nn.Rescaling(2)])
    assert model.predict(Dataset.range(5).batch(2)).tolist() == [[0], [2], [4], [6], [8]]


@pytest.mark.parametrize(
    ("dataset", "error", "message"),
    [
        (rows(), ValueError, r"not batched: end it with \.batch"),
        (rows().map(same), ValueError, r"shapes \(5,\).* not batched"),
        (stream(X, X), ValueError, "not batched"),
        (rows(sparse.csr_matrix(X), Y), ValueError, "not batched"),
        (rows({"a": X}, Y).batch(8), TypeError, r"like \(\{'a': _\}, _\).* Join them in a map"),
        (Dataset.from_tensor_slices({"a": X}).batch(8).map(dict), TypeError, "Join them"),
        (rows(X, Y, Y, Y).batch(8), ValueError, r"\(x, y, sample_weight\), but"),
        (rows().batch(8).repeat(), ValueError, "without end: pass steps"),
        (stream().repeat().batch(8), ValueError, "without end: pass steps"),
        (rows().batch(100, drop_remainder=True), ValueError, "is empty"),
        (rows().skip(ROWS).repeat().batch(8), ValueError, "is empty"),
        (stream().filter(lambda x, y: False).batch(8), ValueError, "is empty"),
        ((batch for batch in [(X, Y)]), TypeError, "from_generator"),
    ],
)
def test_a_dataset_that_no_model_can_read(dataset, error, message):
    model = make()
    calls = [model.fit, model.evaluate, model.predict]
    for call in calls + [nn.Normalization().adapt] * isinstance(dataset, Dataset):
        with pytest.raises(error, match=message):
            call(dataset)
    assert not model.built


@pytest.mark.parametrize(
    "option", [{"y": Y}, {"batch_size": 8}, {"validation_split": 0.2}, {"sample_weight": WEIGHTS}]
)
def test_arguments_that_a_dataset_settles(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} cannot be given with a Dataset"):
        make().fit(rows().batch(8), **option)


def test_targets_are_needed_and_must_match():
    with pytest.raises(ValueError, match=r"must be \(x, y\) or"):
        make().fit(Dataset.from_tensor_slices(X).batch(8))
    with pytest.raises(ValueError, match=r"same number of rows.* \(8, 5\), \(7,\)$"):
        make().fit(rows().batch(8).map(lambda x, y: (x, y[1:])))
    with pytest.raises(ValueError, match=r"^in batch 1 of the dataset, .*\(4,\)"):
        make().fit(Dataset.from_generator(lambda: [(X, Y), (X[:, :4], Y)]))


def test_bad_validation_data_is_found_before_training():
    model = make()
    for held in stream(X, Y + 1), rows(X, Y + 1), rows().take(0):
        with pytest.raises(ValueError, match=r"^in validation_data, .*(label 3|empty)"):
            model.fit(rows().batch(8).map(same).prefetch(1), validation_data=held.batch(8))
    assert model.history is None
    with pytest.raises(ValueError, match="pass validation_steps"):
        model.fit(X, Y, validation_data=rows().batch(8).repeat())


def test_a_generator_that_is_used_up_keeps_the_first_epoch():
    batches, model = iter(rows().batch(8)), make()
    with pytest.raises(ValueError, match="from the beginning every time"):
        model.fit(Dataset.from_generator(lambda: batches), epochs=2, verbose=0)
    assert (model.history.epoch, model.optimizer.iterations) == ([0], 10)


@pytest.mark.usefixtures("_block_sizes")
@pytest.mark.parametrize("part", range(3), ids=["x", "y", "weights"])
def test_an_error_names_the_row_and_undoes_the_epoch(device, part):
    arrays = [X.copy(), Y.astype(float), WEIGHTS.copy()]
    arrays[part][61] = np.nan
    expected, model = make(device), make(device)
    for each in expected, model:
        each.fit(X, Y, verbose=0)
    with pytest.raises(ValueError, match=r"nan (at|in) row 61\b"):
        model.fit(rows(*arrays).shuffle(9).batch(8), verbose=0)
    streamed = stream(*arrays).batch(8).prefetch(2)
    for call in [model.fit, model.evaluate] + [model.predict] * (part == 0):
        with pytest.raises(ValueError, match=r"^in batch 7 of the dataset, .*nan (at|in) row 5\b"):
            call(streamed)
    for each in expected, model:
        each.fit(rows(*arrays).take(61).batch(8), verbose=0)
    assert_same_weights(model, expected)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_failing_pipeline_undoes_the_epoch(monkeypatch, error):
    monkeypatch.setattr(_blocks, "BLOCK_BYTES", 1)
    calls = itertools.count()

    def fail_late(x, y):
        if next(calls) == 15:
            raise error
        return x, y

    expected, model = make(), make()
    expected.fit(rows().batch(8), verbose=0)
    with pytest.raises(error):
        model.fit(rows().batch(8).prefetch(2).map(fail_late), epochs=2, verbose=0)
    assert_same_weights(model, expected)
