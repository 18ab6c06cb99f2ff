"""Learning-rate schedules: their values, and their use in each kind of step."""

import copy
import math
import pickle
import sys

import numpy as np
import pytest

import fastnn as nn
from fastnn.optimizers import schedules as s
from networks import assert_same_state, classifier, state, table
from reference import assert_close

COS = (1 + math.cos(math.pi / 4)) / 2
# Each schedule, with its rates at some steps, worked out by hand.
KNOWN = {
    "exponential": (s.ExponentialDecay(2, 4, 0.25), {0: 2, 2: 1, 4: 0.5, 8: 0.125, 10**9: 0}),
    "staircase": (s.ExponentialDecay(2, 4, 0.25, True), {0: 2, 3: 2, 4: 0.5, 7: 0.5, 8: 0.125}),
    "inverse": (s.InverseTimeDecay(3, 4, 2), {0: 3, 2: 1.5, 4: 1}),
    "inverse staircase": (s.InverseTimeDecay(3, 4, 2, staircase=True), {3: 3, 4: 1, 7: 1}),
    "piecewise": (s.PiecewiseConstantDecay([2, 5], [3, 2, 1]), {0: 3, 2: 3, 3: 2, 5: 2, 6: 1}),
    "linear": (s.PolynomialDecay(3, 4, 1), {0: 3, 1: 2.5, 4: 1, 99: 1}),
    "square": (s.PolynomialDecay(5, 4, 1, power=2), {0: 5, 2: 2, 5: 1}),
    "cosine": (s.CosineDecay(2, 8), {0: 2, 2: 2 * COS, 4: 1, 8: 0, 12: 0}),
    "cosine floor": (s.CosineDecay(2, 8, alpha=0.25), {0: 2, 4: 1.25, 8: 0.5, 16: 0.5}),
    "cosine warm-up": (
        s.CosineDecay(1, 8, 0.5, warmup_target=3, warmup_steps=4),
        {0: 1, 1: 1.5, 4: 3, 8: 2.25, 12: 1.5, 20: 1.5},
    ),
    "warm-up": (s.Warmup(2, 4), {0: 0.5, 2: 1.5, 3: 2, 50: 2}),
    "warm-up of a schedule": (s.Warmup(s.PolynomialDecay(3, 4, 1), 4), {1: 1.25, 4: 1}),
}
each_schedule = pytest.mark.parametrize(("schedule", "rates"), KNOWN.values(), ids=KNOWN)


def rates_in_fit(device, schedule, steps, epochs=1):
    """Row i alone moves weight i, and under MAE by exactly its step's rate."""
    layers = [nn.Input(steps), nn.Dense(1, use_bias=False, kernel_initializer="zeros")]
    model = nn.Sequential(layers, dtype="float64", device=device)
    model.compile(nn.SGD(schedule), "mae")
    found = []
    for _ in range(epochs):
        model.set_weights([np.zeros((steps, 1))])
        model.fit(np.eye(steps), np.ones(steps), 1, verbose=0, shuffle=False)
        found += list(model.get_weights()[0][:, 0])
    return found


@each_schedule
def test_known_rates(schedule, rates):
    rebuilt = type(schedule)(**schedule.get_config())
    for each in schedule, rebuilt, pickle.loads(pickle.dumps(schedule)):
        assert_close([each(step) for step in rates], list(rates.values()), 1e-15)
    assert_close(schedule(np.array([list(rates)])), [list(rates.values())], 1e-15)


@each_schedule
def test_every_step_of_fit_gets_exactly_its_rate(device, schedule, rates):
    assert rates_in_fit(device, schedule, 11, epochs=2) == [schedule(step) for step in range(22)]


def test_a_function_is_called_once_for_each_step(device):
    asked = []

    def schedule(step):
        asked.append(step)
        return np.float32(step)

    assert rates_in_fit(device, schedule, 5, epochs=2) == asked == list(range(10))
    assert nn.SGD(schedule).get_config()["learning_rate"] is schedule
    assert len(asked) == 10
    assert {type(step) for step in asked} == {int}


