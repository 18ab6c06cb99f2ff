"""An epoch on a GPU: groups of steps, the graph that replays them, and the runtime calls."""

import threading

import numpy as np
import pytest

import fastnn as nn
import networks
import reference
from fastnn import _cpu, _gpu
from reference import assert_close, assert_identical

BATCH = 3
GROUP = 32 * BATCH
ROWS = 8 * GROUP + 2 * BATCH + 1  # one direct group, seven replays, and a short group and batch
OBJECTIVE = "cross_entropy", 1, True, False


@pytest.fixture(autouse=True, params=["plain", "fused"])
def fused(request, monkeypatch):
    """Every test runs on the general schedule, in both of its forms."""
    monkeypatch.setenv("FASTNN_CUDA_SCHEDULE", "graph")
    monkeypatch.setenv("FASTNN_CUDA_FUSE", str(int(request.param == "fused")))
    return request.param == "fused"


def make_model(device, dtype="float64"):
    layers = [nn.Input((5,)), nn.Dense(6, "tanh"), nn.Rescaling(0.5, 0.1), nn.Dense(3)]
    model = nn.Sequential(layers, seed=0, device=device, dtype=dtype)
    model.compile(nn.Adam(0.01), "cross_entropy", metrics=["accuracy"])
    return model


@pytest.fixture
def data(rng):
    x = rng.normal(size=(ROWS, 5))
    return x, x[:, :3].argmax(axis=1)


def native_epoch(model, cuda, x, y, seed=None, progress=None):
    """One epoch as the back end leaves it, which `fit` would undo after a failure."""
    gpu, parameters = _gpu.get_gpu(0), model.parameters
    slots = [[gpu.zeros(p.shape, p.dtype) for p in parameters] for _ in range(2)]
    rows = cuda.put(x), cuda.put(y), None, None
    step = "adam", 0.01, 0.9, 0.999, 1e-8, 0, 0
    training = seed, 0, BATCH, step, None, 0, slots, None, progress, 1
    return model._graph.whole.train(gpu.place(), parameters, rows, OBJECTIVE, *training)


def assert_weights(model, expected):
    for actual, weight in zip(model.get_weights(), expected.weights, strict=True):
        assert_close(actual, weight, 1e-11)


@pytest.mark.sanitize
def test_replayed_steps_match_the_reference(cuda, data):
    model = make_model(cuda)
    expected = reference.Trainer(model)
    scores = expected.epoch(*data, BATCH, _cpu.shuffled(ROWS, 7, 0, ROWS))
    status, loss, correct, *_ = native_epoch(model, cuda, *data, seed=7)
    assert status == "ok"
    assert_close(loss / ROWS, scores["loss"], 1e-12)
    assert correct == round(scores["accuracy"] * ROWS)
    assert_weights(model, expected)


@pytest.mark.parametrize("step", [0, 31, 32, 77, 8 * 32 + 1])
@pytest.mark.parametrize("status", ["bad_features", "diverged"])
def test_a_failed_step_changes_nothing_and_is_the_last(cuda, data, step, status):
    x, labels = data
    y = np.eye(3)[labels]
    (x if status == "bad_features" else y)[step * BATCH + 1, 2] = np.inf
    x[-1, 0] = np.nan  # never reached
    model = make_model(cuda)
    expected = reference.Trainer(model)
    expected.epoch(x, y, BATCH, np.arange(step * BATCH))
    assert native_epoch(model, cuda, x, y)[0] == status
    assert_weights(model, expected)


@pytest.mark.parametrize("kind", ["numbers", "soft", "real"])
@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [pytest.param(300, 10, marks=pytest.mark.sanitize), (1, 2), (33, 16), (33, 17), (515, 8)],
)
def test_a_narrow_last_layer(cuda, rng, dtype, inputs, outputs, kind):
    layers = [nn.Input(4), nn.Dense(inputs, "tanh"), nn.Dense(outputs, "tanh")]
    model = nn.Sequential(layers, device=cuda, dtype=dtype.name, seed=0)
    model.compile(nn.SGD(0.03), "mse" if kind == "real" else "cross_entropy", ["accuracy"])
    x, y = networks.features(rng, (12, 4), "float32"), networks.targets(rng, 12, outputs, kind)
    networks.check_fit(cuda, model, x, y, batch_size=7, epochs=1, rng=rng)


@pytest.mark.parametrize("precision", [None, "tf32"])
@pytest.mark.parametrize("outputs", [10, 20])
def test_overlapping_steps_equal_steps_taken_one_by_one(cuda, rng, precision, outputs):
    width, batch, steps = cuda.size((512, 128, 200), (12, 4, 4))
    x, y = map(cuda.put, networks.table(batch * steps, width, outputs))

    def build():
        layers = [nn.Dense(width, "relu"), nn.Dense(width, "relu"), nn.Dense(outputs)]
        model = nn.Sequential(layers, seed=0, device=cuda, precision=precision)
        model.compile(nn.SGD(0.01, momentum=0.9), "cross_entropy")
        return model

    together, apart = build(), build()
    together.fit(x, y, batch_size=batch, shuffle=False, verbose=0)
    for first in range(0, len(x), batch):
        apart.train_on_batch(x[first : first + batch], y[first : first + batch])
    assert_identical(together.get_weights(), apart.get_weights())


