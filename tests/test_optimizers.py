"""`optimizer.step` on plain arrays, against the update rules in NumPy."""

import numpy as np
import pytest

import fastnn as nn
import reference
from networks import OPTIMIZERS, classifier, table
from reference import assert_close, assert_identical, eps, wide
from strategies import Frame, layouts, normal

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"learning_rate": 0.1, "momentum": 0.9}),
    ("SGD", {"learning_rate": 0.1, "momentum": 0.6, "nesterov": True}),
    ("SGD", {"nesterov": True}),
    ("Adam", {}),
    ("Adam", {"learning_rate": 0.1, "beta_1": 0.5, "beta_2": 0.7, "epsilon": 0.3}),
    ("Adam", {"beta_1": 0, "beta_2": 0}),
    ("RMSprop", {}),
    ("RMSprop", {"learning_rate": 0.1, "rho": 0.5, "epsilon": 0.3}),
    ("AdamW", {}),
    ("AdamW", {"learning_rate": 0.1, "weight_decay": 0.5, "beta_1": 0.5, "epsilon": 0.3}),
    ("SGD", {"learning_rate": 0.5, "momentum": 0.5, "global_clipnorm": 2}),
    ("Adam", {"epsilon": 0.01, "global_clipnorm": 2}),
]


@pytest.mark.sanitize
@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_several_steps(device, dtype, rng, name, settings):
    shapes = [(), (1,), (67,), (0, 3), (2, 3, 5), device.size((311, 331), (9, 131))]
    start = [normal(rng, shape, dtype) for shape in shapes]
    steps = [[normal(rng, shape, dtype, scale) for shape in shapes] for scale in (1, 1e-7, 0, 3, 1)]
    expected, exact = [np.array(a, np.float64) for a in start], getattr(reference, name)(**settings)
    for gradients in steps:
        exact.step(expected, [wide(gradient) for gradient in gradients])

    def compute():
        parameters, optimizer = [device.put(a) for a in start], getattr(nn, name)(**settings)
        for gradients in steps:
            optimizer.step(parameters, [device.put(gradient) for gradient in gradients])
        assert optimizer.iterations == len(steps)
        return device.get(parameters)

    for results in device.each_way(compute):
        for result, weight, first in zip(results, expected, start, strict=True):
            bound = 8 * eps(dtype) * (np.abs(first) + np.abs(weight) + 10 * exact.learning_rate)
            assert_close(result, weight, bound)


def test_adams_first_step_by_hand(device):
    """Both moments are then the gradient's own, so the step is `rate * g / (|g| + epsilon)`."""
    weight = device.put(np.zeros(4))
    nn.Adam(0.5).step([weight], [device.put(np.array([1e-8, -3e-8, 0, 1e8]))])
    assert_close(device.get(weight), [-0.25, 0.375, 0, -0.5], 1e-15)


