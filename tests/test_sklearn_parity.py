"""The estimators beside scikit-learn's own: one `random_state`, no shuffling, and float64."""

import inspect
import warnings

import numpy as np
import pytest
import scipy.sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import _multilayer_perceptron

import fastnn.sklearn
from fastnn.sklearn._estimator import Estimator

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore:.*iprint:DeprecationWarning",  # scikit-learn 1.6 passes that to SciPy
)

# Weights and the Poisson loss came to scikit-learn's MLP together.
needs_weights = pytest.mark.skipif(
    "sample_weight" not in inspect.signature(neural_network.MLPRegressor.fit).parameters,
    reason="needs scikit-learn 1.7 to compare with",
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(67, 5))  # four batches of 16, and one of 3
WEIGHTS = RNG.uniform(0, 3, len(X)) * (RNG.random(len(X)) > 0.1)
TASKS = {
    "binary": ("MLPClassifier", np.where(X[:, 0] > X[:, 1], 1, -1), {}),
    "multi-class": ("MLPClassifier", X[:, :4].argmax(axis=1) * 3, {}),
    "multi-label": ("MLPClassifier", (X[:, :3] > 0).astype(int), {}),
    "one output": ("MLPRegressor", X[:, 0] * X[:, 1], {}),
    "multi-output": ("MLPRegressor", np.sin(X[:, :3]), {}),
    "poisson": ("MLPRegressor", RNG.poisson(np.exp(X[:, 0])), {"loss": "poisson"}),
    "poisson outputs": ("MLPRegressor", RNG.poisson(np.exp(X[:, :2])), {"loss": "poisson"}),
}
SGD = {"solver": "sgd", "learning_rate_init": 0.02}
SOLVERS = {
    "adam": {"learning_rate_init": 0.01},
    "adam's epsilon": {"epsilon": 0.01, "beta_1": 0.7, "beta_2": 0.9, "learning_rate": "adaptive"},
    "plain": {**SGD, "momentum": 0},
    "momentum": {**SGD, "nesterovs_momentum": False},
    "nesterov": SGD,
    "invscaling": {**SGD, "learning_rate": "invscaling", "power_t": 0.2},
    "adaptive": {**SGD, "learning_rate": "adaptive", "tol": 0.05, "n_iter_no_change": 1},
}
each_task = pytest.mark.parametrize(
    "task", [pytest.param(name, marks=[needs_weights] * ("poisson" in name)) for name in TASKS]
)
each_solver = pytest.mark.parametrize("solver", SOLVERS)
with_and_without_weights = pytest.mark.parametrize(
    "given",
    [{}, pytest.param({"sample_weight": WEIGHTS}, marks=needs_weights)],
    ids=["", "weights"],
)


def pair(task, **options):
    """Our estimator, scikit-learn's, and the targets."""
    name, y, more = TASKS[task]
    settings = {"hidden_layer_sizes": (9, 6), "alpha": 0.1, "batch_size": 16, "max_iter": 12}
    settings |= {"shuffle": False, "random_state": 3, **more, **options}
    return getattr(fastnn.sklearn, name)(**settings), getattr(neural_network, name)(**settings), y


def close(ours, theirs, tolerance=1e-6):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)


def assert_alike(ours, theirs):
    names = {name for name in vars(theirs) if name.endswith("_")}
    assert {name for name in vars(ours) if name.endswith("_")} == names
    for name in names:
        mine, expected = getattr(ours, name), getattr(theirs, name)
        if name in ("coefs_", "intercepts_"):
            for arrays in zip(mine, expected, strict=True):
                close(*arrays, 1e-5)
        elif np.asarray(expected).dtype.kind == "f":
            close(mine, expected)
        else:
            np.testing.assert_array_equal(mine, expected, strict=True)
    if hasattr(theirs, "predict_proba"):
        close(ours.predict_log_proba(X), theirs.predict_log_proba(X), 1e-5)
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
    else:
        close(ours.predict(X), theirs.predict(X), 1e-4)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_have_the_same_defaults_and_positions(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters
        for module in (fastnn.sklearn, neural_network)
    )
    for key, parameter in theirs.items():
        assert (ours[key].default, ours[key].kind) == (parameter.default, parameter.kind)
    positional = [key for key in theirs if theirs[key].kind is not inspect.Parameter.KEYWORD_ONLY]
    assert [key for key in ours if key in theirs][: len(positional)] == positional


@each_task
@each_solver
@with_and_without_weights
def test_fit_and_a_warm_start(task, solver, given):
    ours, theirs, y = pair(task, warm_start=True, **SOLVERS[solver])
    for _ in range(2):
        assert_alike(ours.fit(X, y, **given), theirs.fit(X, y, **given))