def test_progress_can_stop_an_epoch(cuda, rng):
    x = rng.normal(size=(cuda.size(2_000_000, 200_000), 5))
    reports = []

    def progress(rows):
        reports.append(rows)
        if len(reports) == 2:
            raise KeyboardInterrupt

    model = make_model(cuda)
    with pytest.raises(KeyboardInterrupt):
        native_epoch(model, cuda, x, np.zeros(len(x), np.int64), progress=progress)
    assert 0 <= reports[0] <= reports[1] < len(x)
    assert np.isfinite(model.predict(x[:1])).all()


def test_threads_record_graphs_side_by_side(cuda, data):
    def train(results):
        model = make_model(cuda, "float32")
        model.fit(*data, batch_size=BATCH, epochs=cuda.size(20, 1), verbose=0)
        results.append(model.get_weights())

    alone, together = [], []
    train(alone)
    threads = [threading.Thread(target=train, args=(together,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(together) == 3
    for weights in together:
        assert_identical(weights, alone[0])


# The order of calls, as the emulator's runtime records it.


@pytest.fixture
def record(cuda):
    if not cuda.emulated:
        pytest.skip("needs the emulator's record of calls")
    import emulator

    def run(network, entry, *arguments):
        """The calls that `network.entry` makes, with its requests for memory among them."""
        device, stream, allocate = _gpu.get_gpu(0).place()
        calls = []

        def noted(size):
            calls.extend([*emulator.calls(), emulator.runtime.Call("allocate", {"bytes": size})])
            return allocate(size)

        emulator.calls()
        getattr(network, entry)((device, stream, noted), *arguments)
        return calls + emulator.calls()

    return run


@pytest.mark.parametrize("legacy", [True, False])
def test_order_of_calls_in_an_epoch(cuda, data, record, legacy, fused):
    stream = cuda.xp.cuda.Stream.null if legacy else cuda.xp.cuda.Stream(non_blocking=True)
    with stream:
        model = make_model(cuda)
        rows = *map(cuda.put, data), None, None
        training = 0, 0, BATCH, ("sgd", 0.1, 0, 0, 0, 0, 0), None, 0, [], None, None, 1
        calls = record(model._graph.whole, "train", model.parameters, rows, OBJECTIVE, *training)
    names = [call.name for call in calls]
    begin, end = names.index("cudaStreamBeginCapture"), names.index("cudaStreamEndCapture")
    launch = "cudaLaunchKernelEx"

    # Memory is taken once, and the card has a first group to work on while the graph is recorded.
    assert names.count("allocate") == 1
    assert names.index("allocate") < names.index(launch) < begin
    # A step is two products forward and three back, the map both ways, and the loss.
    # The head stands for three of those.
    assert calls[end].details["nodes"] == str(1 + 32 * (6 if fused else 8) + 1)
    assert names.count("cudaGraphLaunch") == 7

    # Only the recording is on a stream of its own, which is released with the graph.
    ours = {calls[begin].details["stream"]}
    assert ours.isdisjoint({"0", str(stream.ptr)})
    for position, call in enumerate(calls):
        if call.name in (launch, "cudaGraphLaunch", "cudaMemsetAsync", "cudaMemcpyAsync"):
            assert call.details["stream"] in (ours if begin < position < end else {str(stream.ptr)})
    for name in ("cudaStreamDestroy", "cudaGraphDestroy", "cudaGraphExecDestroy"):
        assert names.count(name) == 1
    assert names.count("cudaEventDestroy") == names.count("cudaEventCreateWithFlags")

    # Results come back once, after all else.
    assert names.count("cudaMemcpyAsync") == names.count("cudaStreamSynchronize") == 1
    assert launch not in names[names.index("cudaMemcpyAsync") :]


def test_memory_to_predict_does_not_grow_with_the_rows(cuda, record):
    model = nn.Sequential([nn.Input((1,)), nn.Dense(2), nn.Dense(1)], device=cuda)
    taken = []
    for rows in (2 * 16384 + 1, 4 * 16384 + 1):
        x = cuda.put(np.ones((rows, 1), np.float32))
        calls = record(model._graph.whole, "predict", model.parameters, x, x.copy())
        taken.append([call.details["bytes"] for call in calls if call.name == "allocate"])
    assert len(taken[0]) == 1
    assert taken[0] == taken[1]


def test_an_operation_only_enqueues(cuda, record):
    x, labels = cuda.put(np.zeros((5, 4))), cuda.put(np.zeros(5, np.int64))
    calls = record(_gpu.get_gpu(0).native, "loss", OBJECTIVE, x, labels, None, x)
    work = [call.name for call in calls if "stream" in call.details]
    assert work == ["cudaLaunchKernelEx"]
