"""What a Keras script expects: its names, defaults, results and printed lines."""

import io
import math
import pickle
import re
import sys

import numpy as np
import pytest

import fastnn as nn
import reference
from networks import assert_same_state, classifier, state, table
from reference import assert_close


@pytest.fixture
def images(rng):
    """Three classes, each with one bright band."""
    y = rng.integers(3, size=200).astype(np.uint8)
    x = rng.integers(100, size=(200, 6, 6)).astype(np.uint8)
    x[np.arange(200), 2 * y] += 150
    return x, y


def test_a_script_with_logits(device, images):
    x, y = images[0] / 255.0, images[1]
    model = nn.models.Sequential(
        [
            nn.layers.Flatten(input_shape=(6, 6)),
            nn.layers.Dense(32, activation="relu"),
            nn.layers.Dense(3),
        ],
        device=device,
        seed=0,
    )
    logits = model(x[:1])
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    assert_close(loss(y[:1], logits), reference.cross_entropy(logits, y[:1])[0], 1e-6)
    model.compile(optimizer="adam", loss=loss, metrics=["accuracy"])
    model.fit(x, y, epochs=12)
    _, accuracy = model.evaluate(x, y, verbose=2)
    assert accuracy > 0.9
    probabilities = nn.Sequential([*model.layers, nn.layers.Softmax()])(x[:5], training=False)
    assert_close(probabilities, reference.softmax(model(x[:5])), 1e-6)


def test_a_script_with_one_hot_labels(device, images):
    x, y = np.expand_dims(images[0].astype("float32") / 255, -1), nn.to_categorical(images[1], 3)
    model = nn.Sequential(device=device, seed=0)
    model.add(nn.Input(shape=(6, 6, 1)))
    model.add(nn.layers.Flatten())
    model.add(nn.layers.Dense(units=3))
    model.add(nn.layers.Activation("softmax"))
    optimizer = nn.optimizers.SGD(learning_rate=0.1, momentum=0.9)
    model.compile(loss="categorical_crossentropy", optimizer=optimizer, metrics=["accuracy"])
    history = model.fit(x, y, batch_size=20, epochs=3, validation_split=0.1)
    assert history is model.history
    assert history.epoch == [0, 1, 2]
    assert all(type(value) is float for values in history.history.values() for value in values)
    assert history.history["val_accuracy"][-1] > 0.9
    assert model.evaluate(x, y, verbose=0)[1] > 0.9
    assert model.predict(x, batch_size=7, verbose=0).shape == (200, 3)


@pytest.mark.parametrize(
    ("loss", "kind"),
    [
        ("cross_entropy", "cross_entropy"),
        ("categorical_crossentropy", "cross_entropy"),
        ("sparse_categorical_crossentropy", "cross_entropy"),
        (nn.CategoricalCrossentropy(), "cross_entropy"),
        (nn.SparseCategoricalCrossentropy(from_logits=True), "cross_entropy"),
        ("mse", "mse"),
        ("MSE", "mse"),
        ("mean_squared_error", "mse"),
        (nn.MeanSquaredError(), "mse"),
    ],
)
def test_names_of_losses(loss, kind):
    model, (x, y) = classifier(), table()
    model.compile("sgd", loss)
    y, outputs = nn.to_categorical(y), model.forward(x, logits=kind == "cross_entropy")
    assert_close(model.evaluate(x, y), reference.LOSSES[kind](outputs, y)[0], 1e-6)