@each_task
@pytest.mark.parametrize("solver", ["adam's epsilon", "invscaling", "adaptive"])
@with_and_without_weights
def test_partial_fit(task, solver, given):
    ours, theirs, y = pair(task, **SOLVERS[solver])
    options = {}
    if TASKS[task][0] == "MLPClassifier":
        options["classes"] = np.unique(y) if y.ndim == 1 else np.arange(y.shape[1])
    for rows in [slice(0, 40), slice(40, 67), slice(10, 30)] * 3:
        options |= {name: value[rows] for name, value in given.items()}
        for estimator in (ours, theirs):
            estimator.partial_fit(X[rows], y[rows], **options)
    assert_alike(ours, theirs)


def test_partial_fit_keeps_its_momentum_when_weights_are_assigned():
    ours, theirs, y = pair("one output", **SGD)
    for estimator in (ours, theirs):
        for _ in range(3):
            estimator.partial_fit(X, y)
            estimator.coefs_ = [kernel / 2 for kernel in estimator.coefs_]
    assert_alike(ours, theirs)


@each_task
@with_and_without_weights
def test_lbfgs(task, given):
    ours, theirs, y = pair(task, solver="lbfgs", activation="tanh", max_iter=6)
    assert_alike(ours.fit(X, y, **given), theirs.fit(X, y, **given))


@pytest.mark.parametrize(
    "task", ["multi-class", "multi-output", pytest.param("poisson", marks=needs_weights)]
)
@with_and_without_weights
@pytest.mark.parametrize("solver", ["adam", "invscaling", "lbfgs"])
def test_each_device(task, given, solver, device):
    ours, theirs, y = pair(task, max_iter=2, **SOLVERS.get(solver, {"solver": solver}))
    ours.set_params(device=device, warm_start=True)
    theirs.set_params(warm_start=True)
    for _ in range(2):
        assert_alike(ours.fit(X, y, **given), theirs.fit(X, y, **given))


@pytest.mark.parametrize(
    "options",
    [
        *({"activation": name} for name in ("identity", "logistic", "tanh")),
        {"hidden_layer_sizes": 7},
        {"hidden_layer_sizes": ()},
        {"batch_size": "auto"},
        {"batch_size": 1, "max_iter": 2},
        {"alpha": 0},
        {**SGD, "momentum": 1.0, "max_iter": 3},
        {"tol": 1.0, "n_iter_no_change": np.inf},
    ],
    ids=str,
)
def test_other_settings(options):
    ours, theirs, y = pair("multi-class", **options)
    assert_alike(ours.fit(X, y), theirs.fit(X, y))


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_features(form, solver):
    ours, theirs, y = pair("multi-class", solver=solver, max_iter=5)
    x = form(np.maximum(X, 0))
    assert_alike(ours.fit(x, y), theirs.fit(x, y))
    close(ours.predict_proba(x), theirs.predict_proba(x))


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({}, True),
        ({"tol": 0.5, "n_iter_no_change": 3}, False),
        ({"tol": 5.0, "n_iter_no_change": 10}, False),  # stops in the very last epoch
        ({**SOLVERS["adaptive"], "max_iter": 200}, False),
        ({"solver": "lbfgs", "max_iter": 3}, True),
        ({"solver": "lbfgs", "max_fun": 3}, True),
        ({"solver": "lbfgs", "tol": 0.1}, False),
    ],
    ids=str,
)
def test_they_stop_and_warn_alike(options, warns):
    ours, theirs, y = pair("binary", **options)
    for estimator in (ours, theirs):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            estimator.fit(X, y)
        assert [w.category for w in caught] == [ConvergenceWarning] * warns
    assert_alike(ours, theirs)


@each_task
@with_and_without_weights
def test_early_stopping_on_the_same_rows(task, given, monkeypatch):
    options = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 2}
    ours, theirs, y = pair(task, max_iter=60, tol=0.01, learning_rate_init=0.02, **options)
    hold_out, kept = Estimator._hold_out, np.zeros(len(X), bool)

    def note_rows(*arguments):
        training, validate = hold_out(*arguments)
        kept[training.subset] = True
        return training, validate

    def split(*arrays, **_):
        return [array[rows] for array in arrays for rows in (kept, ~kept)]

    monkeypatch.setattr(Estimator, "_hold_out", note_rows)
    monkeypatch.setattr(_multilayer_perceptron, "train_test_split", split)
    assert_alike(ours.fit(X, y, **given), theirs.fit(X, y, **given))
    assert ours.n_iter_ < 60
    assert kept.sum() == 46


@needs_weights
@pytest.mark.parametrize("task", ["multi-class", "multi-output", "poisson"])
def test_shuffled_batches_are_weighed_by_their_own_rows(task, monkeypatch):
    ours, theirs, y = pair(task, shuffle=True)
    shuffled, orders = fastnn._cpu.shuffled, []
    monkeypatch.setattr(
        fastnn._cpu, "shuffled", lambda *given: orders.append(shuffled(*given)) or orders[-1]
    )
    monkeypatch.setattr(_multilayer_perceptron, "shuffle", lambda *_, **__: orders.pop(0))
    ours.fit(X, y, sample_weight=WEIGHTS)
    assert len({tuple(order) for order in orders}) == 12
    assert_alike(ours, theirs.fit(X, y, sample_weight=WEIGHTS))
