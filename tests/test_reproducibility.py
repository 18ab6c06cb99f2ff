"""Seeds, shuffling, and training that continues where it stopped."""

import copy
import itertools
import pickle

import joblib
import numpy as np
import pytest

import fastnn as nn
from devices import CPU, cpu_setting
from fastnn import _cpu
from networks import (
    OPTIMIZERS,
    assert_same_state,
    check_fit,
    classifier,
    orders,
    rewinder,
    state,
    table,
)
from reference import assert_close, assert_identical
from workloads import CASES, Case

SCHEDULES = ["sparse bytes", "sparse floats", "large layers", "table", "narrow, large batches"]


@pytest.mark.parametrize("name", SCHEDULES)
def test_more_threads_than_work_give_the_same_bits(rng, name):
    model, x, y = CASES[name].make("cpu", "float32", rng)
    rewind, results = rewinder(model), []
    for threads in 1, 4, 7, 16:
        with cpu_setting(threads=threads):
            history = rewind().fit(x, y, CASES[name].batch_size, 2, 0, validation_split=0.1)
        results.append([*state(model), np.array(list(history.history.values()))])
        assert_identical(results[-1], results[0])


@pytest.mark.sanitize
@pytest.mark.parametrize("frozen", [None, 0, 1])
@pytest.mark.parametrize(("inputs", "batch_size"), [(54, 200), (128, 900), (784, 128)])
def test_weights_that_go_back_to_each_piece_change_no_bit(inputs, batch_size, frozen):
    x, y = table(12 * batch_size + 1, inputs)
    results = []
    for threads in 1, 2, 5:
        model = classifier(inputs=inputs, hidden=128 if inputs > 128 else 100)
        if frozen is not None:
            [layer for layer in model.layers if layer.weights][frozen].trainable = False
        with cpu_setting(threads=threads):
            model.fit(x, y, batch_size, verbose=0)
        results.append(state(model))
        assert_identical(results[-1], results[0])


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adamw"])
@pytest.mark.parametrize(("batch_size", "steps"), [(200, 50), (900, 5)])
def test_pieces_meet_current_weights_and_penalties(rng, optimizer, batch_size, steps):
    """Fifty steps are enough for the team to change its size on the way."""
    layers = [
        nn.Input(54),
        nn.Dense(100, "tanh", kernel_regularizer=nn.L2(0.01)),
        nn.Dense(20, "tanh", kernel_regularizer=nn.L2(0.02), trainable=False),
        nn.Dense(3, kernel_regularizer=nn.L2(0.03)),
    ]
    model = nn.Sequential(layers, seed=0)
    model.compile(OPTIMIZERS[optimizer](), "cross_entropy")
    check_fit(CPU, model, *table(steps * batch_size + 1, 54), batch_size, 1, rng=rng)