def test_a_loss_is_called_with_the_truth_first():
    assert nn.MeanSquaredError()([[1.0, 2.0]], [[2.0, 5.0]]) == 5
    assert_close(nn.CategoricalCrossentropy(True)([[0, 1]], [[0.0, -200.0]]), 200)
    with pytest.raises(ValueError, match="from_logits=True"):
        nn.CategoricalCrossentropy()([[0, 1]], [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("name", "kind"), [("sgd", "SGD"), ("Adam", "Adam"), ("adamw", "AdamW"), ("rmsprop", "RMSprop")]
)
def test_an_optimizers_name_gives_its_defaults(name, kind):
    model = classifier()
    model.compile(name, "mse")
    assert vars(reference.optimizer_like(model.optimizer)) == vars(getattr(reference, kind)())


def test_fit_defaults_to_one_shuffled_epoch_in_batches_of_32():
    model, explicit = classifier(), classifier()
    model.fit(*table(100))
    explicit.fit(*table(100), batch_size=32, epochs=1, shuffle=True)
    assert model.optimizer.iterations == 4
    assert_same_state(model, explicit)


def test_no_epochs_change_nothing():
    model = classifier()
    before = state(model)
    assert model.fit(*table(), epochs=0).history == {}
    assert_same_state(model, before)


def test_compiling_again_keeps_the_weights_and_starts_a_new_optimizer():
    model, (x, y) = classifier(), table()
    model.fit(x, y, verbose=0)
    scores = model.evaluate(x, y)
    model.compile("adam", "cross_entropy", ["accuracy"])
    assert model.optimizer.iterations == 0
    assert model.train_on_batch(x, y) == pytest.approx(scores)


def test_scores_are_a_named_tuple_or_the_loss_alone():
    model, (x, y) = classifier(), table()
    loss, accuracy = scores = model.evaluate(x, y)
    assert (scores.loss, scores.accuracy) == (loss, accuracy) == pickle.loads(pickle.dumps(scores))
    assert model.evaluate(x, y, return_dict=True) == {"loss": loss, "accuracy": accuracy}
    model.compile("sgd", "cross_entropy")
    assert model.evaluate(x, y) == model.evaluate(x, y).loss == loss
    assert model.train_on_batch(x, y, return_dict=True) == {"loss": pytest.approx(loss)}
    assert list(model.fit(x, y, verbose=0).history) == ["loss"]


@pytest.mark.parametrize("name", ["acc", "categorical_accuracy", "sparse_categorical_accuracy"])
def test_accuracy_is_reported_under_the_name_that_was_given(name):
    model = classifier()
    model.compile("sgd", "cross_entropy", [name])
    history = model.fit(*table(), verbose=0, validation_split=0.2).history
    assert list(history) == ["loss", name, "val_loss", f"val_{name}"]


def test_each_epoch_prints_its_scores(capsys):
    model, (x, y) = classifier(), table()
    model.fit(x, y, verbose=0)
    model.evaluate(x, y)
    model.predict(x)
    assert capsys.readouterr() == ("", "")
    history = model.fit(x, y, epochs=2, validation_split=0.2).history
    out, err = capsys.readouterr()
    assert err == ""  # a bar would litter a log
    assert len(out.splitlines()) == 2
    for epoch, line in enumerate(out.splitlines()):
        assert line.startswith(f"Epoch {epoch + 1}/2 ")
        printed = dict(re.findall(r"(\w+): (\S+)", line))
        assert list(printed) == list(history)
        assert_close(list(map(float, printed.values())), [v[epoch] for v in history.values()], 5e-5)
    scores = model.evaluate(x, y, verbose=1)
    assert f"loss: {scores.loss:.4f}" in capsys.readouterr().out


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("verbose", [1, 2])
def test_a_terminal_shows_a_bar_that_does_not_change_the_result(device, monkeypatch, verbose):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    model, quiet = classifier(device), classifier(device)
    model.fit(*table(), verbose=verbose)
    quiet.fit(*table(), verbose=0)
    assert ("Epoch 1/1" in sys.stderr.getvalue()) == (verbose == 1)
    assert_same_state(model, quiet)


def test_summary_and_count_params(capsys):
    layers = [nn.Flatten(), nn.Dense(128, name="hidden"), nn.Dense(10, use_bias=False)]
    model = nn.Sequential([nn.Input((28, 28)), *layers], name="digits")
    assert model.layers == layers
    assert model.count_params() == 785 * 128 + 1280
    model.summary()
    text = capsys.readouterr().out
    assert "digits" in text
    assert re.search(r"Flatten.*\(None, 784\) +0\n", text)
    assert re.search(r"hidden \(Dense\) +\(None, 128\) +100,480\n", text)
    assert "Total params: 101,760" in text


def test_to_categorical():
    assert nn.utils.to_categorical([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert nn.to_categorical(np.array([[1.0], [0.0]]), 3).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert nn.to_categorical(np.uint8([255])).shape == (1, 256)
    assert nn.to_categorical(np.zeros((2, 3), int), num_classes=4).shape == (2, 3, 4)
    assert nn.to_categorical(1, 2).tolist() == [0, 1]
    assert nn.to_categorical([], 3).shape == (0, 3)
    for label in 3, -1, 0.5, math.nan:
        with pytest.raises(ValueError, match=f"label {label} in row 1 .* 0 to 2"):
            nn.to_categorical([0, label], 3)
