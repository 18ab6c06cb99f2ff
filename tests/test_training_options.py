"""Losses, weights, metrics, optimizers, schedules, penalties and clipping in each schedule.

Each is compared with the NumPy trainer alone and with the others, and with finite differences.
"""

from typing import NamedTuple

import numpy as np
import pytest

import fastnn as nn
import reference
from devices import CPU
from fastnn.optimizers import schedules
from networks import OPTIMIZERS, assert_same_state, check_fit, randomise, rewinder, state
from reference import assert_close, finite_differences
from strategies import seeded
from workloads import CASES, Case


def quartic(y_true, y_pred):
    error = y_pred - y_true
    return error * error * error * error / 8, error * error * error / 2


# Each loss, with its last activation and a way to draw targets of a shape.
LOSSES = {
    "binary": ("binary_crossentropy", "sigmoid", lambda rng, shape: rng.random(shape) ** 2),
    "perceptron": ("perceptron", "step", lambda rng, shape: rng.integers(2, size=shape)),
    "mse": ("mse", None, lambda rng, shape: rng.normal(size=shape)),
    "mae": ("mae", "tanh", lambda rng, shape: rng.normal(size=shape)),
    "huber": (nn.Huber(0.7), None, lambda rng, shape: rng.normal(size=shape)),
    "poisson": ("poisson", "exponential", lambda rng, shape: rng.poisson(1.5, shape)),
    "own": (quartic, "sigmoid", lambda rng, shape: rng.normal(size=shape)),
}


class Options(NamedTuple):
    """Changes to a Case."""

    loss: str | None = None
    optimizer: str | None = None
    weighted: bool = False
    errors: bool = False
    scheduled: bool = False
    clipped: bool = False
    l1: float = 0.0
    l2: float = 0.0
    dropout: bool = False
    frozen: bool = False

    @property
    def is_smoothed(self):
        """Whether these bring so many kinks of their own that relu's are left out."""
        return bool(self.l1) or self.loss in ("mae", "perceptron")

    def make(self, case, device, dtype, rng):
        """The compiled model, x, y and the rows' weights."""
        plain, x, y = case.make(device, dtype, rng)
        layers = [nn.Input(x.shape[1:]), *self._layers(plain.layers)]
        model = nn.Sequential(layers, seed=1, device=device, dtype=dtype)
        loss = plain.loss
        if self.loss:
            loss, _, draw = LOSSES[self.loss]
            y = draw(rng, (len(x), *model.output_shape[1:])).astype(np.float32)
        optimizer = OPTIMIZERS[self.optimizer or case.optimizer]()
        if self.scheduled:
            rate = optimizer.learning_rate
            optimizer.learning_rate = schedules.CosineDecay(
                rate / 3, 4, 0.2, warmup_target=rate, warmup_steps=2
            )
        model.compile(optimizer, loss, ["accuracy", *["mse", "mae"] * self.errors])
        weights = None
        if self.weighted:
            weights = np.float32(rng.uniform(0, 2, len(x)) * (np.arange(len(x)) % 5 != 1))
        if self.clipped:  # near a usual norm, so that only some steps are clipped
            first = x[: case.batch_size], y[: case.batch_size]
            scores = reference.Trainer(randomise(model, rng)).train_on_batch(*first)
            optimizer.global_clipnorm = 0.9 * scores["gradient_norm"] or 1
        return model, x, y, weights

    def _layers(self, plain):
        dense = [layer for layer in plain if isinstance(layer, nn.Dense)]
        for layer in plain:
            config = layer.get_config()
            if layer in dense:
                if self.is_smoothed and config["activation"] in ("relu", "leaky_relu"):
                    config["activation"] = "tanh"
                if self.l1 or self.l2:
                    config["kernel_regularizer"] = nn.L1L2(self.l1, self.l2)
                if layer is dense[-1] and self.loss:
                    config["activation"] = LOSSES[self.loss][1]
                if layer is dense[-1] and self.dropout:
                    yield nn.Dropout(0.25)
                if self.frozen and len(dense) > 1 and layer is dense[-2]:
                    config["trainable"] = False
            yield type(layer)(**config)

    def check(self, case, device, dtype, rng, epochs=1):
        model, x, y, weights = self.make(case, device, dtype, rng)
        # A weight near 0 is far more exact than a sum near 0.
        margin = 1e-7 if self.l1 and self.loss not in ("mae", "perceptron") else 1e-6
        options = {"sample_weight": weights, "margin": margin if self.is_smoothed else 5e-6}
        return check_fit(device, model, x, y, case.batch_size, epochs, rng=rng, **options)