@pytest.mark.parametrize(("size", "moved"), [(0.1, 0.1), (1, 0.2), (1e30, 0.2), (0, 0)])
def test_clipping_takes_one_norm_over_all_gradients(device, size, moved):
    parameters = [device.put(np.zeros(1, np.float32)) for _ in range(3)]
    first, last = (device.put(np.float32([size * part])) for part in (3, -4))
    nn.SGD(1, global_clipnorm=1).step(parameters, [first, None, last])
    assert_close(np.ravel(device.get(parameters)), np.multiply([-3, 0, 4], moved), 2e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_gradients_that_cannot_be_clipped_change_nothing(device, value):
    weight, optimizer = device.put(np.ones(2)), nn.Adam(global_clipnorm=1)
    with pytest.raises(FloatingPointError, match="norm is not finite"):
        optimizer.step([weight], [device.put(np.array([1, value]))])
    assert_close(device.get(weight), [1, 1])
    assert optimizer.iterations == 0


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_gradient_of_none_leaves_its_parameter_alone(device, name):
    frozen, moving, slope = (device.put(np.ones(3)) for _ in range(3))
    optimizer = OPTIMIZERS[name]()
    optimizer.step([frozen, moving], [slope, slope])
    before = device.get(frozen)
    optimizer.step([frozen, moving], [None, slope])
    assert_close(device.get(frozen), before)
    assert (device.get(moving) < before).all()


@pytest.mark.parametrize(("name", "settings"), SETTINGS, ids=str)
def test_the_config_rebuilds_an_optimizer(name, settings):
    config = getattr(nn, name)(**settings).get_config()
    assert config.items() >= settings.items()
    assert getattr(nn, name)(**config).get_config() == config


def test_apply_gradients_takes_keras_pairs():
    weights = [np.zeros(2), np.zeros(1)]
    nn.SGD(0.5).apply_gradients(zip([np.ones(2), None], weights, strict=True))
    assert_identical(weights, [np.full(2, -0.5), np.zeros(1)])


def test_a_new_learning_rate_scales_the_whole_velocity(device):
    """As in torch.optim, and unlike Keras, which keeps the old rate inside the velocity."""
    weight, gradient = device.put(np.zeros(1)), device.put(np.ones(1))
    optimizer = nn.SGD(1, momentum=0.5)
    optimizer.step([weight], [gradient])
    optimizer.learning_rate = 0.25
    optimizer.step([weight], [gradient])
    assert_close(device.get(weight), [-1 - 0.25 * 1.5])


def test_the_smallest_epsilon_still_guards_a_zero_gradient(device):
    model, (x, y) = classifier(device), table()
    model.compile(nn.Adam(epsilon=1e-30), "cross_entropy")
    x[:, 0] = 0
    before = model.get_weights()[0][0]
    model.fit(x, y, verbose=0)
    assert_close(model.get_weights()[0][0], before)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_parameter_of_any_layout_is_updated_in_place(device, dtype, rng, name):
    start, gradient = normal(rng, (2, 5, 7), dtype)

    def stepped(layout):
        frame, slope = Frame(device, start, layout), Frame(device, gradient, layout)
        optimizer = OPTIMIZERS[name]()
        for _ in range(3):
            optimizer.step([frame.array[...]], [slope.array])  # a new view in each step
        assert_close(slope.read(), gradient)
        return frame.read()

    expected = stepped("plain")
    assert (expected != start).all()
    for layout in layouts(device):
        assert_close(stepped(layout), expected, 0, f"the {layout} parameter")


def test_dtypes_may_differ_between_parameters_and_gradients(device):
    parameters = [device.put(np.ones(67, kind)) for kind in (np.float32, np.float64)]
    nn.SGD(0.5).step(parameters, [device.put(np.ones(67, kind)) for kind in (np.float64, np.int8)])
    assert_identical(device.get(parameters), [np.full(67, 0.5, np.float32), np.full(67, 0.5)])


def test_a_gradient_may_be_a_view_of_its_parameter(device):
    weight = device.put(np.arange(67.0))
    nn.SGD(1).step([weight], [weight[::-1]])
    assert_close(device.get(weight), 2 * np.arange(67) - 66)


@pytest.mark.parametrize("shift", [-66, -1, 1, 66])
def test_a_gradient_may_overlap_its_parameter(device, shift):
    start = np.arange(200.0)
    memory, here, there = device.put(start), slice(66, 133), slice(66 + shift, 133 + shift)
    nn.SGD(1).step([memory[here]], [memory[there]])
    start[here] = -shift
    assert_close(device.get(memory), start)


def test_tied_parameters_get_both_updates(device):
    weight, slope = device.put(np.zeros((5, 7))), device.put(np.ones((5, 7)))
    nn.SGD(1).step([weight, weight.T], [slope, 2 * slope.T])
    assert_close(device.get(weight), np.full((5, 7), -3.0))


def read_only():
    return np.frombuffer(bytes(24))


@pytest.mark.parametrize(
    ("parameter", "gradient", "error", "message"),
    [
        (np.ones(3, np.int64), np.ones(3), TypeError, r"parameters\[1\] must be float32 or"),
        (np.ones(3, np.float16), np.ones(3), TypeError, "not float16"),
        ([1.0, 1.0, 1.0], np.ones(3), TypeError, r"parameters\[1\] is written in place"),
        (np.float64(1), np.ones(()), TypeError, "written in place"),
        (read_only(), np.ones(3), ValueError, r"parameters\[1\] is read-only"),
        (np.ones(3), np.ones(1), ValueError, r"gradients\[1\] has shape \(1,\).*\(3,\)"),
        (np.ones(3), np.ones(3, complex), TypeError, r"gradients\[1\] must hold real"),
        ([1.0], None, TypeError, r"parameters\[1\] is written in place"),
    ],
)
def test_a_refused_step_changes_nothing(parameter, gradient, error, message):
    optimizer, first = nn.Adam(), np.ones(2)
    with pytest.raises(error, match=message):
        optimizer.step([first, parameter], [np.ones(2), gradient])
    assert_close(first, np.ones(2))
    assert optimizer.iterations == 0
    optimizer.step([first], [np.ones(2)])
    assert_close(first, [0.999, 0.999], 1e-10)


def test_step_takes_two_lists_of_one_length():
    weight = np.ones((2, 2))
    with pytest.raises(TypeError, match="lists of arrays"):
        nn.SGD().step(weight, weight)
    with pytest.raises(ValueError, match="1 parameters and 2 gradients"):
        nn.SGD().step([weight], [weight, weight])
    with pytest.raises(ValueError, match="0 parameters"):
        nn.SGD().step([], [])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_belongs_to_one_set_of_parameters(device, name):
    optimizer = OPTIMIZERS[name]()
    a, b, other, slope = (device.put(np.ones(3)) for _ in range(4))
    optimizer.step([a, b], [slope, slope])
    before = device.get([a, b, other])
    for parameters in [a, other], [b, a], [a]:
        with pytest.raises(ValueError, match="belongs to other parameters"):
            optimizer.step(parameters, [slope] * len(parameters))
    assert_identical(device.get([a, b, other]), before)


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        (nn.SGD, "learning_rate", -0.1),
        (nn.SGD, "learning_rate", np.nan),
        (nn.Adam, "learning_rate", np.inf),
        (nn.SGD, "momentum", 1),
        (nn.SGD, "momentum", -0.5),
        (nn.Adam, "beta_1", 1),
        (nn.Adam, "beta_2", 1.5),
        (nn.Adam, "epsilon", 0),
        (nn.RMSprop, "rho", 1),
        (nn.AdamW, "weight_decay", -1),
        (nn.SGD, "global_clipnorm", 0),
        (nn.AdamW, "global_clipnorm", np.nan),
    ],
)
def test_a_setting_out_of_range_is_named(kind, setting, value):
    with pytest.raises(ValueError, match=f"{setting} must be .* not {value}"):
        kind(**{setting: value})
    with pytest.raises(TypeError, match=f"{setting} must be a number"):
        kind(**{setting: "0.5"})


def test_a_bad_new_learning_rate_leaves_the_old_one():
    optimizer = nn.Adam(0.5)
    with pytest.raises(ValueError, match="learning_rate"):
        optimizer.learning_rate = np.nan
    assert optimizer.learning_rate == 0.5


@pytest.mark.parametrize(("kind", "name"), [(nn.SGD, "momentum"), (nn.AdamW, "beta_2")])
def test_a_setting_is_checked_whenever_it_is_set(kind, name):
    optimizer = kind()
    setattr(optimizer, name, 0.5)
    with pytest.raises(ValueError, match=name):
        setattr(optimizer, name, 5)
    assert optimizer.get_config()[name] == 0.5
