"""A data frame's columns are found by the names that the model trained on."""

import pickle

import numpy as np
import pandas as pd
import pytest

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
