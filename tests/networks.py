"""Models and data for the training tests, and their comparison with the NumPy trainer."""

import copy
import math

import numpy as np

import fastnn as nn
import reference
from fastnn import _cpu
from reference import assert_close, assert_identical, eps

# Adam divides by the gradient's size, so a tiny epsilon would magnify rounding errors without end.
OPTIMIZERS = {
    "sgd": lambda: nn.SGD(0.03),
    "momentum": lambda: nn.SGD(0.01, momentum=0.8),
    "nesterov": lambda: nn.SGD(0.01, momentum=0.7, nesterov=True),
    "adam": lambda: nn.Adam(2e-3, beta_1=0.8, beta_2=0.95, epsilon=1e-4),
    "rmsprop": lambda: nn.RMSprop(1e-3, rho=0.8, epsilon=1e-4),
    "adamw": lambda: nn.AdamW(2e-3, weight_decay=3, beta_1=0.7, beta_2=0.9, epsilon=1e-4),
}
FLOAT32 = np.dtype(np.float32)


def classifier(device="cpu", optimizer="adam", *, inputs=7, hidden=9, classes=3, seed=0, **options):
    layers = [nn.Input(inputs), nn.Dense(hidden, "tanh"), nn.Dense(classes, "softmax")]
    model = nn.Sequential(layers, seed=seed, device=device, **options)
    model.compile(OPTIMIZERS[optimizer](), "cross_entropy", ["accuracy"])
    return model


def table(rows=50, inputs=7, classes=3):
    """float32 features, and labels that can be learnt from them."""
    rng = np.random.default_rng(rows)
    x = rng.standard_normal((rows, inputs), np.float32)
    return x, (x @ rng.standard_normal((inputs, classes))).argmax(axis=1)


def features(rng, shape, dtype, density=1.0):
    """Features of which about the share `density` are not zero."""
    values = rng.integers(1, 256, shape) if dtype == "uint8" else rng.standard_normal(shape)
    return (values * (rng.random(shape) < density)).astype(dtype)


def targets(rng, rows, outputs, kind):
    """Class "numbers", "one-hot" or "soft" labels, or "real" targets."""
    if kind == "real":
        return rng.standard_normal((rows, outputs), np.float32)
    if kind == "soft":
        return reference.softmax(rng.standard_normal((rows, outputs), np.float32))
    numbers = rng.integers(outputs, size=rows)
    return np.eye(outputs, dtype=np.float32)[numbers] if kind == "one-hot" else numbers


def randomise(model, rng):
    """Gives a model new kernels, and biases that are not zero."""
    shapes = [weight.shape for weight in model.get_weights()]
    scales = [shape[0] ** -0.5 if len(shape) == 2 else 0.2 for shape in shapes]
    model.set_weights([rng.normal(0, *pair) for pair in zip(scales, shapes, strict=True)])
    return model


def draw_layers(draw, shape, outputs, scale=1.0, widest=70, large=False):
    """Any sequence of layers that can be trained, from rows of `shape` to `outputs` numbers.

    With `large`, one of them has over 100,000 weights.
    """
    layers = [nn.Input(shape)]
    if scale != 1 or draw.pick(False, True):
        layers.append(nn.Rescaling(scale, draw.pick(0, 0, -0.5)))
    layers.append(nn.Flatten())
    if name := draw.pick(None, None, None, None, "relu", "tanh", "step"):
        layers.append(nn.Activation(name))
    widths = [draw.size(widest, 1) for _ in range(draw.pick(1, 0, 2, 3))]
    if large:
        first, position = draw.pick(317, 384, 129, 803), draw.integer(0, len(widths))
        widths[position:position] = first, 100_000 // first + draw.size(70, 1)
    for units in *widths, outputs:
        names = ("relu", None, "tanh", "sigmoid", *["softmax"] * (units > 1))
        layers.append(nn.Dense(units, draw.pick(*names), use_bias=draw.pick(True, True, False)))
        for _ in range(draw.pick(0, 0, 0, 1, 2)):
            name = draw.pick("rescaling", *names)
            layers.append(nn.Rescaling(-1.5, 0.25) if name == "rescaling" else nn.Activation(name))
    return layers


def orders(model, rows, epochs):
    """The order in which `fit` will visit the rows in each of its next epochs."""
    model, found = copy.copy(model), []
    for _ in range(epochs):
        found.append(_cpu.shuffled(rows, model._shuffle_seed(), 0, rows))
        model._epochs_trained += 1
    return found