@pytest.mark.sanitize
@pytest.mark.parametrize("clip_norm", [None, 0.1])
@pytest.mark.parametrize(
    "case",
    [
        Case((20, 100, 7), "relu", 240, 40, "adam", "numbers"),
        Case((9, 70, 1, 90, 12), "tanh", 18, 3, "sgd", "real"),
        Case((70, 333, 3, 150, 270, 130, 5), "relu", 12, 2, "adam", "real"),
        Case((300, 20, 191, 445, 76, 4), "sigmoid", 186, 31, "sgd", "numbers"),
    ],
    ids=["few outputs", "few rows", "halves of few rows", "halves"],
)
def test_a_fit_on_any_team_gives_the_bits_of_single_steps(rng, dtype, case, clip_norm):
    """A fit works on copies of the weights, with kernels that a single step does not use."""
    model, x, y = case.make("cpu", dtype, rng)
    model.optimizer.global_clipnorm = clip_norm
    rewind = rewinder(model)
    for rows in np.split(np.arange(len(x)), len(x) // case.batch_size):
        model.train_on_batch(x[rows], y[rows])
    expected = model.get_weights()
    for threads in 1, 2, 3, 16:
        with cpu_setting(threads=threads):
            fresh = rewind()
            fresh.fit(x, y, case.batch_size, verbose=0, shuffle=False)
        assert_identical(fresh.get_weights(), expected)


@pytest.mark.parametrize("widths", [(40, 150, 150, 3), (784, 128, 10), (54, 100, 7)])
@pytest.mark.parametrize("batch_size", [32, 256])
def test_a_short_last_batch_gives_the_same_bits_in_a_call_of_its_own(rng, widths, batch_size):
    case = Case(widths, "tanh", batch_size + 2, batch_size, "adam", "real")
    model, x, y = case.make("cpu", "float32", rng)
    rewind, options = rewinder(model), {"verbose": 0, "shuffle": False}
    model.fit(x, y, batch_size, **options)
    expected, fresh = model.get_weights(), rewind()
    fresh.fit(x, y, batch_size, epochs=2, steps_per_epoch=1, **options)
    assert_identical(fresh.get_weights(), expected)


def test_a_copy_keeps_what_the_user_added_to_the_history():
    model, added = classifier(), {"best": 3, "name": "adam", "none": None, "more": {"a": 1}}
    history = model.fit(*table(), verbose=0).history
    history.update(added, rates=[0.1])
    assert copy.deepcopy(model).history.history == history


@pytest.mark.parametrize("shuffle", [True, False])
def test_unwatched_epochs_equal_watched_ones(shuffle):
    x, y = table(50, 6)
    results = []
    for callbacks in None, nn.callbacks.Callback():
        model = nn.Sequential([nn.Dense(9, "relu"), nn.Dropout(0.3), nn.Dense(10)], seed=3)
        rate = nn.optimizers.schedules.CosineDecay(0.01, 3000)
        model.compile(nn.Adam(rate), "cross_entropy", ["accuracy"])
        history = model.fit(x, y, 3, 1400, 0, callbacks, shuffle=shuffle, initial_epoch=5)
        assert history.epoch == list(range(5, 1400))
        results.append([*state(model), np.array(list(history.history.values()))])
    assert_identical(*results)


@pytest.mark.sanitize
@pytest.mark.parametrize("widths", [(784, 128, 10), (530, 300, 20), (37, 3), (70, 1), (4200, 5)])
def test_a_row_has_the_same_output_in_any_batch(rng, dtype, widths):
    model, x, _ = Case(widths, "relu", 40, 1, "sgd", "real", density=0.3).make("cpu", dtype, rng)
    x[1] = 0
    for isa in _cpu.supported_isas():
        with cpu_setting(isa=isa):
            whole = model.predict(x)
            for rows in slice(0, 1), slice(1, 2), slice(2, 4), slice(4, 7):
                assert_identical([model.predict(x[rows])], [whole[rows]])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", ["sparse bytes", "large layers", "table"])
def test_a_second_fit_continues_the_first(device, rng, name, optimizer):
    case = CASES[name].on(device)._replace(optimizer=optimizer)
    model, x, y = case.make(device, "float32", rng)
    rewind, options = rewinder(model), {"verbose": 0, "validation_split": 0.2}
    whole = model.fit(x, y, case.batch_size, 3, **options).history
    expected = state(model)
    first = rewind().fit(x, y, case.batch_size, 1, **options).history
    model.predict(x[:1])
    second = model.fit(x, y, case.batch_size, 2, **options).history
    assert_same_state(model, expected)
    assert {key: first[key] + second[key] for key in first} == whole


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_continues_like_the_original_and_apart_from_it(device, clone):
    model, (x, y) = classifier(device), table()
    model.fit(x, y, epochs=2, verbose=0)
    twin, before = clone(model), state(model)
    twin.fit(x, y, epochs=2, verbose=0)
    assert_same_state(model, before)
    model.fit(x, y, epochs=2, verbose=0)
    assert_same_state(model, twin)


def test_the_seed_decides_everything(device):
    def trained(seed):
        model = classifier(device, seed=seed)
        model.fit(*table(), batch_size=16, epochs=2, verbose=0, validation_split=0.2)
        return model

    first, second = trained(None), trained(None)
    assert first.seed != second.seed
    assert (first.get_weights()[0] != second.get_weights()[0]).all()
    assert_same_state(trained(first.seed), first)


def test_numpys_global_generator_is_left_alone():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    classifier(seed=None).fit(*table(), verbose=0, validation_split=0.2)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_the_starting_weights_depend_on_neither_device_nor_way_of_building(device):
    def layers():
        return [nn.Dense(7, "tanh"), nn.Dense(7)]

    expected = nn.Sequential([nn.Input(7), *layers()], seed=5).get_weights()
    assert (expected[0] != expected[2]).all()
    lazy, added, built = (
        nn.Sequential(given, seed=5, device=device) for given in (layers(), (), layers())
    )
    lazy.predict(np.ones((1, 7)))
    for layer in nn.Input(7), *layers():
        added.add(layer)
    built.build((None, 7))
    for model in lazy, added, built:
        assert_identical(model.get_weights(), expected)


def test_each_epoch_and_each_seed_has_its_own_order():
    found = [order for seed in range(4) for order in orders(classifier(seed=seed), 100, 4)]
    assert all((a == b).mean() < 0.1 for a, b in itertools.combinations(found, 2))


def test_a_shuffle_visits_every_row_once():
    for count in [*range(1, 600), 2047, 2048, 2049, 60_000, 131_073]:
        assert np.array_equal(np.sort(_cpu.shuffled(count, count, 0, count)), np.arange(count))
    assert_close(_cpu.shuffled(999, 1, 100, 300), _cpu.shuffled(999, 1, 0, 999)[100:300])


def test_a_shuffle_spans_more_rows_than_32_bits():
    count = 2**40 + 3
    rows = _cpu.shuffled(count, 0, count - 4000, count)
    assert len(set(rows.tolist())) == 4000
    assert 0 <= rows.min() <= rows.max() < count
    assert_close(np.histogram(rows, 4, (0, count))[0], np.full(4, 1000), 150)


def assert_even(counts):
    """Pearson's statistic is within five deviations of what chance gives."""
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), counts.size - 1
    assert statistic < freedom + 5 * np.sqrt(2 * freedom)


