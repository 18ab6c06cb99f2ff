"""Training inside one kernel, against the NumPy trainer."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastnn as nn
import networks
import reference
from fastnn import _gpu
from reference import assert_close, assert_identical
from strategies import seeded

LAUNCH = 1024  # the most steps in one


@pytest.fixture
def device(cuda, monkeypatch):
    monkeypatch.setenv("FASTNN_CUDA_SCHEDULE", "persistent")
    return cuda


@contextlib.contextmanager
def launches(device, **card):
    """Gives a list, and fills it with each persistent launch's number of blocks. Only the emulator
    can tell those, or be another card."""
    blocks = []
    if not device.emulated:
        yield blocks
        return
    import emulator

    with emulator.configured(**card):
        emulator.calls()
        yield blocks
        found = [call.details for call in emulator.calls()]
    blocks += [int(d["grid"].split(",")[0]) for d in found if d.get("cooperative") == "1"]


def make_model(device, widths, activation="tanh", optimizer="adam", loss="cross_entropy"):
    hidden = [nn.Dense(units, activation) for units in widths[1:-1]]
    layers = [nn.Input(widths[0]), *hidden, nn.Dense(widths[-1])]
    model = nn.Sequential(layers, seed=0, device=device)
    model.compile(networks.OPTIMIZERS[optimizer](), loss, ["accuracy"])
    return model


def native_epoch(model, device, x, y, batch, progress=None):
    """One epoch as the back end leaves it, which `fit` would undo after a failure."""
    gpu, parameters = _gpu.get_gpu(0), model.parameters
    slots = [[gpu.zeros(p.shape, p.dtype) for p in parameters]]
    rows = device.put(x), device.put(y), None, None
    objective, step = ("cross_entropy", 1, True, False), ("momentum", 0.01, 0.8, 0, 0, 0, 0)
    training = None, 0, batch, step, None, 0, slots, None, progress, 1
    return model._graph.whole.train(gpu.place(), parameters, rows, objective, *training)


@pytest.mark.parametrize("optimizer", networks.OPTIMIZERS)
@seeded(usual=40, emulated=8)
def test_random_networks(draw, device, optimizer):
    inputs = draw.pick(draw.size(40, 1), 100 + draw.size(300))
    widths = [draw.size(40, 1) for _ in range(draw.pick(2, 1, 3, 5))]
    kind = draw.pick("numbers", "real", "soft") if widths[-1] > 1 else "real"
    layers = [nn.Input(inputs)]
    for units in widths:
        activation = draw.pick("tanh", None, "relu", "sigmoid")
        if len(layers) == len(widths) and kind != "real":
            activation = draw.pick(None, "softmax", "tanh")
        layers.append(nn.Dense(units, activation, use_bias=draw.pick(True, True, False)))
    model = nn.Sequential(layers, seed=0, device=device)
    loss = "mse" if kind == "real" else "cross_entropy"
    model.compile(networks.OPTIMIZERS[optimizer](), loss, ["accuracy"])
    batch = draw.size(device.size(150, 36), 1)
    rows = batch + draw.size(2 * batch)
    x = networks.features(draw.rng, (rows, inputs), draw.pick("float32", "float64")) / 2
    y = networks.targets(draw.rng, rows, widths[-1], kind)
    card = {"multiprocessors": draw.pick(12, 3, 7, 20), "seed": draw.integer(0, 1000)}
    with launches(device, **card) as blocks:
        networks.check_fit(device, model, x, y, batch, rng=draw.rng)
    assert len(blocks) == 2 * device.emulated


# Widths, batch size, and the multiprocessors of the emulated card.
SHAPES = {
    "one block": ((5, 6, 3), 7, 1),
    "rows only": ((6, 9, 7, 3), 22, 6),
    "more owners than quads": ((1, 2), 32, 8),
    "tiles that overhang": ((1501, 21, 5), 7, 8),
    "one tiled layer": ((1200, 10), 10, 8),
    "many rows in a block": ((3, 4, 2), 1100, 2),
    "many classes": ((9, 300), 4, 1),
    "as deep as can be": ((3, *[5] * 12), 8, 2),
}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", SHAPES)
def test_each_kind_of_layout(device, rng, name):
    widths, batch, multiprocessors = SHAPES[name]
    x, y = networks.table(2 * batch + 3, widths[0], widths[-1])
    with launches(device, multiprocessors=multiprocessors) as blocks:
        networks.check_fit(device, make_model(device, widths), x / 4, y, batch, 1, rng=rng)
    if device.emulated:
        assert len(blocks) == 1
        assert (blocks[0] > -(-batch // 4)) == ("til" in name)


@pytest.mark.parametrize(
    ("widths", "batch"),
    [
        ((784, 10), 100),
        ((784, 128, 10), 128),
        ((784, 512, 64, 10), 32),
        ((3072, 100, 10), 50),
        ((54, 100, 7), 200),
        ((32, 64, 64, 64, 3), 4096),
        ((8, 16, 2), 30000),
    ],
)
def test_networks_that_fill_a_card(device, rng, widths, batch):
    if device.emulated:
        pytest.skip("needs a real card")
    x, y = networks.table(5 * batch + 3, widths[0], widths[-1])
    networks.check_fit(device, make_model(device, widths), x, y, batch, rng=rng)


def test_the_order_of_threads_changes_no_bit(device):
    def train(seed):
        with launches(device, multiprocessors=12, seed=seed):
            model.fit(x, y, 10, device.size(50, 1), verbose=0)
            return networks.state(model)

    model = make_model(device, (300, 14, 6, 3))
    x, y = networks.table(45, 300)
    rewind = networks.rewinder(model)
    first = train(0)
    for seed in (1, 2):
        rewind()
        assert_identical(train(seed), first)


def test_a_long_epoch_takes_several_launches(device, rng):
    x, y = networks.table(2 * LAUNCH + 5, 3)
    with launches(device, multiprocessors=1) as blocks:
        networks.check_fit(device, make_model(device, (3, 3)), x, y, 2, 1, rng=rng)
    assert len(blocks) == 2 * device.emulated


@pytest.mark.parametrize("status", ["bad_features", "diverged"])
@pytest.mark.parametrize(
    ("widths", "batch", "step"),
    [
        ((5, 6, 3), 9, 0),
        ((5, 6, 3), 9, 2),
        ((1200, 9, 3), 9, 0),
        ((1200, 9, 3), 9, 2),
        ((1200, 3), 9, 2),
        ((3, 3), 1, LAUNCH - 1),
    ],
)
def test_a_failed_step_changes_nothing_and_is_the_last(device, widths, batch, step, status):
    x, labels = networks.table((step + 3) * batch, widths[0])
    y = np.eye(3, dtype=np.float32)[labels]
    (x if status == "bad_features" else y)[(step + 1) * batch - 1, 2] = np.inf
    x[-1, 0] = np.nan  # never reached
    model = make_model(device, widths, optimizer="momentum")
    expected = reference.Trainer(model)
    expected.epoch(x, y, batch, np.arange(step * batch))
    with launches(device, multiprocessors=9 if batch > 1 else 1) as blocks:
        assert native_epoch(model, device, x, y, batch)[0] == status
    assert bool(blocks) == device.emulated
    for actual, weight in zip(model.get_weights(), expected.weights, strict=True):
        assert_close(actual, weight, 2e-5 if step else 0)


def test_progress_can_stop_an_epoch(device):
    x, y = networks.table(device.size(1_000_000, 20 * LAUNCH), 3)
    reports = []

    def progress(rows):
        reports.append(rows)
        raise KeyboardInterrupt

    model = make_model(device, (3, 3))
    with launches(device, multiprocessors=1), pytest.raises(KeyboardInterrupt):
        native_epoch(model, device, x, y, 1, progress)
    assert reports[0] < len(x) / 2
    assert np.isfinite(model.predict(x[:1])).all()


def test_streams_train_side_by_side(device):
    """Each launch needs most of a card to itself."""

    def train(_):
        with device.xp.cuda.Stream(non_blocking=True):
            model = make_model(device, (x.shape[1], device.size(128, 8), 3))
            model.fit(x, y, 32, device.size(10, 1), verbose=0)
            return model.get_weights()

    x, y = networks.table(device.size(2000, 70), device.size(784, 100))
    alone = train(0)
    with ThreadPoolExecutor(3) as pool:
        for weights in pool.map(train, range(3)):
            assert_identical(weights, alone)


@pytest.mark.parametrize(
    ("setting", "layers", "options", "taken"),
    [
        ("", lambda: [nn.Dense(9, "relu")], {}, False),
        ("auto", lambda: [nn.Dense(9, "relu")], {}, True),
        ("auto", lambda: [nn.Dense(200), nn.Dense(200)], {}, False),
        ("persistent", lambda: [nn.Dense(200), nn.Dense(200)], {}, True),
        ("graph", lambda: [nn.Dense(9, "relu")], {}, False),
        ("persistent", lambda: [nn.Dense(9, "relu")], {"dtype": "float64"}, False),
        ("persistent", lambda: [nn.Dense(9), nn.Rescaling(2)], {}, False),
        ("persistent", lambda: [nn.Dense(4) for _ in range(12)], {}, False),
        ("persistent", lambda: [nn.Dense(300), nn.Dense(300)], {}, False),
    ],
)
def test_other_work_goes_to_the_graph(device, monkeypatch, setting, layers, options, taken):
    if not device.emulated:
        pytest.skip("needs the emulator's record of calls")
    monkeypatch.setenv("FASTNN_CUDA_SCHEDULE", setting)
    model = nn.Sequential([nn.Input(7), *layers(), nn.Dense(3)], device=device, **options)
    model.compile(networks.OPTIMIZERS["sgd"](), "cross_entropy", ["accuracy"])
    with launches(device, multiprocessors=132) as blocks:
        model.fit(*networks.table(64), 64, verbose=0)
    assert bool(blocks) == taken


def test_an_unknown_schedule_is_refused(device, monkeypatch):
    monkeypatch.setenv("FASTNN_CUDA_SCHEDULE", "fast")
    with pytest.raises(ValueError, match="FASTNN_CUDA_SCHEDULE"):
        make_model(device, (7, 3)).fit(*networks.table(), verbose=0)
