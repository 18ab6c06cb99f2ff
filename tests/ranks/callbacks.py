"""Callbacks see the figures of all ranks and act on all, and one rank prints and writes."""

import contextlib
import io
import os
from pathlib import Path

import fastnn as nn
from ranks.common import (
    COMM,
    IS_LAST,
    LABELS,
    QUIET,
    RANK,
    SIZE,
    X,
    assert_close,
    assert_same_everywhere,
    bits,
    make,
    mine,
    state,
)

DATA = X[mine()], LABELS[mine()]


def check_ranks_divide_their_cores_unless_told_otherwise(device):
    """This comes first, since TensorBoard may import libraries that lower OpenMP's limit."""
    counts, whole = [], nn.get_num_threads()
    count = nn.LambdaCallback(on_train_begin=lambda _: counts.append(nn.get_num_threads()))
    make(device).fit(*DATA, callbacks=count, **QUIET)
    counts.append(nn.get_num_threads())
    nn.set_num_threads(5)
    make(device).fit(*DATA, callbacks=count, **QUIET)
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    assert counts == [max(1, whole // COMM.allgather(cores).count(cores)), whole, 5]


def check_a_stop_on_one_rank_stops_all(device):
    model = make(device)
    stop = nn.LambdaCallback(on_epoch_end=lambda epoch, _: setattr(model, "stop_training", epoch))
    history = model.fit(*DATA, epochs=9, callbacks=[stop] * IS_LAST, **QUIET)
    assert history.epoch == [0, 1]
    assert model.stop_training


def check_early_stopping_and_rates_are_those_of_one_process(device):
    def fit(rows, is_watching, **options):
        model, held = make(device, nn.Adam(0.05)), (X[rows], (LABELS[rows] + 1) % 3)
        watchers = [nn.ReduceLROnPlateau(patience=1), nn.EarlyStopping(patience=2)] * is_watching
        options |= {"validation_data": held, "shuffle": False, "verbose": 0}
        model.fit(X[rows], LABELS[rows], epochs=20, callbacks=watchers, **options)
        return model

    everywhere, on_first = fit(mine(), True, comm=COMM), fit(mine(), RANK == 0, comm=COMM)
    assert_same_everywhere(bits(everywhere), bits(on_first))
    alone = fit(slice(None), True)
    assert len(alone.history.epoch) < 20
    assert alone.optimizer.learning_rate < 0.05
    assert_close(state(everywhere), state(alone))
    assert bits(on_first) == bits(everywhere)


def check_one_rank_prints(device):
    model, text = make(device), io.StringIO()
    talkers = [nn.LearningRateScheduler(lambda _: 0.1, 1), nn.StopAtThreshold(9, verbose=1)]
    with contextlib.redirect_stdout(text):
        model.fit(*DATA, epochs=2, callbacks=talkers, comm=COMM)
        model.evaluate(*DATA, verbose=1, comm=COMM)
    assert len(text.getvalue().splitlines()) == (0 if RANK else 4)


def check_one_rank_writes(device):
    model = make(device)
    writers = [nn.ModelCheckpoint(f"{RANK}/model.safetensors"), nn.TensorBoard(f"{RANK}/logs")]
    model.fit(*DATA, epochs=2, callbacks=writers, **QUIET)
    assert [rank for rank in range(SIZE) if Path(str(rank)).exists()] == [0]
    assert len(list(Path("0/logs/train").iterdir())) == 1
    assert bits(nn.load("0/model.safetensors")) == bits(model)


def check_a_checkpoint_that_only_another_rank_has_is_written(device):
    model = make(device)
    model.fit(*DATA, callbacks=[nn.ModelCheckpoint("last.safetensors")] * IS_LAST, **QUIET)
    assert bits(nn.load("last.safetensors")) == bits(model)
