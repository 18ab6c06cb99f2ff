"""What the estimators add to scikit-learn's, how they take their input, and how they fail."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils.class_weight import compute_sample_weight

import fastnn as nn
from fastnn.sklearn import MLPClassifier, MLPRegressor
from fastnn.sklearn._estimator import Estimator
from fastnn.sklearn._objective import Objective
from fastnn.sklearn._parameters import ACTIVATIONS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(120, 5))
Y = X[:, :3].argmax(axis=1)
NAMES = np.array(["ant", "bee", "cat"])
SMALL = {"hidden_layer_sizes": 16, "max_iter": 5, "batch_size": 32, "random_state": 0}
LEARNS = {"max_iter": 60, "learning_rate_init": 0.02}


def classifier(**options):
    return MLPClassifier(**SMALL | options)


def regressor(**options):
    return MLPRegressor(**SMALL | options)


def assert_same_weights(first, second, tolerance=0.0):
    for arrays in zip(first.model_.parameters, second.model_.parameters, strict=True):
        np.testing.assert_allclose(*arrays, rtol=0, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize(
    "labels",
    [
        NAMES,
        NAMES.astype(object),
        np.array([-7, 0, 10**12]),
        np.array([2, 5, 9], np.uint8),
        np.array([1.0, 2.0, 4.0]),
    ],
    ids=str,
)
def test_labels_of_any_kind_come_back_as_they_were(labels):
    named, plain = classifier().fit(X, labels[Y]), classifier().fit(X, Y)
    np.testing.assert_array_equal(named.classes_, labels, strict=True)
    np.testing.assert_array_equal(named.predict(X), labels[plain.predict(X)], strict=True)


def test_booleans_and_a_single_class():
    assert classifier().fit(X, Y == 0).predict(X).dtype == bool
    assert set(classifier().fit(X, ["ant"] * len(X)).predict(100 * X)) == {"ant"}


def test_a_missing_label_is_not_a_class():
    with pytest.raises(ValueError, match="y is None in row 2"):
        classifier().fit(X, ["ant", "bee", None] * 40)


def test_sparse_labels():
    labels = (X[:, :3] > 0).astype(int)
    sparse = classifier().fit(X, scipy.sparse.csr_array(labels))
    assert_same_weights(sparse, classifier().fit(X, labels))


def test_a_data_frame():
    table = pd.DataFrame(X, columns=list("abcde"))
    model = classifier().fit(table, pd.Series(NAMES[Y], dtype="category"), pd.Series(Y + 1))
    assert_same_weights(model, classifier().fit(X, Y, Y + 1))
    assert list(model.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[list("badce")])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)


@pytest.mark.parametrize("given", ["float32", "float64", "uint8", "int64", "bool", ">f8"])
def test_only_float32_features_give_a_float32_model(given):
    x = (X > 0).astype(given)
    model = regressor().fit(x, X[:, 0])
    expected = "float32" if given == "float32" else "float64"
    assert model.coefs_[0].dtype == model.predict(x).dtype == expected
    assert_same_weights(model, regressor().fit(x.astype(float), X[:, 0]), 1e-6)
    assert regressor(solver="lbfgs").fit(x, X[:, 0]).coefs_[0].dtype == "float64"


def test_read_only_and_sliced_input(tmp_path):
    np.save(tmp_path / "table.npy", np.column_stack([X, Y, Y + 1]))
    np.save(tmp_path / "x.npy", X)
    table, x = (np.load(tmp_path / name, mmap_mode="r") for name in ("table.npy", "x.npy"))
    expected = classifier().fit(X, Y, Y + 1)
    for features in (x, table[:, :5], np.asfortranarray(X)):
        model = classifier().fit(features, table[:, -2], table[:, -1])
        assert_same_weights(model, expected)
        np.testing.assert_array_equal(model.predict(features), expected.predict(X))


def test_a_column_of_targets_is_taken_as_a_vector():
    with pytest.warns(DataConversionWarning):
        assert regressor().fit(X, X[:, :1]).predict(X).shape == (len(X),)


def test_a_warm_start_runs_max_iter_epochs_each_time():
    model = classifier(warm_start=True).fit(X, Y).fit(X, Y)
    assert (model.n_iter_, len(model.loss_curve_), model.t_) == (5, 10, 1200)
    assert len(model.set_params(warm_start=False).fit(X, Y).loss_curve_) == 5


def test_a_warm_start_takes_new_settings():
    model = classifier(warm_start=True, solver="lbfgs").fit(X, Y)
    model.set_params(solver="adam", dropout=0.1, activation="gelu").fit(X, Y)
    assert [type(layer) for layer in model.model_.layers] == [nn.Dense, nn.Dropout, nn.Dense]
    model.set_params(early_stopping=True).fit(X, Y)
    assert (len(model.loss_curve_), len(model.validation_scores_)) == (10, 5)
    with pytest.raises(ValueError, match=r"sizes \[5, 16, 3\].*\[5, 4, 3\]"):
        model.set_params(hidden_layer_sizes=4).fit(X, Y)


def test_partial_fits_shuffle_and_drop_as_one_fit_does():
    model = classifier(dropout=0.3)
    for _ in range(5):
        model.partial_fit(X, Y, classes=[0, 1, 2])
    assert_same_weights(model, classifier(dropout=0.3).fit(X, Y))


@pytest.mark.parametrize("shuffle", [True, False])
def test_sorted_rows_are_held_out_by_class_and_again_on_resuming(shuffle, monkeypatch):
    y, hold_out, subsets = np.repeat(np.arange(4), 30), Estimator._hold_out, []

    def note_rows(*arguments):
        training, validate = hold_out(*arguments)
        subsets.append(training.subset)
        return training, validate

    monkeypatch.setattr(Estimator, "_hold_out", note_rows)
    options = {"early_stopping": True, "validation_fraction": 0.25, "warm_start": True}
    classifier(shuffle=shuffle, **options).fit(X, y).fit(X, y)
    assert sorted(np.bincount(y[subsets[0]])) == [22, 22, 23, 23]
    np.testing.assert_array_equal(*subsets)


def test_resumed_early_stopping_keeps_better_earlier_weights(device):
    model = regressor(early_stopping=True, warm_start=True, max_iter=2, device=device)
    before = model.fit(X, X[:, 0]).model_.get_weights()
    model.set_params(learning_rate_init=50.0).fit(X, X[:, 0])
    assert max(model.validation_scores_[2:]) < model.best_validation_score_
    np.testing.assert_array_equal(model.coefs_[0], before[0])


@pytest.mark.parametrize("class_weight", ["balanced", {"ant": 5, "cat": 0.5}])
@pytest.mark.parametrize("y", [NAMES[Y], NAMES[2 * (Y > 0)]], ids=["three", "two"])
def test_class_weight_is_a_sample_weight(class_weight, y):
    expected = classifier().fit(X, y, compute_sample_weight(class_weight, y))
    assert_same_weights(classifier(class_weight=class_weight).fit(X, y), expected, 1e-12)


def test_balancing_counts_the_sample_weights():
    options = {"class_weight": "balanced", "batch_size": "auto"}
    counts = 1 + 2 * (Y == 0)[: len(X) // 2]
    x, y = X[: len(counts)], Y[: len(counts)]
    repeated = classifier(**options).fit(x.repeat(counts, axis=0), y.repeat(counts))
    assert_same_weights(classifier(**options).fit(x, y, counts), repeated, 1e-12)


def test_class_weight_for_several_labels():
    y, given = (X[:, :2] > 0).astype(int), [{0: 1, 1: 3}, {0: 2, 1: 1}]
    expected = classifier().fit(X, y, np.where(y[:, 0], 3, 1) * np.where(y[:, 1], 1, 2))
    assert_same_weights(classifier(class_weight=given).fit(X, y), expected, 1e-12)


def test_a_batch_without_weight_teaches_nothing():
    options = {"shuffle": False, "solver": "sgd", "momentum": 0}
    model = classifier(**options).fit(X, Y, np.arange(len(X)) >= 32)
    assert_same_weights(model, classifier(**options).fit(X[32:], Y[32:]), 1e-12)


def test_dropout_acts_in_training_only(device):
    options = {"dropout": 0.5, "hidden_layer_sizes": (16, 16), "learning_rate_init": 0.02}
    model = classifier(device=device, **options).fit(X, Y)
    assert model.loss_ > 1.2 * classifier(**options | {"dropout": 0}).fit(X, Y).loss_
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_learns(activation):
    assert classifier(activation=activation, **LEARNS).fit(X, Y).score(X, Y) > 0.9


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("absolute_error", np.abs),
        ("huber", lambda e: np.where(abs(e) < 1, e**2 / 2, abs(e) - 0.5)),
        (nn.Huber(0.5), lambda e: np.where(abs(e) < 0.5, e**2 / 2, abs(e) / 2 - 0.125)),
        (lambda y, p: ((p - y) ** 4, 4 * (p - y) ** 3), lambda e: e**4),
    ],
)
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_other_regression_losses(loss, formula, solver):
    y, weights = X[:, :2], Y + 1.0
    model = regressor(loss=loss, solver=solver, alpha=0, **LEARNS).fit(X, y, weights)
    assert model.score(X, y) > 0.95
    expected = np.average(formula(model.predict(X) - y).mean(axis=1), weights=weights)
    model.set_params(warm_start=True, solver="sgd", max_iter=1, batch_size="auto")
    assert model.fit(X, y, weights).loss_ == pytest.approx(expected)


@pytest.mark.parametrize(
    "y", [Y, Y == 0, (X[:, :2] > 0).astype(int)], ids=["three", "two", "multi"]
)
@pytest.mark.parametrize("loss", ["perceptron", lambda y, p: ((p - y) ** 2, 2 * (p - y))])
def test_other_classification_losses(loss, y):
    model = classifier(loss=loss, early_stopping=True, n_iter_no_change=20, **LEARNS).fit(X, y)
    assert model.score(X, y) > 0.8
    assert hasattr(model, "predict_proba") == (loss != "perceptron")


def test_verbose_prints_each_epoch(capsys):
    model = classifier(verbose=True, tol=10, n_iter_no_change=1).fit(X, Y)
    *epochs, last = capsys.readouterr().out.splitlines()
    assert epochs == [f"Iteration {i + 1}, loss = {v:.8f}" for i, v in enumerate(model.loss_curve_)]
    assert last.endswith("stopping")


def test_ctrl_c_keeps_the_finished_epochs(monkeypatch):
    run, calls = Objective.run, iter(range(3))

    def interrupted(*arguments):
        loss = run(*arguments)
        if next(calls) == 2:
            raise KeyboardInterrupt
        return loss

    expected = classifier(max_iter=2).fit(X, Y)
    monkeypatch.setattr(Objective, "run", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        model = classifier().fit(X, Y)
    assert model.loss_curve_ == expected.loss_curve_
    assert_same_weights(model, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (4, 0)},
        {"hidden_layer_sizes": 2.5},
        {"activation": "step"},
        {"solver": "newton"},
        {"learning_rate": 0.1},
        {"learning_rate_init": 0},
        {"alpha": -1},
        {"batch_size": "all"},
        {"max_iter": 0},
        {"momentum": 1.5},
        {"shuffle": "no"},
        {"n_iter_no_change": 0},
        {"dropout": 1},
        {"dropout": 0.1, "solver": "lbfgs"},
        {"validation_fraction": 0.001, "early_stopping": True},
        {"class_weight": "even"},
        {"loss": "hinge"},
        {"device": "gpu"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    model = classifier(**options)
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def with_nan(row):
    x = X.copy()
    x[row, 2] = np.nan
    return x


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((with_nan(100), Y), "contains NaN"),
        ((scipy.sparse.csr_array(with_nan(100)), Y), "contains NaN"),
        ((X, X[:, 0]), "Unknown label type"),
        ((X, np.column_stack([Y, Y])), "multiclass-multioutput"),
        ((X, Y, -np.ones(len(X))), "at least 0"),
        ((X, Y, np.zeros(len(X))), "weight is zero"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"warm_start": True}, {"solver": "lbfgs"}], ids=str)
def test_bad_data_loses_nothing(arguments, message, options):
    model = classifier(**options).fit(X, Y)
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert_same_weights(model, classifier(**options).fit(X, Y))
    assert model.classes_.tolist() == [0, 1, 2]


def test_nan_is_found_in_held_out_rows_too():
    for row in range(10):
        with pytest.raises(ValueError, match="contains NaN"):
            regressor(early_stopping=True, validation_fraction=0.5).fit(with_nan(row), Y)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_divergence_is_a_value_error(loss):
    with pytest.raises(ValueError, match="Lower the learning rate"):
        regressor(loss=loss, solver="sgd", learning_rate_init=1e6).fit(X, Y)


def test_poisson_targets_are_counts(dtype):
    x, counts = X.astype(dtype), np.exp(X[:, 0]).round()
    assert regressor(loss="poisson", **LEARNS).fit(x, counts).score(x, counts) > 0.9
    with pytest.raises(ValueError, match="at least 0"):
        regressor(loss="poisson").fit(x, counts - 1)


def test_a_large_batch_is_cut_with_a_warning():
    with pytest.warns(UserWarning, match="batch_size=500") as caught:
        model = classifier(batch_size=500, tol=10, n_iter_no_change=1).fit(X, Y)
    assert caught[0].filename == __file__
    assert_same_weights(model, classifier(batch_size=120, max_iter=3).fit(X, Y))


def test_the_classes_cannot_change():
    with pytest.raises(ValueError, match="needs classes"):
        classifier().partial_fit(X, Y)
    model = classifier().partial_fit(X[Y > 0], Y[Y > 0], classes=[2, 1, 0])
    with pytest.raises(ValueError, match=r"labels \[3\]"):
        model.partial_fit(X, Y + 1)
    with pytest.raises(ValueError, match="same classes"):
        model.partial_fit(X, Y, classes=[0, 1, 2, 3])
    with pytest.raises(ValueError, match="same classes"):
        model.set_params(warm_start=True).fit(X, Y % 2)


def test_what_partial_fit_cannot_do():
    assert not hasattr(regressor(solver="lbfgs"), "partial_fit")
    for options in ({"early_stopping": True}, {"class_weight": "balanced"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            classifier(**options).partial_fit(X, Y, classes=[0, 1, 2])
