"""Layers alone, a model's methods, optimizers and losses, on any dtype, layout and value."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnn as nn
import reference
from networks import OPTIMIZERS, assert_same_state, randomise, state
from reference import assert_close, eps, wide
from stacks import draw_stack
from strategies import HOST_LAYOUTS, Frame, extremes, seeded

LAYERS = {
    "Activation": lambda draw: nn.Activation(draw.pick(*reference.ACTIVATIONS)),
    "Dense": lambda draw: nn.Dense(draw.size(40, 2), draw.pick(*reference.ACTIVATIONS)),
    "Dropout": lambda draw: nn.Dropout(0.5),
    "Embedding": lambda draw: nn.Embedding(4, draw.size(20, 1), draw.pick(None, [0], [-1])),
    "Flatten": lambda draw: nn.Flatten(),
    "LayerNormalization": lambda draw: nn.LayerNormalization(epsilon=0.1),
    "Normalization": lambda draw: nn.Normalization(None, 0.5, 2, draw.pick(False, True)),
    "Rescaling": lambda draw: nn.Rescaling(draw.pick(0.5, -3, 0), draw.pick(0, 1.5)),
    "Reshape": lambda draw: nn.Reshape(draw.pick((-1, 1), (1, -1))),
    "Softmax": lambda draw: nn.Softmax(),
}
LOSSES = {
    "cross_entropy": nn.CrossEntropy(from_logits=True),
    "binary_crossentropy": nn.BinaryCrossentropy(from_logits=True),
    "perceptron": nn.Perceptron(),
    "mse": nn.MeanSquaredError(),
    "mae": nn.MeanAbsoluteError(),
    "huber": nn.Huber(),
    "poisson": nn.Poisson(),
}


def test_every_layer_loss_and_optimizer_has_a_property_test():
    def kinds(module, base):
        public = [getattr(module, name) for name in module.__all__]
        return {each for each in public if isinstance(each, type) and issubclass(each, base)}

    layers, losses = nn.layers.Layer, nn.losses.Loss
    assert kinds(nn.layers, layers) == {layers, nn.Input, *(getattr(nn, name) for name in LAYERS)}
    assert kinds(nn.losses, losses) == {losses, nn.losses.CustomLoss, *map(type, LOSSES.values())}
    base = nn.optimizers.Optimizer
    assert kinds(nn.optimizers, base) == {base, *(type(make()) for make in OPTIMIZERS.values())}


def assert_near(result, expected, dtype):
    __tracebackhide__ = True
    assert_close(result, expected, 100 * eps(dtype) * max(1, np.abs(expected).max(initial=0)))


@pytest.mark.parametrize("kind", LAYERS)
@seeded(15, campaign=8)
def test_a_layer_alone(draw, kind):
    layer, shape = LAYERS[kind](draw), (draw.size(9, 1), *draw.batch(1), draw.size(40, 2))
    x = draw.coarse(shape, low=0 if kind == "Embedding" else -3)
    x = np.floor(x) if kind == "Embedding" and x.dtype.kind == "f" else x
    result = layer(*draw.place(x))
    expected = reference.Network(nn.Sequential([nn.Input(shape[1:]), layer])).forward(wide(x))
    assert result.dtype == ("f8" if x.dtype == "f8" and not layer.weights else "f4")
    assert_near(result, expected, result.dtype)


@seeded(30, campaign=20)
def test_adapt(draw):
    x = draw.coarse((draw.size(300, 1), *draw.batch(1), draw.size(20, 1)))
    layer = nn.Normalization(draw.pick(-1, None), method=draw.pick("zscore", "minmax"))
    cut = draw.integer(1, len(x))
    layer.adapt(draw.place(x)[0] if cut == len(x) else iter(draw.place(x[:cut], x[cut:])))
    axes = tuple(range(x.ndim - len(layer.axis)))
    mean, square = wide(x).mean(axes), (wide(x) ** 2).mean(axes)  # whose sums are exact
    if layer.method == "zscore":
        # NumPy adds rows one by one, and with so few distinct values its roundings do not cancel.
        bound = (8 + x.size / mean.size / 2) * eps("f8") * (1 + square)
        assert_close([layer.mean, layer.variance], [mean, square - mean**2], bound)
    else:
        assert_array_equal([layer.minimum, layer.maximum], [x.min(axes), x.max(axes)])


@pytest.mark.parametrize("name", LOSSES)
@seeded(10, campaign=12)
def test_a_loss_alone(draw, name):
    shape = (*draw.batch(1), draw.size(9, 1), draw.size(40, 1 + (name == "cross_entropy")))
    outputs = draw.coarse(shape, low=1 if name == "poisson" else -3)
    y = draw.coarse(shape, low=0, high=1)
    result = LOSSES[name](*draw.place(y, outputs))
    assert_near(result, reference.LOSSES[name](wide(outputs), y)[0], result.dtype)


@pytest.mark.parametrize("name", OPTIMIZERS)
@seeded(10, campaign=12)
def test_an_optimizer_alone(draw, dtype, name):
    optimizer = OPTIMIZERS[name]()
    optimizer.global_clipnorm = draw.pick(None, 0.5)
    other = reference.optimizer_like(optimizer)
    shapes = [(*draw.batch(), *draw.pick((draw.size(70),), ())) for _ in range(draw.integer(1, 3))]
    expected = [wide(draw.normal(shape, dtype)) for shape in shapes]
    frames = [Frame(draw.device, each.astype(dtype), draw.pick(*HOST_LAYOUTS)) for each in expected]
    live = [frame.array for frame in frames]
    for _ in range(draw.integer(1, 3)):
        gradients = draw.place(*(draw.coarse(shape) for shape in shapes))
        gradients[-1] = draw.pick(gradients[-1], gradients[-1], live[-1], np.flip(live[-1]), None)
        other.step(expected, [None if g is None else np.array(g, np.float64) for g in gradients])
        if draw.pick(True, False):
            optimizer.step(live, gradients)
        else:
            optimizer.apply_gradients(zip(gradients, live, strict=True))
    for frame, values in zip(frames, expected, strict=True):
        assert_near(frame.read(), values, dtype)


@seeded(40, campaign=12)
def test_any_sequence_of_calls(draw, tmp_path):
    """Whatever a call keeps for the next must not go stale."""
    inputs, classes = draw.size(40, 1), draw.size(12, 2)
    layers = [nn.Input(inputs), nn.Dense(draw.size(40, 1), "tanh"), nn.Dense(classes, "softmax")]
    model = randomise(nn.Sequential(layers, seed=0, dtype="float64"), draw.rng)
    model.compile(OPTIMIZERS[draw.pick(*OPTIMIZERS)](), "cross_entropy")
    trainer, path = reference.Trainer(model), tmp_path / "model"
    for _ in range(draw.integer(2, 6)):
        rows = draw.size(40, 1)
        x, y = draw.coarse((rows, inputs)), draw.rng.integers(classes, size=rows)
        labels = draw.pick(y, y[:, None], np.eye(classes)[y]).astype(draw.pick("f4", "u1", "i4"))
        weights = draw.pick(None, draw.coarse((rows,), low=1))
        data = draw.place(x, labels, weights)
        call = draw.pick("step", "fit", "own step", "score", "predict", "set", "copy", "file")
        if call in ("step", "fit"):
            expected = trainer.train_on_batch(x, y, weights)["loss"]
            if call == "step":
                result = model.train_on_batch(*data)
            else:
                history = model.fit(*data[:2], rows, verbose=0, sample_weight=data[2]).history
                (result,) = history["loss"]
            assert_close(result, expected, 1e-11)
        elif call == "own step":
            grad = draw.coarse((rows, classes))
            assert_close(model.forward(data[0]), trainer.forward(x), 1e-11)
            slope, gradients = trainer.backward(grad)
            assert_close(model.backward(*draw.place(grad)), slope, 1e-11)
            model.optimizer.step(model.parameters, model.gradients)
            trainer.optimizer.step(trainer.weights, gradients)
        elif call == "score":
            score = draw.pick(model.evaluate, model.test_on_batch)
            expected = trainer.evaluate(x, y, sample_weight=weights)["loss"]
            assert_close(score(*data[:2], sample_weight=data[2]), expected, 1e-11)
        elif call == "predict":
            predict = draw.pick(model, model.predict, model.predict_on_batch)
            assert_close(predict(data[0]), trainer.forward(x), 1e-11)
        elif call == "set":
            values = [draw.coarse(weight.shape, low=-1, high=1) for weight in trainer.weights]
            model.set_weights(draw.place(*values))
            for weight, value in zip(trainer.weights, values, strict=True):
                weight[...] = value
        elif call == "copy":
            model = draw.pick(copy.deepcopy(model), pickle.loads(pickle.dumps(model))).to("cpu")
        else:
            model.save(path)
            model = nn.load(path)
    assert model.count_params() == sum(weight.size for weight in trainer.weights)
    for weight, expected in zip(model.get_weights(), trainer.weights, strict=True):
        assert_close(weight, expected, 1e-11)


@seeded(20, campaign=10)
def test_any_stack_comes_back_from_its_file(draw, dtype, tmp_path):
    layers, x, _ = draw_stack(draw, 3, 12)
    model = randomise(nn.Sequential(layers, seed=0, dtype=dtype), draw.rng)
    model.save_weights(tmp_path / "model")
    loaded = nn.load(tmp_path / "model")
    assert_array_equal(loaded.predict(x), model.predict(x))
    randomise(loaded, draw.rng).load_weights(tmp_path / "model")
    assert_array_equal(loaded.forward(x, training=True), model.forward(x, training=True))


@seeded(40, campaign=12)
def test_extreme_features_train_or_change_nothing(draw, dtype):
    rows = draw.size(40, 1)
    layers, x, _ = draw_stack(draw, rows, 20)
    model = nn.Sequential(layers, seed=0, dtype=dtype)
    model.compile(OPTIMIZERS[draw.pick(*OPTIMIZERS)](), draw.pick("mse", "mae", "huber"))
    stored = draw.pick("f4", "f8")
    values = [draw.pick(np.nan, np.inf, -1, 2.0**31, 2.0**63, *extremes(stored)) for _ in range(2)]
    x, before = draw.spoil(x.astype(stored), values), state(model)
    y, batch_size = np.zeros((rows, *model.output_shape[1:])), draw.size(20, 1)
    try:
        (loss,) = model.fit(*draw.place(x, y), batch_size, verbose=0).history["loss"]
    except (ValueError, FloatingPointError):
        assert_same_state(model, before)
    else:
        assert np.isfinite(x).all()
        assert np.isfinite(loss)
        assert all(np.isfinite(array).all() for array in model.get_weights())
