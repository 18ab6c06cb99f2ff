"""Pipelines, signal handlers and other threads that meet a model while it is at work."""

import copy
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import fastnn as nn
from networks import assert_same_state, classifier, table

X, Y = table(640)
BATCHES = nn.Dataset.from_tensor_slices((X, Y)).batch(32)


def within_a_minute(call):
    """What `call` raises, on a thread that a hang cannot keep the tests waiting for."""
    errors = []

    def run():
        try:
            call()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()
    return errors


def test_a_failed_fit_ends_though_its_pipeline_is_predicting():
    model = classifier()

    def spoil(x, y):
        time.sleep(0.01)
        model.predict(x)
        return x * np.nan, y

    batches = BATCHES.map(spoil).repeat().prefetch(2)
    (error,) = within_a_minute(lambda: model.fit(batches, steps_per_epoch=5, verbose=0))
    assert "holds nan" in str(error)


@pytest.mark.parametrize("method", ["fit", "evaluate"])
def test_a_prefetching_pipeline_that_needs_the_models_turn_is_refused(method):
    model = classifier()
    nudged = BATCHES.map(lambda x, y: (x + model.backward(model.forward(x)), y))
    assert within_a_minute(lambda: getattr(model, method)(nudged, verbose=0)) == []
    (error,) = within_a_minute(lambda: getattr(model, method)(nudged.prefetch(2), verbose=0))
    assert "leave out prefetch" in str(error)


@pytest.mark.parametrize(
    "call", ["nn.Normalization().adapt", "nn.Sequential([nn.Dense(1)]).predict"]
)
def test_a_prefetching_pipeline_may_fork(call):
    code = f"""
import os, numpy as np, fastnn as nn
def batches():
    for _ in range(3):
        os.waitpid(os.fork() or os._exit(0), 0)
        yield np.eye(2)
{call}(nn.Dataset.from_generator(batches).prefetch(1))
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


def test_an_error_from_a_signal_handler_ends_unwatched_epochs():
    def expire(*details):
        raise TimeoutError

    model, before = classifier(), signal.signal(signal.SIGALRM, expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(TimeoutError):
            model.fit(X, Y, epochs=200_000, verbose=0)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert model.optimizer.iterations == 20 * len(model.history.epoch)


def test_an_own_schedule_is_asked_one_epoch_at_a_time():
    def fitted(callbacks):
        model = classifier()
        model.compile(nn.Adam(lambda step: 0.5 ** len(model.history.epoch)), "cross_entropy")
        model.fit(X, Y, epochs=5, verbose=0, callbacks=callbacks)
        return model

    assert_same_state(fitted(None), fitted(nn.Callback()))


class Owner:
    def __init__(self):
        self.model = classifier()
        self.model.compile(nn.Adam(self.rate), "cross_entropy")
        self.model.fit(X, Y, verbose=0)
        self.encoder, self.arrays = nn.Sequential(self.model.layers[:1]), self.model.parameters

    def rate(self, step):
        return 0.01


@pytest.mark.parametrize("trains", ["the same model", "another"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_keeps_what_is_shared_while_a_thread_trains(clone, trains):
    class Interruption:
        def __reduce__(self):
            assert within_a_minute(lambda: busy.fit(X, Y, verbose=0)) == []
            return int, ()

    owner = Owner()
    busy = owner.model if trains == "the same model" else classifier()
    owner.model.layers[1].note = Interruption()
    twin = clone(owner)
    assert twin.model.parameters[0] is twin.encoder.parameters[0] is twin.arrays[0]
    for each in owner, twin:
        each.model.fit(X, Y, verbose=0)
    assert_same_state(twin.model, owner.model)
