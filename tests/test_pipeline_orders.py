"""Orders of a Dataset that would spoil a model or its scores: sorted rows, and misused shuffles."""

import contextlib
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnn as nn
from fastnn import Dataset
from fastnn.data import _blocks, _sorted

Y = np.arange(300) // 100
X = (np.eye(3)[Y] + np.random.default_rng(0).normal(0, 0.3, (300, 3))).astype("float32")


def make(device="cpu", loss="cross_entropy", outputs=3):
    model = nn.Sequential([nn.Input((3,)), nn.Dense(outputs)], seed=0, device=device)
    model.compile(nn.SGD(0.1), loss)
    return model


def trained(*data, device="cpu", loss="cross_entropy", outputs=3, **options):
    model = make(device, loss, outputs)
    model.fit(*data, epochs=2, verbose=0, **options)
    return model.get_weights()[0]


def rows(x=X, y=Y):
    return Dataset.from_tensor_slices((x, y))


def stream(x=X, y=Y):
    return Dataset.from_generator(lambda: zip(x, y, strict=True))


def test_sorted_rows_of_arrays_train_as_the_arrays_do(device):
    for shuffle in True, False:
        options = {"device": device, "shuffle": shuffle}
        assert_array_equal(trained(rows().batch(20), **options), trained(X, Y, 20, **options))


@pytest.mark.parametrize("most_rows", [10, 1000])
@pytest.mark.parametrize(
    ("y", "loss", "outputs"),
    [(np.eye(3)[Y], "cross_entropy", 3), (Y > 1, "bce", 1), (np.linspace(0, 1, 300), "mse", 1)],
)
def test_any_kind_of_sorted_target_is_shuffled(monkeypatch, most_rows, y, loss, outputs):
    monkeypatch.setattr(_sorted, "_MOST_ROWS", most_rows)
    options = {"loss": loss, "outputs": outputs, "steps_per_epoch": 15}
    for dataset in rows(X, y).batch(20).prefetch(1).repeat(), rows(X, y).repeat().batch(20):
        assert_array_equal(trained(dataset, **options), trained(X, y, 20, **options))


def test_mixed_rows_and_the_batches_of_an_own_loss_keep_their_order():
    order = np.random.default_rng(1).permutation(300)
    x, y = X[order], Y[order]
    assert_array_equal(trained(rows(x, y).batch(20)), trained(x, y, 20, shuffle=False))

    def own(y_true, y_pred):
        return np.square(y_pred - y_true), 2 * (y_pred - y_true)

    options = {"loss": own, "outputs": 1}
    expected = trained(X, Y, 20, shuffle=False, **options)
    assert_array_equal(trained(rows().batch(20), **options), expected)


@pytest.mark.parametrize("block_bytes", [1, 1 << 23])
def test_a_sorted_stream_is_refused_and_changes_nothing(monkeypatch, block_bytes):
    monkeypatch.setattr(_blocks, "BLOCK_BYTES", block_bytes)
    for dataset in stream().shuffle(10).batch(8), rows().batch(8).map(lambda *parts: parts):
        model = make()
        with pytest.raises(ValueError, match=r"grouped by class.*shuffle=False"):
            model.fit(dataset, verbose=0)
        assert_array_equal(model.get_weights()[0], make().get_weights()[0])
        assert model.fit(dataset, shuffle=False, verbose=0).epoch == [0]


@pytest.mark.parametrize("size", [1, 3, 6, 30])
def test_classes_that_take_turns_are_accepted(size):
    turns = np.arange(300).reshape(3, -1).T.ravel()
    for source in rows, stream:
        expected = trained(X[turns], Y[turns], size, shuffle=False)
        assert_array_equal(trained(source(X[turns], Y[turns]).batch(size)), expected)


def test_a_stream_with_short_runs_or_a_wide_buffer_is_accepted():
    runs = np.random.default_rng(0).permutation(np.arange(300).reshape(-1, 5)).ravel()
    for dataset in stream(X[runs], Y[runs]), stream().shuffle(300):
        assert make().fit(dataset.batch(8), verbose=0).epoch == [0]


