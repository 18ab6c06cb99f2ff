"""A fitted estimator's weights and copies, and estimators inside searches."""

import copy
import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastnn as nn
from test_sklearn_estimators import LEARNS, X, Y, assert_same_weights, classifier, regressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_follows_its_weights(model):
    (first, last), (hidden_bias, bias) = model.coefs_, model.intercepts_
    expected = (np.maximum(X @ first + hidden_bias, 0) @ last + bias)[:, 0]
    for predict in (model.predict, pickle.loads(pickle.dumps(model)).predict):
        np.testing.assert_allclose(predict(X), expected, atol=1e-12, equal_nan=False)


def test_changes_to_the_weights_take_effect(device):
    model = regressor(device=device).fit(X, Y)
    model.coefs_[0][2] = 0
    model.intercepts_[1] += 3
    assert_follows_its_weights(model)
    model.coefs_[1] = model.coefs_[1][::-1]
    assert_follows_its_weights(model)
    mine = np.ones((5, 16))
    model.coefs_ = [mine, model.coefs_[1].tolist()]
    assert_follows_its_weights(model)
    mine *= 2
    assert_follows_its_weights(model)


def test_an_array_that_is_taken_out_can_be_put_back():
    model = regressor().fit(X, Y)
    expected, kernel = model.predict(X), model.coefs_[0]
    model.coefs_[0] = np.zeros_like(kernel)
    assert np.ptp(model.predict(X)) == 0
    model.coefs_[0] = kernel
    np.testing.assert_array_equal(model.predict(X), expected)


def test_units_can_be_pruned_and_training_goes_on():
    model = regressor().partial_fit(X, Y)
    model.coefs_ = [model.coefs_[0][:, :4], model.coefs_[1][:4]]
    with pytest.raises(ValueError, match=r"intercepts_.*shape \(16,\), but \(4,\)"):
        model.predict(X)
    model.intercepts_[0] = model.intercepts_[0][:4]
    assert_follows_its_weights(model)
    model.set_params(hidden_layer_sizes=4).partial_fit(X, Y)
    assert model.model_.count_params() == 29


def test_the_model_shares_the_weights_and_can_be_saved(tmp_path):
    model = classifier(dropout=0.2).fit(X, Y)
    model.model_.set_weights([2 * weight for weight in model.model_.parameters])
    model.model_.save(tmp_path / "model.safetensors")
    loaded = nn.load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.predict(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.parameters[0], model.coefs_[0])
    assert not hasattr(classifier(), "model_")


def through_joblib(model, path, mode):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode=mode)


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda model, path: pickle.loads(pickle.dumps(model)),
        lambda model, path: copy.deepcopy(model),
        lambda model, path: through_joblib(model, path, None),
        lambda model, path: through_joblib(model, path, "r"),
    ],
    ids=["pickle", "deepcopy", "joblib", "read-only"],
)
def test_a_copy_carries_on_exactly(duplicate, tmp_path):
    model = regressor(dropout=0.2).partial_fit(X, Y)
    twin = duplicate(model, tmp_path / "model.joblib")
    assert_same_weights(twin.partial_fit(X, Y), model.partial_fit(X, Y))
    twin.coefs_[0][...] = 1
    assert_follows_its_weights(twin)
    assert (model.coefs_[0] != 1).all()


def test_a_clone_is_unfitted_and_trains_alike():
    model = regressor(loss=nn.Huber(0.3), dropout=0.1).fit(X, Y)
    assert not hasattr(clone(model), "coefs_")
    assert_same_weights(clone(model).fit(X, Y), model)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_parallel_search_gives_the_serial_results(backend):
    pipeline = make_pipeline(StandardScaler(), classifier(tol=0.01, **LEARNS))
    grid = {"mlpclassifier__alpha": [1e-4, 10], "mlpclassifier__dropout": [0, 0.2]}
    results = []
    for jobs in (1, 2):
        # Even these small arrays reach the processes as read-only memory maps.
        with joblib.parallel_config(backend, max_nbytes=100):
            search = GridSearchCV(pipeline, grid, cv=3, n_jobs=jobs, error_score="raise").fit(X, Y)
            scores = cross_val_score(pipeline, X, Y, n_jobs=jobs, error_score="raise")
        results.append([*search.cv_results_["mean_test_score"], *scores])
    assert results[0] == results[1]
    assert search.best_score_ > 0.85


def test_worker_processes_divide_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    threads = cross_val_score(
        classifier(), X, Y, cv=2, n_jobs=2, scoring=lambda *_: nn.get_num_threads()
    )
    assert threads.tolist() == [max(1, joblib.cpu_count() // 2)] * 2