ALONE = {
    **{name: Options(name, errors=True) for name in LOSSES if name != "mse"},
    "errors": Options(errors=True),
    "weights": Options(weighted=True),
    "rmsprop": Options(optimizer="rmsprop"),
    "adamw": Options(optimizer="adamw"),
    "schedule": Options(scheduled=True),
    "clipping": Options(clipped=True),
    "l1": Options(l1=1e-4),
    "l2": Options(l2=1e-3),
}
_ALL = Options(weighted=True, errors=True, scheduled=True, l2=1e-3, dropout=True)
COMBINED = {
    "fused": _ALL._replace(optimizer="adamw", l1=1e-4),
    "clipped": _ALL._replace(loss="binary", optimizer="rmsprop", clipped=True, l1=1e-4),
    "own, frozen": _ALL._replace(loss="own", optimizer="adam", clipped=True, frozen=True),
}
PLAIN = [name for name, case in CASES.items() if type(case) is Case]
FEW = ["sparse floats", "large layers", "table", "narrow, large batches"]


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("option", ALONE)
def test_each_option_in_each_cpu_schedule(rng, name, option):
    assert ALONE[option].check(CASES[name], CPU, "float32", rng) < 0.02


@pytest.mark.sanitize
@pytest.mark.parametrize("options", COMBINED)
def test_options_together_in_slices(rng, options):
    case = CASES["sparse bytes"]._replace(rows=140)
    assert COMBINED[options].check(case, CPU, "float64", rng) < 0.02


@pytest.mark.parametrize("option", ALONE)
def test_each_option_on_each_device(device, dtype, rng, option):
    case = CASES["table"].on(device)
    assert ALONE[option].check(case, device, dtype, rng, device.size(2, 1)) < 0.02


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("options", COMBINED)
def test_options_together(device, rng, name, options):
    dtype = "float64" if options == "fused" else "float32"
    assert COMBINED[options].check(CASES[name].on(device), device, dtype, rng) < 0.02


@seeded(40, 10)
def test_random_options(draw, device, dtype):
    widths = [draw.size(70, 2) for _ in range(draw.pick(3, 2, 4))]
    batch_size = draw.size(device.size(150, 40), 1)
    case = Case(
        widths,
        draw.pick("relu", "tanh"),
        2 * batch_size + draw.integer(1, batch_size),
        batch_size,
        draw.pick(*OPTIMIZERS),
        draw.pick("numbers", "soft"),
        density=draw.pick(1, 0.1),
    )
    switches = "weighted", "errors", "scheduled", "clipped", "dropout", "frozen"
    options = Options(draw.pick(None, *LOSSES), l1=draw.pick(0, 1e-3), l2=draw.pick(0, 1e-2))
    options = options._replace(**{name: draw.pick(False, True) for name in switches})
    options.check(case, device, dtype, draw.rng, epochs=2)


