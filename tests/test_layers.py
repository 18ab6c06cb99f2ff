"""Layers, their starting weights, and reading, writing and sharing weights."""

import json

import numpy as np
import pytest

import fastnn as nn
import reference
from networks import classifier, randomise, table
from reference import assert_close, assert_identical, eps
from strategies import seeded


@pytest.mark.parametrize(
    ("options", "variance"),
    [
        ({}, 2 / 800),
        ({"kernel_initializer": "glorot_uniform"}, 2 / 800),
        ({"kernel_initializer": "glorot_normal"}, 2 / 800),
        ({"kernel_initializer": "he_uniform"}, 2 / 600),
        ({"kernel_initializer": "he_normal"}, 2 / 600),
        ({"kernel_initializer": "zeros"}, 0),
    ],
    ids=str,
)
def test_initializers(dtype, options, variance):
    model = nn.Sequential([nn.Input(600), nn.Dense(200, **options)], seed=0, dtype=dtype)
    kernel, bias = model.get_weights()
    assert (kernel.shape, kernel.dtype) == ((600, 200), dtype)
    assert_close(bias, np.zeros(200))
    deviation = np.sqrt(variance)
    assert_close(kernel.mean(), 0, 0.02 * deviation)
    assert_close(kernel.std(), deviation, 0.01 * deviation)
    # A normal that is cut off at two deviations keeps 0.8796 of its deviation.
    limit = deviation * (2 / 0.8796 if "normal" in str(options) else np.sqrt(3))
    assert_close([kernel.min(), kernel.max()], [-limit, limit], 0.005 * limit)


@seeded(60, 20)
def test_any_sequence_of_layers_predicts_like_numpy(draw, device):
    """This includes what cannot be trained: no Dense layer at all, or step anywhere."""
    names = [name for name in reference.ACTIVATIONS if name != "exponential"]  # which overflows
    choices = [
        lambda: nn.Rescaling(draw.pick(2, -0.5, 1, 0), draw.pick(0, 0.375)),
        lambda: nn.Activation(draw.pick(*names)),
        lambda: nn.Dense(draw.size(20, 2), draw.pick(*names)),
        nn.Flatten,
        nn.Softmax,
    ]
    layers = [choices[draw.integer(0, 4)]() for _ in range(draw.integer(0, 6))]
    x = draw.normal((draw.size(20, 1), draw.size(70, 2)), np.float64)
    model = nn.Sequential([nn.Input(x.shape[1]), *layers], device=device, dtype="float64")
    expected = reference.Network(randomise(model, draw.rng)).forward(x)
    for result in draw.call(model.predict, x):
        assert_close(result, expected, 200 * eps(np.float64) * max(1, np.abs(expected).max()))


def test_step_is_one_at_zero(device):
    model = nn.Sequential([nn.Input(2), nn.Dense(1, "step")], device=device)
    model.set_weights([[[1], [1]], [-2]])
    assert model.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).ravel().tolist() == [0, 0, 0, 1]


def test_weights_are_copied_in_and_out(device, rng):
    model = classifier(device)
    live = model.parameters
    given = [rng.standard_normal(weight.shape) for weight in live]
    expected = [weight.astype(np.float32) for weight in given]
    assert [weight.shape for weight in given] == [(7, 9), (9,), (9, 3), (3,)]
    model.set_weights([np.asfortranarray(given[0]), given[1].tolist(), *map(device.put, given[2:])])
    for weight in *given, *model.get_weights(), *model.layers[0].get_weights():
        weight[...] = 0
    assert_identical(model.get_weights(), expected)
    assert_identical(device.get(live), expected)
    assert_identical(model.layers[1].get_weights(), expected[2:])
    model.layers[1].set_weights(given[2:])
    assert_identical(model.get_weights(), expected[:2] + [0 * weight for weight in expected[2:]])


def test_live_weights_may_be_swapped(device):
    model = nn.Sequential([nn.Input(3), nn.Dense(3), nn.Dense(3)], device=device)
    before, live = model.get_weights(), model.parameters
    model.set_weights([live[2].T, live[3], live[0], live[1]])
    assert_identical(model.get_weights(), [before[2].T, before[3], before[0], before[1]])


