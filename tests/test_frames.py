"""A data frame's columns are found by the names that the model trained on."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fastnn as nn
from networks import assert_same_state, classifier, table
from reference import assert_identical

X, Y = table()
NAMES = list("abcdefg")
FRAME = pd.DataFrame(X, columns=NAMES)

CALLS = {
    "predict": lambda model, x: model.predict(x),
    "steps": lambda model, x: model.predict(x, steps=1),
    "forward": lambda model, x: model.forward(x),
    "evaluate": lambda model, x: np.array(model.evaluate(x, Y)),
    "train_on_batch": lambda model, x: np.array(model.train_on_batch(x, Y)),
    "fit": lambda model, x: np.array(model.fit(x, Y, verbose=0).history["loss"]),
    "validation": lambda model, x: np.array(
        model.fit(X, Y, verbose=0, validation_data=(x, Y)).history["val_loss"]
    ),
}


@pytest.mark.parametrize("first", ["fit", "train_on_batch"])
@pytest.mark.parametrize("name", CALLS)
def test_columns_are_matched_by_name(first, name):
    model, twin, call = classifier(), classifier(), CALLS[name]
    CALLS[first](model, FRAME), CALLS[first](twin, X)
    model = pickle.loads(pickle.dumps(model))
    for x in FRAME[NAMES[::-1]], FRAME.assign(note="text"), X, pd.DataFrame(X):
        assert_identical(call(model, x), call(twin, X))
    with pytest.raises(ValueError, match=r"lacks the columns 'c' .* has 'C'.*to_numpy"):
        call(model, FRAME.rename(columns={"c": "C"}))
    with pytest.raises(ValueError, match="names repeat"):
        call(model, FRAME[[*NAMES, "a"]])
    assert_same_state(model, twin)


def test_the_first_fit_matches_its_validation_data():
    histories = [
        classifier().fit(FRAME, Y, verbose=0, validation_data=(x, Y)).history
        for x in (X, FRAME[NAMES[::-1]])
    ]
    assert histories[0] == histories[1]


@pytest.mark.parametrize("name", ["fit", "train_on_batch"])
def test_refused_data_leaves_no_names(name):
    model = classifier()
    with pytest.raises(ValueError, match="nan"):
        CALLS[name](model, FRAME * np.nan)
    assert_identical(model.predict(FRAME.add_prefix("other")), model.predict(X))


def test_the_names_go_with_the_first_layers_and_outlast_weights_without_any(tmp_path):
    model, turned = classifier(), FRAME[NAMES[::-1]]
    model.save(tmp_path / "plain")
    model.fit(FRAME, Y, verbose=0)
    for other in nn.Sequential([model]), nn.Sequential(model.layers[:1]):
        assert_identical(other.predict(turned), other.predict(X))
    head, hidden = nn.Sequential(model.layers[1:]), model.layers[0](X)
    assert_identical(head.predict(pd.DataFrame(hidden).add_prefix("h")), model.predict(X))
    model.load_weights(tmp_path / "plain")
    assert_identical(model.predict(turned), model.predict(X))


def test_the_order_that_was_adapted_to_counts():
    models = []
    for adapted_to, trained_on in (FRAME, FRAME[NAMES[::-1]]), (X, X):
        layer = nn.Normalization()
        layer.adapt(adapted_to)
        models.append(nn.Sequential([layer, nn.Dense(3)], seed=0))
        models[-1].compile("adam", "cross_entropy")
        models[-1].fit(trained_on, Y, verbose=0)
    assert_same_state(*models)


def test_an_autoencoders_targets_follow_its_features():
    model, turned = nn.Sequential([nn.Dense(7)], seed=0), FRAME[NAMES[::-1]]
    model.compile("adam", "mse")
    history = model.fit(FRAME, FRAME, verbose=0, validation_data=(turned, turned)).history
    assert history["val_loss"][0] == model.evaluate(turned, turned) == model.evaluate(X, X)


def test_a_dataset_of_a_frame_must_have_the_same_columns():
    def batches(x):
        return nn.Dataset.from_tensor_slices((x, Y)).batch(16).prefetch(1)

    model, turned = classifier(), batches(FRAME[NAMES[::-1]])
    model.fit(batches(FRAME), verbose=0)
    restored = turned.map(lambda x, y: (x[:, ::-1], y))
    for x in batches(FRAME), batches(X), restored, FRAME[NAMES[::-1]]:
        assert_identical(model.predict(x), model.predict(X))
    calls = model.predict, model.evaluate, model.fit, lambda d: model.fit(X, Y, validation_data=d)
    for call in calls:
        with pytest.raises(ValueError, match="in that order"):
            call(turned)