@pytest.mark.parametrize("loss", [None, *LOSSES])
@pytest.mark.parametrize("clipped", [False, True])
def test_a_step_follows_the_slope_of_the_reported_loss(device, rng, loss, clipped):
    options = Options(loss, weighted=True, l1=0.01, l2=0.03)
    model, x, y, weights = options.make(Case((3, 4, 2), "tanh", 9, 9, "sgd"), device, "f8", rng)
    start = randomise(model, rng).get_weights()

    def reported():
        model.set_weights(start)
        return model.evaluate(x, y, sample_weight=weights).loss

    slopes = [finite_differences(reported, weight) for weight in start]
    norm = np.sqrt(sum((slope**2).sum() for slope in slopes))
    reported()
    model.optimizer = nn.SGD(1, global_clipnorm=norm / 4 if clipped else None)
    model.train_on_batch(x, y, weights)
    for before, after, slope in zip(start, model.get_weights(), slopes, strict=True):
        assert_close(before - after, slope / (4 if clipped else 1), 1e-8)


@pytest.mark.parametrize("name", FEW)
@pytest.mark.parametrize("options", COMBINED)
def test_a_failed_epoch_is_undone_and_a_second_fit_continues(device, rng, name, options):
    case = CASES[name].on(device)
    model, x, y, weights = COMBINED[options].make(case, device, "float32", rng)
    rewind, spoiled = rewinder(model), x.copy()
    spoiled[-1, -1] = np.nan

    def fit(x, epochs, **more):
        return model.fit(x, y, case.batch_size, epochs, 0, sample_weight=weights, **more).history

    whole, expected = fit(x, 3, validation_split=0.1), state(model)
    rewind()
    first = fit(x, 1, validation_split=0.1)
    with pytest.raises(ValueError, match="x holds nan"):
        fit(spoiled, 1, shuffle=False)
    second = fit(x, 2, validation_split=0.1)
    assert_same_state(model, expected)
    assert {key: first[key] + second[key] for key in first} == whole


@pytest.mark.parametrize("name", FEW)
def test_the_gradients_norm_is_measured_without_clipping(device, dtype, rng, name):
    case = CASES[name].on(device)
    model, x, y, _ = Options(optimizer="sgd", l2=1e-3).make(case, device, dtype, rng)
    expected = reference.Trainer(model).epoch(x, y, case.batch_size)["gradient_norm"]
    rewind, watch = rewinder(model), [nn.callbacks.StopAtVanishingGradient(0)]

    def compute():
        history = rewind().fit(x, y, case.batch_size, 1, 0, watch, shuffle=False).history
        return np.array(history["gradient_norm"])

    for norms in device.each_schedule(compute, dtype):
        assert_close(norms, [expected], 100 * reference.eps(dtype) * expected)


def test_a_trainer_takes_a_stream_and_a_table_of_steps(device, rng):
    """Step s gets its own rate, epsilon and factor on the penalties."""
    case = Case((5, 6, 3), "tanh", 30, 4, "rmsprop")
    model, x, y, _ = Options(l2=0.1).make(case, device, "float64", rng)
    exact, table = reference.Trainer(model), rng.uniform(0.01, 0.1, (8, 3)) * [1, 1, 20]
    configs = [config for _, config, weights in exact._steps if weights]
    trainer = model._trainer(model._graph)

    def edit(steps, taken):
        assert_close(steps, np.tile([1e-3, 1e-4, 1], (len(steps), 1)))
        steps[:] = table[taken : taken + len(steps)]

    trainer.edit_steps = edit
    parts = slice(0, 12), slice(12, 16), slice(16, 30)
    with model._device:
        scores = trainer.train((model._read_labelled(x[p], y[p])[0] for p in parts), 4)

    loss = 0
    for step, (exact.optimizer.learning_rate, exact.optimizer.epsilon, factor) in enumerate(table):
        for config in configs:
            config["kernel_regularizer"] = nn.L2(0.1 * factor)
        rows = slice(4 * step, 4 * step + 4)
        loss += exact.train_on_batch(x[rows], y[rows])["loss"] * len(x[rows]) / 30
    assert_close(scores["loss"], loss, 1e-12)
    for weight, expected in zip(model.get_weights(), exact.weights, strict=True):
        assert_close(weight, expected, 1e-12)
