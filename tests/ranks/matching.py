"""The ranks together train as one process does on the same batches."""

import numpy as np
import scipy.sparse

import fastnn as nn
from fastnn._device import to_host
from ranks.common import (
    COMM,
    FIRST_EMPTY,
    LABELS,
    LAST_EMPTY,
    LOPSIDED,
    QUIET,
    RANK,
    ROWS,
    SIZE,
    UNEVEN,
    VALUES,
    WEIGHTS,
    X,
    assert_close,
    assert_same_everywhere,
    bits,
    make,
    mine,
    owners,
    state,
)


def compare(build, x=X, y=LABELS, rows=None, weights=None, held=None, tolerance=1e-10, **options):
    """`held` is this rank's rows of the validation data, which is `x` and `y` again."""

    def fit(rows, held, **more):
        model, own = build(), None if weights is None else weights[rows]
        if held is not None:
            more["validation_data"] = x[held], y[held], WEIGHTS[held]
        settings = {"batch_size": 16, "epochs": 2, "shuffle": False, "sample_weight": own}
        return model, model.fit(x[rows], y[rows], **settings | options | more).history

    shared, history = fit(mine() if rows is None else rows, held, **QUIET)
    assert_same_everywhere(bits(shared), history)
    alone, wanted = fit(slice(None), None if held is None else slice(None), verbose=0)
    assert list(history) == list(wanted)
    assert_close([*state(shared), *history.values()], [*state(alone), *wanted.values()], tolerance)
    return shared


def check_every_nth_row_gives_the_batches_of_one_process(device):
    compare(lambda: make(device, metrics=["accuracy"]), rows=slice(RANK, None, SIZE))


def check_float32(device):
    compare(lambda: make(device, "sgd", dtype="float32"), tolerance=2e-6)


def check_uneven_and_empty_shards(device):
    for sizes in LOPSIDED, FIRST_EMPTY, LAST_EMPTY:
        compare(lambda: make(device), rows=mine(sizes), epochs=1)


def check_batches_of_one_row_and_of_all(device):
    for size in 1, 1000:
        compare(lambda: make(device), X[:5], LABELS[:5], slice(RANK, None, SIZE), batch_size=size)


def check_each_optimizer(device):
    for optimizer in (
        lambda: nn.SGD(0.1, 0.9),
        lambda: nn.SGD(0.1, 0.9, nesterov=True),
        lambda: nn.RMSprop(0.01),
        lambda: nn.AdamW(0.01, 0.1),
    ):
        compare(lambda optimizer=optimizer: make(device, optimizer()), epochs=1)


def check_weights_and_metrics(device):
    names = ["accuracy", "mae", "root_mean_squared_error"]
    compare(lambda: make(device, metrics=names), weights=WEIGHTS, class_weight={0: 3, 2: 0.5})


def check_penalties_clipping_and_a_schedule(device):
    def build():
        layers = [nn.Dense(7, "tanh", kernel_regularizer=nn.L1L2(0.02, 0.03)), nn.Dense(3)]
        rate = nn.optimizers.schedules.CosineDecay(0.5, 8)
        return make(device, nn.SGD(rate, 0.5, global_clipnorm=0.7), "mse", layers=layers)

    model = compare(build, y=VALUES, rows=mine(LOPSIDED), callbacks=nn.StopAtVanishingGradient(0))
    assert model.history.history["gradient_norm"][0] > 0.7


def check_frozen_layers(device):
    def build():
        frozen = nn.Dense(6, "tanh", kernel_regularizer=nn.L2(0.1), trainable=False)
        return make(device, nn.AdamW(0.01, 0.5), layers=[nn.Dense(4), frozen, nn.Dense(3)])

    class Swapping(nn.Callback):
        def on_epoch_end(self, epoch, logs):
            self.model.layers[1].trainable, self.model.layers[2].trainable = True, False

    compare(build, callbacks=Swapping())


def check_embeddings_and_layer_normalization(device):
    x = np.column_stack([np.arange(ROWS) % 11, X])
    compare(
        lambda: make(device, first=[nn.Embedding(11, 3, columns=[0]), nn.LayerNormalization()]), x
    )


def squares(y_true, y_pred):
    return (y_pred - y_true) ** 2, 2 * (y_pred - y_true)


def check_an_own_loss(device):
    compare(lambda: make(device, loss=squares), y=VALUES, weights=WEIGHTS, held=mine(LOPSIDED))


def check_sparse_rows(device):
    x = scipy.sparse.random(ROWS, 300, 0.01, "csr", random_state=0)
    for sizes in UNEVEN, FIRST_EMPTY:
        compare(lambda: make(device, "sgd"), x, rows=mine(sizes), epochs=1)


def check_layers_that_threads_would_cut_by_columns(device):
    width, units = device.size((600, 200), (40, 20))
    x = np.random.default_rng(1).normal(size=(ROWS, width))
    compare(lambda: make(device, "sgd", first=[nn.Dense(units, "relu"), nn.Dense(units)]), x)


def check_validation_data(device):
    compare(lambda: make(device, metrics=["acc"]), held=mine(FIRST_EMPTY), validation_freq=2)


def check_validation_data_on_one_rank_only(device):
    model, data = make(device), (X, LABELS) if RANK == 1 else None
    history = model.fit(X[mine()], LABELS[mine()], validation_data=data, **QUIET).history
    assert_close(history["val_loss"], [model.evaluate(X, LABELS)])