def rewinder(model):
    """Makes a function that takes a model that has not trained yet back to how it is now."""
    weights, optimizer = model.get_weights(), copy.deepcopy(model.optimizer)

    def rewind():
        model.set_weights(weights)
        model.optimizer, model._epochs_trained, model._draws = copy.deepcopy(optimizer), 0, 0
        return model

    return rewind


def state(model):
    """Copies of the weights and of the optimizer's state, which is zero until it has one."""
    optimizer, weights = model.optimizer, model.get_weights()
    slots = [[np.zeros_like(weight) for weight in weights] for _ in range(2)]
    for copies, slot in zip(slots, optimizer._slots, strict=False):
        copies[:] = [array.copy() if model.device == "cpu" else array.get() for array in slot]
    counts = np.array([optimizer.iterations, model._epochs_trained, model._draws])
    return [*weights, *slots[0], *slots[1], counts]


def assert_same_state(model, other):
    __tracebackhide__ = True
    assert_identical(state(model), other if isinstance(other, list) else state(other), "state")


def largest_difference(arrays, others):
    return max(np.abs(a - b).max(initial=0) for a, b in zip(arrays, others, strict=True))


def tolerance(rough, exact, dtype):
    """How far arrays may be from `exact`, where NumPy in float32 gave `rough`.

    NumPy's own error shows how much the computation magnifies rounding.
    """
    size = max(np.abs(array).max(initial=0) for array in exact)
    error = 16 * largest_difference(rough, exact) + 8 * eps(FLOAT32) * size
    return error if dtype == FLOAT32 else error * 4 * eps(dtype) / eps(FLOAT32)


class NoReference(AssertionError):
    """The product was not run, as no right answer could be told for the case."""


def clear_of_kinks(model, rng, run, margin=5e-6):
    """Draws weights until `run(Trainer)` brings no input of relu within a rounding error of 0.

    Returns the float64 trainer and its result, then those in float32.
    """
    kind = reference.Trainer if model.optimizer else reference.Network
    for _ in range(50):
        exact = kind(randomise(model, rng))
        result = run(exact)
        if exact.kink > margin:
            rough = kind(model, np.float32)
            return exact, result, rough, run(rough)
    raise NoReference("this test puts too many values through relu")


def check_fit(
    device,
    model,
    x,
    y,
    batch_size,
    epochs=2,
    shuffle=True,
    *,
    rng,
    place=None,
    sample_weight=None,
    margin=5e-6,
):
    """Compares `fit`, `evaluate` and `predict` with NumPy, from random weights, in each way.

    Returns the tolerance on the weights as a share of how far they moved.
    """
    rows, dtype, names = len(x), np.dtype(model.dtype), model.metrics_names
    visits = orders(model, rows, epochs) if shuffle else [None] * epochs

    def run(trainer):
        scores = [trainer.epoch(x, y, batch_size, order, sample_weight) for order in visits]
        scores.append(trainer.evaluate(x, y, sample_weight=sample_weight))
        columns = {name: np.array([each[name] for each in scores]) for name in scores[-1]}
        return columns, trainer.forward(x)

    exact, (scores, outputs), rough, (rough_scores, rough_outputs) = clear_of_kinks(
        model, rng, run, margin
    )
    data, rewind = place(x, y) if place else (x, y), rewinder(model)
    moved = largest_difference(exact.weights, model.get_weights())

    def compute():
        fresh, options = rewind(), {"verbose": 0, "sample_weight": sample_weight}
        history = fresh.fit(*data, batch_size, epochs, shuffle=shuffle, **options).history
        assert fresh.optimizer.iterations == epochs * math.ceil(rows / batch_size)
        final = fresh.evaluate(*data, return_dict=True, **options)
        columns = np.array([[*history[name], final[name]] for name in names])
        return [columns, fresh.predict(x), *fresh.get_weights()]

    weight_bound = tolerance(rough.weights, exact.weights, dtype)
    # A loss and an output also inherit the error of the weights.
    bounds = {n: tolerance([rough_scores[n]], [scores[n]], dtype) + weight_bound for n in names}
    bounds["accuracy"] = scores["doubtful"] + 1e-12
    output_bound = tolerance([rough_outputs], [outputs], dtype) + weight_bound
    for columns, predictions, *weights in device.each_schedule(compute, dtype):
        for i, (weight, expected) in enumerate(zip(weights, exact.weights, strict=True)):
            assert weight.dtype == dtype
            assert_close(weight, expected, weight_bound, f"weight {i}")
        for name, column in zip(names, columns, strict=True):
            assert_close(column, scores[name], bounds[name], f"the {name}")
        assert_close(predictions, outputs, output_bound, "the prediction")
    return weight_bound / max(moved, 1e-300)