def test_built_layers_keep_their_weights_in_another_model(device, dtype):
    model, (x, y) = classifier(device, dtype=dtype), table()
    hidden = nn.Sequential(model.layers[:1])
    assert (hidden.device, hidden.dtype) == (model.device, model.dtype)
    assert all(layer.trainable for layer in model.layers)
    for _ in range(2):
        kernel, bias = map(reference.wide, model.get_weights()[:2])
        assert_close(hidden.predict(x), np.tanh(x @ kernel + bias), 20 * eps(dtype))
        model.fit(x, y, verbose=0)


def test_a_layer_added_to_a_trained_model(device):
    model, (x, y) = classifier(device), table()
    model.fit(x, y, verbose=0)
    before = model.get_weights()
    model.add(nn.Dense(4))
    assert_identical(model.get_weights()[:4], before)
    assert_close(model.predict(x), reference.Network(model).forward(x), 1e-6)
    model.compile("adam", "cross_entropy")
    model.fit(x, y, verbose=0)
    assert (model.get_weights()[0] != before[0]).all()


@pytest.mark.parametrize("call", ["predict", "forward", "fit", "evaluate", "train_on_batch"])
def test_a_model_builds_on_its_first_data(device, call):
    model = nn.Sequential([nn.Dense(3)], device=device)
    model.compile("sgd", "cross_entropy")
    assert not model.built
    getattr(model, call)(*table()[: 1 if call in ("predict", "forward") else 2])
    assert model.built
    assert model.count_params() == 24


def test_dense_and_softmax_work_on_the_last_axis(device, rng):
    model = nn.Sequential([nn.Dense(5, "softmax")], device=device, dtype="float64")
    x = rng.standard_normal((7, 2, 3, 4))
    result = model.predict(x)
    assert_close(result, reference.softmax(x @ model.get_weights()[0]), 1e-15)
    with pytest.raises(ValueError, match=r"built for 4 inputs, but gets 2 .* Flatten"):
        nn.Sequential([nn.Input((2, 2)), model.layers[0]])


@pytest.mark.parametrize("target", [(3, 4), (-1,), (2, -1, 2), [-1, 12], 12], ids=str)
def test_reshape(device, target):
    model, x = nn.Sequential([nn.Reshape(target)], device=device), np.arange(24.0).reshape(2, 12)
    for _ in range(2):  # the second call finds the model built
        assert_close(model.predict(x), x.reshape(2, *np.atleast_1d(target)))


@pytest.mark.parametrize("target", [(5,), (-1, 5), (-1, 24), (-1, -1), (0, 3), (-2, -6)], ids=str)
def test_a_shape_that_does_not_fit_is_refused(target):
    with pytest.raises(ValueError, match=r"hold 12 numbers|at most one -1"):
        nn.Sequential([nn.Input(12), nn.Reshape(target)])


@pytest.mark.parametrize("width", [2, 67, 5000])
def test_layer_normalization_of_constant_rows_and_large_means(device, rng, width):
    x = np.float32([np.full(width, 7), rng.normal(1000, 1, width), rng.normal(0, 1e15, width)])
    wide = reference.wide(x)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-3)
    model = nn.Sequential([nn.LayerNormalization()], device=device)
    for result in device.call(model.predict, x):
        assert_close(result, expected, np.array([[1e-4], [2e-3], [2e-6]]))


def test_layer_normalization_needs_a_last_axis_of_several_numbers():
    with pytest.raises(ValueError, match="always 0"):
        nn.Sequential([nn.Input(1), nn.LayerNormalization()])
    for axis in 1, (1, 2):
        with pytest.raises(ValueError, match="last axis"):
            nn.Sequential([nn.Input((2, 3)), nn.LayerNormalization(axis)])


def test_a_layer_runs_alone(device, rng):
    layer, x = nn.Dense(3, "swish"), rng.standard_normal((5, 4))
    result = device.get(layer(device.put(x)))
    assert result.dtype == np.float32
    expected = reference.activate("silu", x @ device.get(layer.kernel) + device.get(layer.bias))
    assert_close(result, expected, 1e-6)
    assert_close(layer(x[0]), expected[0], 1e-6)
    assert_close(nn.Softmax()(x[0].tolist()), reference.softmax(x[0]), 1e-15)
    assert_close(nn.Dropout(0.5)(x), x)
    assert set(nn.Dropout(0.5)(np.ones((9, 9)), training=True).flat) == {0, 2}
    with pytest.raises(TypeError, match="Sequential"):
        layer(nn.Input(4))