def check_a_validation_split_of_the_last_rows(device):
    compare(lambda: make(device), rows=slice(RANK, None, SIZE), validation_split=0.3)


def check_evaluate(device):
    names, rows = ["accuracy", "root_mean_squared_error"], mine(FIRST_EMPTY)
    model = make(device, metrics=names, seed=1 + RANK)
    x, y = device.put(X[rows]), device.put(LABELS[rows])
    found = model.evaluate(x, y, sample_weight=WEIGHTS[rows], comm=COMM)
    assert_same_everywhere(tuple(found))
    assert_close(found, make(device, metrics=names).evaluate(X, LABELS, sample_weight=WEIGHTS))


def recording(seen):
    """A loss whose targets start with the rows' numbers."""

    def loss(y_true, y_pred):
        seen.append(to_host(y_true[:, 0]).astype(int).tolist())
        return squares(y_true[:, 1:], y_pred)

    return loss


NUMBERED = np.column_stack([np.arange(ROWS), VALUES])


def check_shuffled_batches(device):
    seen, rows = [], mine()
    model = make(device, loss=recording(seen))
    model.fit(X[rows], NUMBERED[rows], 20, 2, **QUIET)
    parts = COMM.allgather(seen)
    batches = [[row for part in step for row in part] for step in zip(*parts, strict=True)]
    assert [len(batch) for batch in batches] == [20, 20, 10] * 2
    for epoch in batches[:3], batches[3:]:
        assert sorted(np.concatenate(epoch)) == list(range(ROWS))
    assert sorted(batches[0]) != sorted(batches[3])
    assert abs(len(seen[0]) - 20 * len(rows) / ROWS) <= 1
    alone = make(device, loss="mse")
    for batch in batches:
        alone.train_on_batch(X[batch], VALUES[batch])
    assert_close(model.get_weights(), alone.get_weights())


def check_a_shuffled_split_holds_out_its_share(device):
    for sizes in UNEVEN, LOPSIDED, FIRST_EMPTY:
        seen, rows, marks = [], mine(sizes), []
        model = make(device, loss=recording(seen))
        mark = nn.LambdaCallback(on_test_begin=lambda logs, s=seen, m=marks: m.append(len(s)))
        history = model.fit(X[rows], NUMBERED[rows], callbacks=mark, validation_split=0.2, **QUIET)
        parts = seen[: marks[0]], seen[marks[0] :]
        trained, held = (COMM.allreduce([row for batch in p for row in batch]) for p in parts)
        assert (len(held), sorted(trained + held)) == (10, list(range(ROWS)))
        shares = np.bincount(owners(sizes)[held], minlength=SIZE)
        assert np.abs(shares - 0.2 * np.array(sizes)).max() <= 1
        assert_close(history.history["val_loss"], [model.evaluate(X[held], NUMBERED[held])])


def check_all_start_from_rank_0(device):
    def build(seed, rows):
        scaling = nn.Normalization()
        if len(rows):
            scaling.adapt(X[rows])
        model = make(device, first=[scaling], seed=seed)
        if len(rows):
            model.fit(X[rows], LABELS[rows], len(rows), len(rows) % 3 + 1, verbose=0)
        return model

    rows = np.arange((10, 0, 20)[RANK])
    shared, alone = build(5 if RANK == 0 else None, rows), build(5, np.arange(10))
    shared.fit(X[mine()], LABELS[mine()], shuffle=False, **QUIET)
    assert_same_everywhere(bits(shared), shared.layers[0].get_config())
    alone.fit(X, LABELS, shuffle=False, verbose=0)
    assert_close(state(shared), state(alone))


def check_each_rank_and_step_draws_its_own_dropout(device):
    masks = []

    def loss(y_true, y_pred):
        masks.append((to_host(y_pred) == 0).tobytes())
        return squares(y_true, y_pred)

    model = make(device, loss=loss, layers=[nn.Dense(64), nn.Dropout(0.5)], seed=None)
    model.fit(X[:4], np.ones((4, 64)), 2 * SIZE, 2, **QUIET)
    everyones = COMM.allreduce(masks)
    assert_same_everywhere(bits(model))
    assert len(set(everyones)) == len(everyones) == 4 * SIZE


def check_a_saved_model_resumes_bit_for_bit(device):
    data = X[mine()], LABELS[mine()]
    whole, halves = (make(device, first=[nn.Dropout(0.3)]) for _ in range(2))
    whole.fit(*data, epochs=2, validation_split=0.2, **QUIET)
    halves.fit(*data, validation_split=0.2, **QUIET)
    halves.save("resumed.safetensors")  # every rank, at once
    halves = nn.load("resumed.safetensors", device=device)
    halves.fit(*data, validation_split=0.2, **QUIET)
    assert bits(halves) == bits(whole)


def check_ranks_on_different_devices_agree(device):
    model = make(device if RANK else "cpu", dtype="float32")
    model.fit(X[mine()], LABELS[mine()], **QUIET)
    assert_same_everywhere(bits(model))


def check_any_communicator_serves(device):
    part = COMM.Split(min(RANK, 1))
    rows, model, alone = slice(part.rank, None, part.size), make(device), make(device)
    model.fit(X[rows], LABELS[rows], verbose=0, shuffle=False, comm=part)
    alone.fit(X, LABELS, verbose=0, shuffle=False)
    assert_close(state(model), state(alone))