@pytest.mark.parametrize("count", [2, 5, 23, 300, 5000])
def test_a_shuffle_favours_no_row_and_no_neighbour(count):
    starts = np.array([_cpu.shuffled(count, seed, 0, 2) for seed in range(20_000)])
    assert_even(np.bincount(starts[:, 0], minlength=count))
    if count > 2:
        assert_even(np.bincount((starts[:, 1] - starts[:, 0]) % count, minlength=count)[1:])


def test_batches_of_sorted_rows_are_mixed():
    classes = _cpu.shuffled(60_000, 0, 0, 60_000).reshape(-1, 100) // 6000
    assert_even(np.array([np.bincount(batch, minlength=10) for batch in classes]))


@pytest.mark.parametrize("threads", [2, 4])
def test_trying_thread_counts_within_an_epoch_changes_no_bit(threads):
    x, y = table(6000, 300)  # enough steps for the first few to be timed
    results = []
    for count in 1, threads:
        model = classifier(inputs=300, hidden=260)
        with cpu_setting(threads=count):
            loss = model.fit(x, y, 24, verbose=0).history["loss"]
        results.append([*state(model), np.array(loss)])
    assert_identical(results[1], results[0])


@pytest.mark.parametrize("mode", [None, "r"])
def test_a_model_from_joblib_trains_on_even_if_it_is_mapped_read_only(tmp_path, mode):
    model, (x, y) = classifier(), table()
    model.fit(x, y, verbose=0)
    model.backward(model.forward(x))
    joblib.dump(model, tmp_path / "model")
    twin = joblib.load(tmp_path / "model", mmap_mode=mode)
    for each in model, twin:
        each.fit(x, y, verbose=0)
        each.backward(each.forward(x))
    assert_same_state(twin, model)
    assert_identical(twin.gradients, model.gradients)