def test_a_config_makes_the_same_layer(rng):
    layers = [
        nn.Input((2, 3)),
        nn.Flatten(name="first", input_shape=(2, 3)),
        nn.Normalization(None, 1, 4, columns=[1, 2]),
        nn.Embedding(4, 3, [0], embeddings_regularizer="l1", embeddings_initializer="normal"),
        nn.Reshape((2, -1)),
        nn.Dense(5, "gelu", use_bias=False, kernel_regularizer=nn.L1L2(1, 2), trainable=False),
        nn.LayerNormalization(epsilon=0.5),
        nn.Dropout(0.3),
        nn.Rescaling(2, 1),
        nn.Activation("leaky_relu"),
        nn.Softmax(),
    ]
    assert {type(layer).__name__ for layer in layers} == set(nn.layers.__all__) - {"Layer"}

    def through_json(item):
        config = item.get_config()
        nested = {name: through_json(v) for name, v in config.items() if hasattr(v, "get_config")}
        return type(item)(**json.loads(json.dumps(config, default=repr)) | nested)

    twins = [through_json(layer) for layer in layers]
    assert [repr(t.get_config()) for t in twins] == [repr(layer.get_config()) for layer in layers]
    assert [twin.name for twin in twins if not twin.trainable] == ["dense"]
    x = rng.integers(4, size=(5, 2, 3))
    one, other = (nn.Sequential(each, seed=3)(x, training=True) for each in (layers, twins))
    assert_close(one, other)


@pytest.mark.parametrize("base", [nn.layers.Layer, nn.Dense])
@pytest.mark.parametrize("hook", ["call", "build"])
def test_a_subclass_cannot_define_what_would_never_run(base, hook):
    with pytest.raises(TypeError, match=f"Mine defines {hook}, which would never be called"):
        type("Mine", (base,), {hook: lambda self, x: 2 * x})


def test_arguments_that_keras_users_try():
    assert nn.Dense(2, nn.ops.swish).activation == "silu"
    for function in np.tanh, nn.ops.relu_backward:
        with pytest.raises(ValueError, match="unknown activation"):
            nn.Dense(2, function)
    with pytest.raises(TypeError, match="Dropout has no argument seed: the model's seed"):
        nn.Dropout(0.5, seed=1)
    with pytest.raises(ValueError, match=r"built for \(None, 4, 4\), not \(4, 4\)"):
        nn.Sequential([nn.Input((4, 4)), nn.Flatten()]).build((4, 4))


def test_layers_are_found_by_name_or_index():
    model = nn.Sequential([nn.Dense(2), nn.Dense(3, name="code"), nn.Dense(2)])
    assert model.get_layer("code") is model.get_layer(index=1) is model.layers[1]
    assert repr(model.layers[1]) == "<Dense 'code'>"
    for name, count in ("dense", 2), ("other", 0):
        with pytest.raises(ValueError, match=f"{count} layers are named '{name}'"):
            model.get_layer(name)


@pytest.mark.parametrize(
    ("position", "name", "value"), [(0, "scale", 3), (1, "units", 5), (1, "activation", None)]
)
def test_an_argument_that_a_model_would_not_follow_cannot_be_set(position, name, value):
    layer = nn.Sequential([nn.Input(4), nn.Rescaling(2), nn.Dense(3, "softmax")]).layers[position]
    before = layer.get_config()
    with pytest.raises(AttributeError, match=f"the {name} of layer .* is fixed"):
        setattr(layer, name, value)
    assert layer.get_config() == before


def test_a_shared_layer_that_another_model_built_in_another_dtype_is_named():
    shared = nn.Dense(3)
    double = nn.Sequential([shared], dtype="float64")
    nn.Sequential([nn.Input(4), shared])
    with pytest.raises(ValueError, match=r"holds float32 weights .* model is float64"):
        double.predict(np.ones((2, 4)))