def test_a_subclass_keeps_its_own_call():
    class Halved(s.CosineDecay):
        def __call__(self, step):
            return super().__call__(step) / 2

    class Own(s.LearningRateSchedule):
        def __call__(self, step):
            return 1 if step < 2 else 3

    assert_close(rates_in_fit("cpu", Halved(2, 2), 3), [1, 0.5, 0], 1e-15)
    assert rates_in_fit("cpu", s.Warmup(Own(), 2), 3) == [0.5, 1, 3]


def test_a_built_in_schedule_costs_no_python_call_per_step():
    def calls(batch_size):
        model, events = classifier(), []
        model.compile(nn.Adam(s.Warmup(s.CosineDecay(0.01, 90), 5)), "cross_entropy")
        data = table(600)
        model.fit(*data, verbose=0)
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            model.fit(*data, batch_size, verbose=0)
        finally:
            sys.setprofile(None)
        return events.count("call")

    assert calls(1) < calls(300) + 50


def test_single_steps_follow_the_schedule_as_fit_does(device):
    schedule, (x, y) = s.ExponentialDecay(0.05, 2, 0.7), table(48)
    fitted, stepped, looped = models = [classifier(device, dtype="float64") for _ in range(3)]
    for model in models:
        model.compile(nn.Adam(schedule), "cross_entropy")
    fitted.fit(x, y, 8, verbose=0, shuffle=False)
    for step, rows in enumerate(np.split(np.arange(48), 6)):
        assert stepped.optimizer.learning_rate == schedule(step)
        stepped.train_on_batch(x[rows], y[rows])
        logits = looped.forward(x[rows], logits=True)
        looped.backward(nn.ops.softmax_cross_entropy_backward(logits, y[rows]))
        looped.optimizer.step(looped.parameters, looped.gradients)
    for model in stepped, looped:
        for weight, expected in zip(model.get_weights(), fitted.get_weights(), strict=True):
            assert_close(weight, expected, 1e-12)


def test_a_number_replaces_a_schedule():
    optimizer = nn.SGD(schedule := s.Warmup(1, 4))
    assert (optimizer.schedule, optimizer.learning_rate) == (schedule, 0.25)
    assert optimizer.get_config()["learning_rate"] is schedule
    optimizer.learning_rate = 2
    assert (optimizer.schedule, optimizer.learning_rate) == (None, 2)


@pytest.mark.parametrize(
    ("rate", "error"), [(-1, ValueError), (np.nan, ValueError), (None, TypeError)]
)
def test_a_bad_rate_undoes_its_epoch(device, rate, error):
    model, (x, y) = classifier(device), table()
    model.compile(nn.Adam(lambda step: rate if step == 7 else 0.01), "cross_entropy")
    twin = copy.deepcopy(model)
    with pytest.raises(error, match=f"gives {rate}.* for step 7"):
        model.fit(x, y, 10, epochs=3, verbose=0)
    twin.fit(x, y, 10, verbose=0)
    assert_same_state(model, twin)

    for _ in range(2):
        model.train_on_batch(x, y)
    before = state(model)
    with pytest.raises(error, match="for step 7"):
        model.train_on_batch(x, y)
    assert_same_state(model, before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: s.ExponentialDecay(1, 0, 0.5), "decay_steps must be above 0"),
        (lambda: s.InverseTimeDecay(-1, 1, 0.5), "initial_learning_rate"),
        (lambda: s.PiecewiseConstantDecay([1, 2], [1, 2]), "2 boundaries need 3 values"),
        (lambda: s.PiecewiseConstantDecay([2, 2], [1, 2, 3]), "must increase"),
        (lambda: s.CosineDecay(1, 5, warmup_steps=2), "needs warmup_target"),
        (lambda: s.Warmup(1, 0), "warmup_steps must be at least 1"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