@pytest.mark.parametrize("source", [rows, stream])
def test_a_split_of_a_reshuffled_dataset_is_refused_wherever_it_is_read(source):
    def split(**options):
        dataset = source().shuffle(300, **options).take(280)
        return dataset.skip(60).shuffle(220).batch(8), dataset.take(60).batch(8)

    model, (training, held) = make(), split()
    with pytest.raises(ValueError, match=r"share rows.*reshuffle_each_iteration=False"):
        model.fit(training, validation_data=held)
    assert model.optimizer.iterations == 0
    training, held = split()
    model.fit(training, verbose=0)
    model.evaluate(training.take(2))
    for read in model.evaluate, list, nn.Normalization().adapt, lambda d: d.reduce(0, max):
        with pytest.raises(ValueError, match="share rows"):
            read(held)
    training, held = split(reshuffle_each_iteration=False)
    model.fit(training, validation_data=held, verbose=0)
    assert len({row.tobytes() for part in (training, held) for x, _ in part for row in x}) == 280


@pytest.mark.parametrize("seed", [None, 1])
def test_a_split_with_caches_is_clean_or_refused(seed):
    endings = {
        "plain": lambda part: part,
        "cached": Dataset.cache,
        "cached, then shuffled": lambda part: part.cache().shuffle(9),
        "shuffled, then cached": lambda part: part.shuffle(9).cache(),
    }
    accepted = []
    for first, second in itertools.product(endings, repeat=2):
        shuffled = Dataset.range(50).shuffle(50, seed)
        parts = endings[first](shuffled.take(20)), endings[second](shuffled.skip(20))
        with contextlib.suppress(ValueError):
            for _ in range(2):
                assert sorted([*parts[0], *parts[1]]) == list(range(50))
            accepted.append((first, second))
    assert ("cached", "cached, then shuffled") in accepted
    cached = Dataset.range(50).shuffle(50, seed).cache()
    assert sorted([*cached.take(20), *cached.skip(20)]) == list(range(50))
    assert all(a == b for a, b in Dataset.zip(cached, cached))


def test_one_part_of_a_shuffle_is_a_fresh_sample_and_stretches_of_repeats_are_no_split():
    shuffled = Dataset.range(100).shuffle(100, seed=0)
    assert set(shuffled.take(10)) != set(shuffled.take(10))
    assert [len(list(shuffled.repeat().skip(n).take(7))) for n in (0, 150)] == [7, 7]


def test_predict_refuses_an_order_that_no_other_pass_has():
    model = make()
    with pytest.raises(ValueError, match="which row an output belongs to"):
        model.predict(rows().shuffle(9).batch(8))
    fixed = rows().shuffle(9, reshuffle_each_iteration=False).batch(8)
    assert_array_equal(model.predict(fixed), model.predict(np.concatenate([x for x, _ in fixed])))


def test_zip_does_not_part_rows_from_their_labels():
    shuffled = rows().shuffle(300)
    with pytest.raises(ValueError, match="Shuffle after zip"):
        Dataset.zip(shuffled.map(lambda x, y: x), shuffled.map(lambda x, y: y))
    assert len(Dataset.zip(rows().shuffle(300), rows().shuffle(300))) == 300


def test_a_series_whose_classes_keep_coming_back_is_accepted(rng):
    y = np.repeat(np.arange(100) % 2, 200)
    x = rng.normal(size=(len(y), 8)) + y[:, None]
    model = nn.Sequential([nn.Dense(2)], seed=0)
    model.compile("adam", "cross_entropy", ["accuracy"])
    batches = nn.Dataset.from_tensor_slices((x, y)).batch(32).map(lambda a, b: (a - 0.5, b))
    model.fit(batches, epochs=3, verbose=0)
    assert model.evaluate(batches).accuracy > 0.85
