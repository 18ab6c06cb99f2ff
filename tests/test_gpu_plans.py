"""What must change from step to step inside a replayed graph, and plans that leave the fused path.

The CPU back end, which other tests hold against NumPy, is the reference for whole epochs here.
"""

import numpy as np
import pytest

from native_networks import Native, dense
from reference import assert_close, assert_identical, mse
from strategies import seeded

BATCH = 2
ROWS = (4 * 32 + 2) * BATCH + 1  # one direct group, three replays, and a short group and batch
STEPS = -(-ROWS // BATCH)
PENALTY = 1e-3, 1e-2
RULES = "sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw"
LOSSES = "cross_entropy", "binary_crossentropy", "perceptron", "mse", "mae", "huber", "poisson"
MSE = "mse", 1, False, False
TANH = "activation", "tanh"


@pytest.fixture(autouse=True, params=["plain", "opted in"])
def schedule(request, monkeypatch):
    """The persistent kernel and the fused head must decline what they do not cover."""
    opted_in = request.param == "opted in"
    monkeypatch.setenv("FASTNN_CUDA_SCHEDULE", "persistent" if opted_in else "graph")
    monkeypatch.setenv("FASTNN_CUDA_FUSE", str(int(opted_in)))


@pytest.fixture
def device(cuda):
    return cuda


def step_of(rule):
    return rule, 0.01, 0.9, 0.99, 1e-3, 0.1, 3


def assert_as_on_the_cpu(cuda, dtype, inputs, layers, run):
    """`run` takes a Native and returns an outcome."""
    gpu, cpu = (Native(device, dtype, inputs, layers) for device in (cuda, "cpu"))
    (status, *scores), (expected_status, *expected) = run(gpu), run(cpu)
    assert status == expected_status == "ok"
    tolerance = 1e-10 if dtype == "float64" else 1e-4
    assert_close(scores, expected, tolerance * (1 + np.abs(expected)), "the scores")
    for actual, array in zip(gpu.state(), cpu.state(), strict=True):
        assert_close(actual, array, tolerance * (1 + np.abs(array)))


def mixed_rows(rng, rows):
    """A positive number and two ids."""
    return np.hstack([rng.uniform(1, 2, (rows, 1)), rng.integers(0, 5, (rows, 2))])


EVERY_STAGE = [
    ("normalization", np.array([[0.3, 0, 0], [2, 1, 1], [1, 0, 0]]), "log"),
    ("embedding", 5, 3, [False, True, True], False, PENALTY),
    dense(8, penalty=PENALTY),
    ("activation", "gelu"),
    ("dropout", 0.25),
    dense(3, positions=2),
    TANH,
    ("layer_normalization", 2, 1e-2, False),
    ("softmax", 2),
    dense(4, frozen=True, penalty=PENALTY),
    dense(3),
]


@pytest.mark.parametrize("clip_norm", [0, 0.3])
def test_replayed_steps_draw_their_own_noise_and_rates(cuda, rng, clip_norm):
    x, y, weights = mixed_rows(rng, ROWS), rng.integers(0, 3, ROWS), rng.random(ROWS)
    table = rng.uniform(0.5, 2, (STEPS, 3)) * [0.01, 1e-3, 1]
    objective = "cross_entropy", 1, True, True
    options = {"weights": weights, "seed": 4, "schedule": table, "clip_norm": clip_norm}
    assert_as_on_the_cpu(
        cuda,
        "float64",
        3,
        EVERY_STAGE,
        lambda native: native.train(x, y, objective, BATCH, step_of("adamw"), **options),
    )


@pytest.mark.sanitize
@pytest.mark.parametrize("loss", ["cross_entropy", "binary_crossentropy"])
def test_every_stage_in_a_few_steps(cuda, rng, loss):
    x, y, weights = mixed_rows(rng, 7), rng.random((7, 3)), rng.random(7)
    objective = loss, 1, True, True

    def run(native):
        table = np.array([[0.01, 1e-3, 2], [0.02, 1e-2, 0.5]])
        native.train(x, y, objective, 4, step_of("adam"), schedule=table, clip_norm=0.1)
        return native.evaluate(x, y, objective, weights)

    assert_as_on_the_cpu(cuda, "float64", 3, EVERY_STAGE, run)


def draw_layers(draw, inputs):
    layers, width = [], inputs
    for _ in range(draw.pick(1, 2, 3)):
        positions = draw.pick(1, 1, 1, 2) if width % 2 == 0 else 1
        units, frozen = draw.pick(4, 3, 8, 18), draw.pick(False, False, False, True)
        penalty = draw.pick((0, 0), (0, 0), (0, 0), PENALTY)
        bias = draw.pick(True, False)
        layers += [dense(units, bias=bias, positions=positions, frozen=frozen, penalty=penalty)]
        layers += [("activation", draw.pick("tanh", "linear", "leaky_relu", "sigmoid", "silu"))]
        extras = ("dropout", 0.3), ("layer_normalization", positions, 0.1, frozen)
        layers += draw.pick([], [], [], *([extra] for extra in extras))
        width = units * positions
    return layers, width


@pytest.mark.parametrize("loss", LOSSES)
@seeded(usual=40, emulated=10)
def test_random_plans(draw, device, dtype, loss):
    inputs, rows, rng = draw.pick(6, 1, 9), 11, draw.rng
    layers, outputs = draw_layers(draw, inputs)
    if loss == "poisson":
        layers += [("activation", "exponential")]
    x, y = rng.normal(size=(rows, inputs)), rng.random((rows, outputs))
    if loss == "cross_entropy" and draw.pick(True, False):
        y = y.argmax(axis=1)
    objective = loss, 0.4, draw.pick(False, True), draw.pick(False, False, True)
    step, batch = step_of(draw.pick(*RULES)), draw.pick(4, 11, 5)
    options = {
        "weights": draw.pick(None, None, rng.integers(0, 3, rows) / 2),
        "schedule": draw.pick(None, rng.uniform(0.5, 2, (3, 3)) * [0.01, 1e-3, 1]),
        "clip_norm": draw.pick(0, 0, 0, 0.05, np.inf),
    }
    assert_as_on_the_cpu(
        device,
        dtype,
        inputs,
        layers,
        lambda native: native.train(x, y, objective, batch, step, seed=1, **options),
    )


def test_a_weight_of_zero_cancels_a_loss_that_overflows(cuda):
    x, y, weights = np.ones((2, 1)), np.array([[1e30], [1.0]]), np.array([0.0, 2.0])
    assert_as_on_the_cpu(
        cuda, "float32", 1, [dense(1)], lambda native: native.train(x, y, MSE, 2, weights=weights)
    )


def test_more_parameters_than_one_launch_takes_and_one_that_outgrows_its_blocks(cuda, rng):
    layers = [dense(3, penalty=PENALTY), TANH] * 17 + [dense(cuda.size(300_000, 9000)), dense(2)]
    x, y = rng.normal(size=(3, 3)), rng.normal(size=(3, 2))
    assert_as_on_the_cpu(
        cuda, "float64", 3, layers, lambda native: native.train(x, y, MSE, 2, clip_norm=0.5)
    )


@pytest.fixture
def small_card(cuda):
    """With two multiprocessors, the warpgroup kernel takes products small enough to emulate."""
    if not cuda.emulated:
        yield
        return
    import emulator

    with emulator.configured(multiprocessors=2):
        yield


@pytest.mark.usefixtures("small_card")
@pytest.mark.parametrize("clip_norm", [0, np.inf])
def test_packed_copies_follow_stored_updates_and_changes_of_shape(cuda, rng, clip_norm):
    """Large products keep converted copies of their operands between steps."""
    width, batch = cuda.size((2044, 2048), (252, 256))  # rows that need padding
    layers = [dense(2 * width, penalty=PENALTY), TANH, dense(width, positions=2), dense(width)]
    x, y = rng.normal(size=(2, 2 * batch, width))
    together, apart = (Native(cuda, "float32", width, layers, "bf16") for _ in range(2))
    exact = Native("cpu", "float64", width, layers)
    before = exact.weights()
    for native in together, exact:
        assert native.train(x, y, MSE, batch, clip_norm=clip_norm)[0] == "ok"
    for half in slice(batch), slice(batch, None):
        apart.train(x[half], y[half], MSE, batch, clip_norm=clip_norm)
    assert_identical(together.weights(), apart.weights())
    for actual, expected, start in zip(together.weights(), exact.weights(), before, strict=True):
        assert_close(actual, expected, 0.05 * np.abs(expected - start).max())


@pytest.mark.parametrize("step", [0, 33])
@pytest.mark.parametrize("fault", ["id", "logarithm", "loss", "penalty", "norm"])
def test_a_failed_step_changes_nothing_and_is_the_last(cuda, rng, step, fault):
    rows = 36 * BATCH
    x, y, table = mixed_rows(rng, rows), rng.normal(size=(rows, 2)), np.full((36, 3), 0.01)
    at = step * BATCH + 1
    array, index, value = {
        "id": (x, (at, 1), 5),
        "logarithm": (x, (at, 0), 0),
        "loss": (y, (at, 0), np.inf),
        "penalty": (table, (step, 2), np.inf),
        "norm": (table, (step, 2), 1e200),  # the penalty is finite, but not its gradient's square
    }[fault]
    array[index] = value
    x[-1, 2] = -1  # never reached
    failing, expected = (Native(cuda, "float64", 3, [*EVERY_STAGE[:2], dense(2)]) for _ in range(2))
    options = {"schedule": table, "clip_norm": 1 if fault == "norm" else 0}
    status = failing.train(x, y, MSE, BATCH, step_of("adam"), **options)[0]
    assert status == ("bad_features" if array is x else "diverged")
    if step:
        expected.train(x[: at - 1], y[: at - 1], MSE, BATCH, step_of("adam"), **options)
    assert_identical(failing.state(), expected.state())


@pytest.mark.parametrize(
    ("layers", "options", "added"),
    [
        ([dense(4)], {"weights": np.ones(2), "schedule": np.ones((1, 3))}, 0),
        ([dense(4, frozen=True)], {}, -2),
        ([dense(4), ("dropout", 0.5)], {}, 2),
        ([dense(4), ("activation", "gelu")], {}, 2),
        ([dense(4), ("layer_normalization", 1, 0.1, False)], {}, 4 + 2 + 1),
        ([("embedding", 2, 4, [True])], {}, (1 + 5 + 1) - 2),
        ([dense(4, penalty=PENALTY)], {}, 1 + 1),
        ([dense(4)], {"clip_norm": 1}, 2 + 1),
    ],
)
def test_launches_that_a_feature_adds(cuda, layers, options, added):
    if not cuda.emulated:
        pytest.skip("needs the emulator's record of calls")
    import emulator

    def launches(layers, **options):
        # Too wide for the fused head, and float64 rules out the persistent kernel.
        native = Native(cuda, "float64", 1, [*layers, dense(17)])
        emulator.calls()
        native.train(np.ones((2, 1)), np.ones((2, 17)), MSE, 2, **options)
        return sum(call.name == "cudaLaunchKernelEx" for call in emulator.calls())

    assert launches(layers, **options) == launches([dense(4)]) + added


def test_two_embeddings_in_a_row(cuda, rng):
    """The first one's gradient passes through the second, which shares its workspace."""
    layers = [("embedding", 5, 2, [False, True, False]), ("embedding", 5, 3, [False] * 3 + [True])]
    x, y = mixed_rows(rng, 9), rng.normal(size=(9, 6))
    assert_as_on_the_cpu(cuda, "float64", 3, layers, lambda native: native.train(x, y, MSE, 4))


OWN_LAYERS = [*EVERY_STAGE[:5], dense(2), TANH]


@pytest.mark.parametrize("metrics", [False, pytest.param(True, marks=pytest.mark.sanitize)])
def test_an_own_loss_trains_as_the_same_built_in_one(cuda, rng, metrics):
    x, y = mixed_rows(rng, 11), rng.normal(size=(11, 2))
    own, built_in = (Native(cuda, "float64", 3, OWN_LAYERS) for _ in range(2))
    options = {"batch": 4, "step": step_of("rmsprop"), "seed": 2, "clip_norm": 0.5}
    expected = built_in.train(x, y, ("mse", 1, metrics, metrics), **options)
    options["own_loss"] = lambda rows, outputs: mse(outputs, y[rows])
    status, *scores = own.train(x, y if metrics else None, ("own", 1, metrics, metrics), **options)
    assert status == "ok"
    assert_close(scores, expected[1:], 1e-12)
    for actual, array in zip(own.state(), built_in.state(), strict=True):
        assert_close(actual, array, 1e-12)


@pytest.mark.parametrize("status", ["bad_features", "diverged"])
def test_an_own_loss_is_not_called_after_a_failure(cuda, rng, status):
    x, y, seen = mixed_rows(rng, 8), rng.normal(size=(8, 2)), []
    (x if status == "bad_features" else y)[3, 1] = np.nan

    def loss(rows, outputs):
        seen.extend(rows)
        return mse(outputs, y[rows])

    failing, expected = (Native(cuda, "float64", 3, OWN_LAYERS) for _ in range(2))
    objective = "own", 1, False, False
    assert failing.train(x, None, objective, 2, own_loss=loss)[0] == status
    assert seen == ([0, 1] if status == "bad_features" else [0, 1, 2, 3])
    expected.train(x[:2], None, objective, 2, own_loss=loss)
    assert_identical(failing.state(), expected.state())
