"""A model comes back from its file, a pickle or a copy, and carries on exactly."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnn as nn
from fastnn.optimizers import schedules
from fastnn.saving import _format
from saved_models import X, Y, bits, every_layer, train

FILES = Path(__file__).parent / "files"
HOT = np.eye(3)[Y]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def reloaded(model, path, **options):
    model.save(path)
    return nn.load(path, **options)


def assert_same_future(model, other, y=Y):
    assert bits(train(other, 2, y)) == bits(train(model, 2, y))
    assert other.history.history == model.history.history


def own_loss(y_true, y_pred):
    return np.square(y_pred - y_true), 2 * (y_pred - y_true)


def own_schedule(step):
    return 0.1 / (10 + step)


@pytest.mark.parametrize("way", ["file", "pickle", "deepcopy"])
def test_resuming_equals_never_stopping(device, dtype, path, way):
    epochs = device.size(3, 1)
    whole = train(every_layer(device=device, dtype=dtype), 2 * epochs)
    half = train(every_layer(device=device, dtype=dtype), epochs)
    half.extras["classes"] = ["a", "b", "c"]
    resumed = {
        "file": lambda: reloaded(half, path, device=device),
        "pickle": lambda: pickle.loads(pickle.dumps(half)),
        "deepcopy": lambda: copy.deepcopy(half),
    }[way]()
    assert bits(train(resumed, epochs)) == bits(whole) != bits(half)
    assert resumed.extras == half.extras
    assert bits(train(half, epochs)) == bits(whole)


def test_a_file_from_any_device_loads_on_the_cpu(device, path):
    model = train(every_layer(device=device))
    loaded = reloaded(model, path)
    assert loaded.device == "cpu"
    assert_same_future(model.to("cpu"), loaded)


def test_settings_survive_and_a_second_file_is_the_same(path):
    model = train(every_layer(precision="bf16"))
    loaded = reloaded(model, path)
    first = path.read_bytes()
    assert [repr(x.get_config()) for x in loaded.layers] == [
        repr(x.get_config()) for x in model.layers
    ]
    assert (loaded.name, loaded.seed, loaded._precision) == ("every layer", model.seed, "bf16")
    nn.models.load_model(str(path)).save(path)
    assert path.read_bytes() == first


OPTIONS = {
    "sgd": lambda: (nn.SGD(schedules.ExponentialDecay(0.1, 3, 0.5, True)), "mse"),
    "momentum": lambda: (nn.SGD(schedules.InverseTimeDecay(0.1, 3, 0.5), 0.8), "mae"),
    "nesterov": lambda: (nn.SGD(schedules.PolynomialDecay(0.1, 9, 0.01, 2), 0.8, True), "poisson"),
    "rmsprop": lambda: (nn.RMSprop(0.01, 0.7, epsilon=1e-3), nn.losses.Huber(0.1)),
    "adam": lambda: (
        nn.Adam(schedules.PiecewiseConstantDecay([6], [0.1, 0.01]), 0.8, 0.9, 1e-3),
        nn.losses.BinaryCrossentropy(from_logits=True),
    ),
    "adamw": lambda: (
        nn.AdamW(schedules.CosineDecay(0, 9, warmup_target=0.1, warmup_steps=6), 0.3),
        "perceptron",
    ),
}


@pytest.mark.parametrize("epochs", [0, 1])
@pytest.mark.parametrize("name", OPTIONS)
def test_every_optimizer_schedule_and_loss(path, name, epochs):
    ending = "step" if name == "adamw" else "sigmoid"
    model = nn.Sequential([nn.Input((4,)), nn.Dense(3, ending)], seed=0)
    model.compile(*OPTIONS[name](), ["mae"])
    loaded = reloaded(train(model, epochs, HOT), path)
    assert loaded.loss.get_config() == model.loss.get_config()
    assert_same_future(model, loaded, HOT)


def test_the_format_has_every_class_and_argument():
    homes = nn.layers, nn.regularizers, nn.losses, nn.optimizers, schedules
    public = {getattr(home, name) for home in homes for name in home.__all__}
    kinds = {kind.type: kind for family in _format.KINDS.values() for kind in family.values()}
    left = {item.__name__ for item in public if isinstance(item, type) and item not in kinds}
    bases = {"Layer", "Loss", "Optimizer", "Regularizer", "LearningRateSchedule"}
    assert left == {"Input", "CustomLoss", *bases}

    model = every_layer()
    things = [*model.layers, nn.L1(), nn.L2(), nn.L1L2(), model.loss, model.optimizer.schedule]
    for optimizer, loss in (make() for make in OPTIONS.values()):
        things += [optimizer, optimizer.schedule or optimizer, nn.losses.get(loss)]
    assert set(map(type, things)) == set(kinds)
    for thing in things:
        kind = kinds[type(thing)]
        assert set(map(kind.argument, [*kind.fields.split(), *kind.statistics])) == set(
            thing.get_config()
        )


def test_changes_after_compile_are_kept(path):
    model = train(every_layer(nn.SGD(0.1, 0.9)))
    model.optimizer.learning_rate, model.optimizer.momentum = 0.03, np.float32(0.5)
    model.layers[3].trainable = False
    assert_same_future(model, reloaded(model, path))


def test_an_own_loop_resumes(path):
    def step(model):
        model.backward(model.forward(X, training=True) - HOT)
        model.optimizer.step(model.parameters, model.gradients)
        return model

    model = step(every_layer())
    loaded = reloaded(model, path)
    assert bits(step(loaded)) == bits(step(model))


@pytest.mark.parametrize("nested", [False, True])
def test_own_functions_are_asked_for_and_then_resume(path, nested):
    rate = schedules.Warmup(own_schedule, 9) if nested else own_schedule
    model = train(every_layer(nn.Adam(rate), own_loss), 1, HOT)
    bare = reloaded(model, path)
    assert_array_equal(bare.predict(X), model.predict(X))
    with pytest.raises(RuntimeError, match=r"own loss 'own_loss'.*loss=\.\.\."):
        bare.evaluate(X, HOT)
    with pytest.raises(RuntimeError, match=r"own schedule 'own_schedule'.*schedule=\.\.\."):
        train(nn.load(path, loss=own_loss), 1, HOT)
    with pytest.raises(RuntimeError, match="own loss"):
        train(nn.load(path, schedule=own_schedule), 1, HOT)

    resumed = reloaded(pickle.loads(pickle.dumps(bare)), path, loss=own_loss, schedule=own_schedule)
    bare.compile(bare.optimizer, own_loss, ["accuracy"])
    bare.optimizer.learning_rate = rate
    assert_same_future(copy.deepcopy(model), bare, HOT)
    assert_same_future(model, resumed, HOT)


def test_nothing_is_dropped_in_silence(path):
    class Halved(schedules.CosineDecay):
        def __call__(self, step):
            return super().__call__(step) / 2

    class Mine(nn.Dense):
        pass

    class Model(nn.Sequential):
        pass

    with pytest.raises(RuntimeError, match="own schedule 'Halved'"):
        train(reloaded(every_layer(nn.Adam(Halved(0.1, 9))), path))
    with pytest.raises(ValueError, match="loss= has no use"):
        nn.load(path, loss=own_loss)
    with pytest.raises(TypeError, match="the layer Mine"):
        nn.Sequential([nn.Input((2,)), Mine(1)]).save(path)
    with pytest.warns(UserWarning, match="will load as a Sequential"):
        Model([nn.Input((2,))]).save(path)
    grown = train(every_layer())
    grown.add(nn.Dense(3))
    with pytest.warns(UserWarning, match="belongs to other weights"):
        assert reloaded(grown, path).optimizer.iterations == 0


@pytest.mark.parametrize("extras", [{"a": np.zeros(2)}, {"a": {1: 2}}, {"a": np.nan}, []])
def test_extras_that_would_not_come_back_are_refused(path, extras):
    model = every_layer()
    model.extras = extras
    with pytest.raises(TypeError, match="extras must be"):
        model.save(path)


def test_without_the_optimizer(path):
    model = train(every_layer())
    uncompiled = reloaded(model, path, compile=False)
    model.save_weights(path)
    for loaded in uncompiled, nn.load(path), reloaded(uncompiled, path):
        assert loaded.optimizer is None
        assert_array_equal(loaded.predict(X), model.predict(X))


def test_load_weights_brings_the_statistics(device, path):
    model, other = train(every_layer(device=device)), every_layer(device=device)
    model.layers[0].adapt(2 * X)
    model.save(path)
    before = other.predict(X)
    other.load_weights(path)
    assert_array_equal(other.predict(X), model.predict(X))
    assert abs(other.predict(X) - before).max() > 1e-3


def test_load_weights_of_another_model_changes_nothing(path):
    nn.Sequential([nn.Input((4,)), nn.Dense(3), nn.Dense(2)]).save(path)
    model = nn.Sequential([nn.Input((4,)), nn.Dense(3), nn.Dense(5)])
    before = bits(model)
    with pytest.raises(ValueError, match=r"holds .*\(3, 2\).*has .*\(3, 5\)"):
        model.load_weights(path)
    assert bits(model) == before


def test_a_checkpoint_resumes(path):
    model, checkpoint = every_layer(), nn.callbacks.ModelCheckpoint(path)
    model.fit(X, Y, epochs=2, verbose=0, callbacks=[checkpoint])
    assert_same_future(model, nn.load(path))


def test_column_names_travel_with_the_weights(path):
    model, other = every_layer(), every_layer()
    assert reloaded(model, path)._columns is None
    model._columns = "age", "größe", '"checksum": 0}', ""
    assert reloaded(model, path)._columns == model._columns
    other.load_weights(path)
    assert other._columns == model._columns


@pytest.mark.parametrize(("version", "columns"), [(1, None), (2, ("a", "b", "c", "d"))])
def test_a_file_of_each_version(device, version, columns):
    """Never write these files again: every release must read them, and go on in the same way."""
    expected = json.loads((FILES / "version_1.json").read_text())  # both hold the same model
    model = nn.load(FILES / f"version_{version}.safetensors", device=device)
    assert model._columns == columns
    assert len({type(layer) for layer in model.layers}) == 10
    assert model.extras == {"classes": ["ant", "bee", "cat"]}
    x, y = np.array(expected["x"]), np.array(expected["y"])
    assert_allclose(model.predict(x), expected["outputs"], atol=1e-5)
    model.fit(x, y, batch_size=4, verbose=0)
    for weight, values in zip(model.get_weights(), expected["weights_after_an_epoch"], strict=True):
        assert_allclose(weight, values, atol=1e-5)
