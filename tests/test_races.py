"""Python threads that use one model, or models and optimizers that share its weights."""

import copy
import itertools
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import pytest

import fastnn as nn
from fastnn import _claims
from fastnn._epochs import History
from networks import assert_same_state, classifier, state, table
from reference import assert_identical

X, Y = table()
LONG = 60  # seconds, after which a call has hung


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            yield threads
    finally:
        sys.setswitchinterval(interval)
    assert (_claims._active, _claims._waiting, _claims.writing) == ({}, [], set())


class Held:
    """An own loss that holds the calling thread inside its second step."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, y_true, y_pred):
        if len(y_true) < 32:
            self.reached.set()
            assert self.released.wait(LONG)
        return y_pred**2, 2 * y_pred

    def __reduce__(self):
        return nn.losses.get, ("mse",)


def test_many_callers_get_their_own_answers(pool, rng):
    model = classifier(hidden=300)
    inputs = [rng.standard_normal((rows, 7)) for rows in (1, 2, 64, 65, 3000) * 40]
    assert_identical(list(pool.map(model.predict, inputs)), list(map(model.predict, inputs)))


def test_readers_do_not_wait_for_each_other(pool):
    model, loss = classifier(), Held()
    model.compile("sgd", loss)
    slow = pool.submit(model.evaluate, X, Y)
    assert loss.reached.wait(LONG)
    try:
        for call in lambda: model.predict(np.tile(X, (9, 1))), model.get_weights:
            pool.submit(call).result(LONG)
        assert not slow.done()
    finally:
        loss.released.set()


RIVALS = {
    "predict": lambda model, path: model.predict(X),
    "predict with a layer": lambda model, path: nn.Sequential(model.layers[:1]).predict(X),
    "evaluate": lambda model, path: model.evaluate(X[:32], Y[:32]),
    "get_weights": lambda model, path: model.get_weights(),
    "a layer's weights": lambda model, path: model.layers[0].get_weights(),
    "save": lambda model, path: model.save(path),
    "export_onnx": lambda model, path: model.export_onnx(path),
    "pickle": lambda model, path: pickle.dumps(model),
    "fit": lambda model, path: model.fit(X[:32], Y[:32], verbose=0),
    "train_on_batch": lambda model, path: model.train_on_batch(X[:32], Y[:32]),
    "set_weights": lambda model, path: model.set_weights(classifier().get_weights()),
    "to": lambda model, path: model.to("cpu"),
    "compile": lambda model, path: model.compile("sgd", "mse"),
    "add": lambda model, path: model.add(nn.Activation("relu")),
    "forward": lambda model, path: model.forward(X),
    "backward": lambda model, path: model.backward(np.ones((50, 3))),
    "step": lambda model, path: nn.SGD().step(model.parameters[-1:], [np.ones(3)]),
}


@pytest.mark.parametrize("name", RIVALS)
def test_a_call_waits_while_another_thread_takes_steps(pool, tmp_path, name):
    model, loss = classifier(), Held()
    model.compile("adam", loss)
    model.forward(X)
    fit = pool.submit(model.fit, X, Y, verbose=0)
    assert loss.reached.wait(LONG)
    try:
        rival = pool.submit(RIVALS[name], model, tmp_path / "model")
        pool.submit(RIVALS["predict"], classifier(), None).result(LONG)  # no relation
        assert not wait([rival], 0.03).done
    finally:
        loss.released.set()
    assert fit.result(LONG).epoch == [0]
    rival.result(LONG)


FITS = {
    "several epochs to a call": {"epochs": 3},
    "validated": {"epochs": 2, "validation_split": 0.2},
    "a dataset": {"x": nn.Dataset.from_generator(lambda: [(X, Y)] * 2), "y": None},
    "a frame": {"x": pd.DataFrame(X, columns=list("abcdefg"))},
    "stopped": {"epochs": 4, "callbacks": nn.EarlyStopping("loss", patience=2, min_delta=9)},
}


@pytest.mark.parametrize("name", [*RIVALS, *FITS])
def test_no_line_changes_a_model_while_readers_are_admitted(tmp_path, name):
    model, unguarded = classifier(), []
    model.forward(X)

    def visible():
        optimizer = model.optimizer
        lists = [*(layer.weights for layer in model._layers), *optimizer._slots]
        counts = optimizer.iterations, model._epochs_trained, model._draws, model._columns
        arrays = [array.tobytes() for arrays in lists for array in arrays]
        return arrays, counts, len(optimizer._parameters)

    def trace(frame, event, argument):
        nonlocal seen, was_writing
        if seen != (seen := visible()) and not was_writing:
            unguarded.append(f"before {frame.f_code.co_filename}:{frame.f_lineno}")
        was_writing = bool(_claims.writing)
        return trace if frame.f_globals["__name__"].startswith("fastnn") else None

    seen, was_writing, earlier = visible(), False, sys.gettrace()
    sys.settrace(trace)
    try:
        if name in RIVALS:
            RIVALS[name](model, tmp_path / "model")
        else:
            model.fit(**{"x": X, "y": Y, "verbose": 0, **FITS[name]})
    finally:
        sys.settrace(earlier)
    assert unguarded == []


@pytest.mark.parametrize("line", range(5))
def test_a_history_is_copied_whole_wherever_its_first_epoch_lands(line):
    history, lines = History(), itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == line:
            history._record(0, {"loss": 1.0, "accuracy": 0.5})
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        taken = history.__getstate__()
    finally:
        sys.settrace(earlier)
    assert history.epoch == [0]
    whole = ([], {}), ([0], {"loss": [1.0], "accuracy": [0.5]})
    assert (taken["epoch"], taken["history"]) in whole


@pytest.mark.parametrize("writer", ["fit", "train_on_batch", "set_weights"])
def test_readers_see_only_whole_states(pool, tmp_path, writer):
    model, twin = classifier(hidden=400), classifier(hidden=400)
    choices, watch = [classifier(hidden=400, seed=s).get_weights() for s in (1, 2)], nn.Callback()
    write = {
        "fit": lambda model, i: model.fit(X, Y, verbose=0, callbacks=watch),
        "train_on_batch": lambda model, i: model.train_on_batch(X, Y),
        "set_weights": lambda model, i: model.set_weights(choices[i % 2]),
    }[writer]

    def saved(model):
        model.save(tmp_path / "model")
        return state(nn.load(tmp_path / "model"))

    readers = [
        lambda model: [model.predict(X[:1])],
        lambda model: [model.predict(np.tile(X, (2, 1)))],
        lambda model: [np.array(model.evaluate(X, Y))],
        lambda model: model.get_weights(),
        lambda model: state(pickle.loads(pickle.dumps(model))),
        lambda model: state(copy.deepcopy(model)),
    ]

    def seen_by(read, model):
        return hash(b"".join(array.tobytes() for array in read(model)))

    whole, steps, done = set(), 60, threading.Event()
    for i in range(steps + 1):
        whole |= {seen_by(read, twin) for read in readers}  # which include what `saved` gives
        write(twin, i)

    def keep_reading(read):
        seen = {seen_by(read, model)}
        while not done.is_set():
            seen.add(seen_by(read, model))
        return seen

    reading = [pool.submit(keep_reading, read) for read in (*readers, saved)]
    try:
        for i in range(steps):
            write(model, i)
    finally:
        done.set()
    assert [len(each.result(LONG) - whole) for each in reading] == [0] * 7


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_whole_though_the_model_trains_half_way_through_it(pool, clone):
    class Interruption:
        def __reduce__(self):
            if not model.optimizer.iterations:
                pool.submit(model.fit, X, Y, verbose=0).result(LONG)
            return int, ()

    model = classifier()
    model.layers[1].note = Interruption()
    twin = clone(model)
    for each in model, twin:
        each.fit(X, Y, verbose=0)
    assert_same_state(twin, model)


def test_a_copy_of_a_history_is_whole_though_an_epoch_ends_half_way_through_it():
    history = classifier().fit(X, Y, verbose=0)

    class Intruder:
        def __deepcopy__(self, memo):
            history._record(1, {"loss": 1.0, "val_loss": 1.0})

    history.history["loss"][0] = Intruder()
    clone = copy.deepcopy(history)
    assert (history.epoch, clone.epoch, clone.validation_epoch) == ([0, 1], [0], [])
    assert clone.history["loss"] == [None]


def test_a_write_to_another_model_does_not_hide_one_to_this(pool):
    model = classifier()
    watch = _claims.Watch((model,))

    class Other:
        def _parts(self):
            if not watch.has_seen and not writes:
                writes.append(pool.submit(model.train_on_batch, X, Y))
                writes[0].result(LONG)
            return []

    writes = []
    pool.submit(_claims.holding, _claims.WRITE, (Other(),), list).result(LONG)
    assert watch.has_seen


def test_racing_steps_equal_steps_in_a_row(pool):
    model, twin = classifier(hidden=400), classifier(hidden=400)
    list(pool.map(lambda _: model.train_on_batch(X, Y), range(100)))
    for _ in range(100):
        twin.train_on_batch(X, Y)
    assert_same_state(model, twin)


def test_racing_first_calls_build_once(pool):
    def make():
        return nn.Sequential([nn.Dense(300, "relu"), nn.Dense(3)], seed=0)

    def first_call(model, x, start):
        start.wait(LONG)
        return model.predict(x), model.parameters

    expected = make().predict(X)
    for _ in range(20):
        model, start = make(), threading.Barrier(6)
        bad, *good = (pool.submit(first_call, model, x, start) for x in (X * np.nan, *[X] * 5))
        assert isinstance(bad.exception(LONG), ValueError)
        for call in good:
            outputs, parameters = call.result(LONG)
            assert_identical(outputs, expected)
            assert list(map(id, parameters)) == list(map(id, model.parameters))


def test_a_fit_lets_its_callbacks_loss_and_data_use_the_model(pool):
    model, calls = classifier(), []

    def elsewhere(*_):
        calls.append(pool.submit(model.predict, X).result(LONG))

    def here(*_):
        model.set_weights(model.get_weights())

    def loss(y_true, y_pred):
        model.predict(X)
        return y_pred**2, 2 * y_pred

    def batches():
        for _ in range(3):
            elsewhere()
            yield X, Y

    hooks = "on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"
    callbacks = [nn.LambdaCallback(**dict.fromkeys(hooks, call)) for call in (here, elsewhere)]
    model.compile("sgd", loss)
    data = nn.data.Dataset.from_generator(batches).prefetch(1)
    assert model.fit(data, epochs=2, verbose=0, callbacks=callbacks).epoch == [0, 1]
    assert len(calls) >= 12


def test_another_thread_can_watch_and_stop_a_fit(pool):
    model = classifier()
    first, fit = model.predict(X), pool.submit(model.fit, X, Y, epochs=10**9, verbose=0)
    while np.array_equal(model.predict(X), first):
        assert not fit.done()
    model.stop_training = True
    assert len(fit.result(LONG).epoch) == model._epochs_trained


def test_two_fits_that_wait_for_each_other_raise(pool):
    models, both = [classifier(), classifier()], threading.Barrier(2)

    def fit(model, other):
        def meddle(logs):
            both.wait(LONG)
            other.compile("sgd", "mse")

        return model.fit(X, Y, verbose=0, callbacks=nn.LambdaCallback(on_train_end=meddle))

    fits = [pool.submit(fit, *pair) for pair in (models, models[::-1])]
    (error,) = filter(None, (each.exception(LONG) for each in fits))
    assert "another thread" in str(error)
