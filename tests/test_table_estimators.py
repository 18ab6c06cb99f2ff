"""TableClassifier and TableRegressor, and the files that they save."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnn as nn
import processes
from fastnn.tables import TableWarning
from tables import orders

pd = pytest.importorskip("pandas")
selection = pytest.importorskip("sklearn.model_selection")

from fastnn.sklearn import TableClassifier, TableRegressor  # noqa: E402

FILES = Path(__file__).parent / "files"
FRAME = pd.DataFrame(orders(400))
X = FRAME.drop(columns=["cost", "size"])


@pytest.fixture(scope="module")
def regressor():
    return TableRegressor(random_state=0).fit(X, FRAME["cost"])


def test_cross_validation_and_search():
    scores = selection.cross_val_score(TableRegressor(random_state=0), X, FRAME["cost"], cv=3)
    assert scores.min() > 0.95
    grid = {"max_iter": [1, 50], "learning_rate_init": [1e-3]}
    search = selection.GridSearchCV(TableClassifier(random_state=0), grid, cv=2)
    assert search.fit(X, FRAME["size"]).best_params_["max_iter"] == 50
    assert search.best_score_ > 0.9


def test_it_stops_early_and_describes_the_columns(capsys):
    noise = np.random.default_rng(0).normal(size=len(X))
    model = TableRegressor(drop="Depth", random_state=0).fit(X, noise)
    assert model.n_iter_ < 40
    assert model.columns_["depth"] == "dropped: as asked"
    model.summary()
    assert "region  3 categories, one-hot" in capsys.readouterr().out


def test_a_fit_that_fails_leaves_the_earlier_labels():
    model = TableClassifier(max_iter=2, random_state=0).fit(X, FRAME["size"])
    earlier = model.predict(X)
    with pytest.raises(ValueError, match="no column is left"):
        model.fit(pd.DataFrame({"constant": [1] * 40}), ["no", "yes"] * 20)
    assert_array_equal(model.predict(X), earlier)


def test_one_stray_cell_among_blanks_counts_as_empty(regressor):
    rows = X[:3].assign(weight=[None, "tbd", None])
    with pytest.warns(TableWarning, match="'tbd' in column 'weight'"):
        predictions = regressor.predict(rows)
    assert_array_equal(predictions, regressor.predict(rows.assign(weight=None)))
    with pytest.raises(ValueError, match="is not a number"):
        regressor.predict(rows.assign(weight=[None, "tbd", "tbd"]))


def test_a_device_trains_and_serves(device, tmp_path):
    model = TableClassifier(hidden_layer_sizes=8, max_iter=2, random_state=0, device=device)
    model.fit(X[:64], FRAME["size"][:64]).save(tmp_path / "model")
    for place in "cpu", device:
        loaded = nn.load(tmp_path / "model", device=place)
        assert_allclose(loaded.predict_proba(X[:9]), model.predict_proba(X[:9]), atol=1e-5)


def test_a_seed_fixes_the_model_and_a_pickle_keeps_it(regressor):
    again = TableRegressor(random_state=0).fit(X.to_dict("records"), FRAME["cost"].tolist())
    assert_array_equal(pickle.loads(pickle.dumps(again)).predict(X), regressor.predict(X))


def test_every_dtype_gives_the_same_rows(regressor):
    frame = X.head(5).copy()
    frame.loc[0, ["weight", "region", "day"]] = None
    expected = regressor.predict(frame)
    moments = pd.to_datetime(frame["day"]).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for other in (
        frame.convert_dtypes(),
        frame.astype("category"),
        frame.assign(day=moments),
        frame.astype(str).where(frame.notna(), "").rename(columns=str.upper).iloc[:, ::-1],
        frame.assign(unknown=1).to_dict("records"),
    ):
        assert_array_equal(regressor.predict(other), expected)


def test_rows_may_spell_a_name_differently(regressor):
    first, second = X.head(2).to_dict("records")
    rows = [first, {name.title(): cell for name, cell in second.items()}]
    assert_array_equal(regressor.predict(rows), regressor.predict(X.head(2)))
    assert regressor.predict([]).shape == (0,)


@pytest.mark.parametrize(
    "labels",
    [["NA", "na"], [3, -1], [False, True], pd.array([7, 8]), pd.array([False, True]), ["01", "1"]],
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    y = pd.Series(labels).take((FRAME["size"] == "large").astype(int))
    model = TableClassifier(random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    loaded = nn.load(tmp_path / "model")
    assert repr(loaded.classes_.tolist()) == repr(sorted(pd.Series(labels).tolist()))
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert model.score(X, y.tolist()) > 0.9


def test_an_array_is_matched_by_position():
    array = X.to_numpy()
    model = TableRegressor(drop=[1], random_state=0).fit(array, FRAME["cost"])
    assert model.score(array, FRAME["cost"]) > 0.95
    with pytest.raises(ValueError, match=r"has 5 features, but .* expecting 4"):
        model.predict(np.hstack([array[:, :1], array]))
    with pytest.raises(ValueError, match="has 3 columns, but training had 4"):
        model.model_.predict(array[:, 1:])


def test_weights_favour_a_class():
    def large(weights=None, **options):
        model = TableClassifier(random_state=0, **options).fit(
            X[["weight"]], FRAME["size"], weights
        )
        return np.mean(model.predict(X) == "large")

    assert large(class_weight={"large": 10, "small": 1}) > large() + 0.15
    assert large(np.where(FRAME["size"] == "large", 10, 1)) > large() + 0.15


@pytest.mark.parametrize(
    ("make", "name", "leak"),
    [
        (TableRegressor, "cost", np.log(FRAME["cost"])),
        (TableClassifier, "size", FRAME["size"].str[0]),
        (TableClassifier, "size", FRAME["weight"] + FRAME["depth"]),
    ],
)
def test_a_column_that_determines_the_target_is_named(make, name, leak):
    with pytest.warns(TableWarning, match=f"'leak' alone nearly determines '{name}'"):
        assert make(max_iter=1).fit(X.assign(leak=leak), FRAME[name]).leaks_ == ["leak"]


def test_a_wild_target_does_not_ruin_the_model():
    y = FRAME["cost"].where(FRAME.index != 5, 1e12)
    with pytest.warns(TableWarning, match="as far as 1e\\+12"):
        model = TableRegressor(random_state=0).fit(X, y)
    assert np.median(abs(model.predict(X) - FRAME["cost"])) < 200


def test_many_categories_are_learnt():
    random = np.random.default_rng(0)
    shops, days = random.integers(200, size=4000), random.integers(50, size=4000)
    y = random.normal(size=200)[shops] + random.normal(size=50)[days]
    frame = pd.DataFrame({"shop": shops, "day": days})
    model = TableRegressor(categories=["shop", "day"], random_state=0).fit(frame[:3500], y[:3500])
    assert model.score(frame[3500:], y[3500:]) > 0.9


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda m: m.predict(X.rename(columns={"depth": "deph"})), ValueError, "mean 'deph'"),
        (lambda m: m.predict({"weight": 1}), TypeError, "a list with a dict for each row"),
        (lambda m: m.predict(X.assign(region=[[1]] * len(X))), ValueError, "must be one value"),
        (lambda m: m.fit(X, [None, *FRAME["cost"][1:]]), ValueError, "first in row 0"),
        (lambda m: m.fit(X, FRAME["size"]), ValueError, "regression needs numbers"),
        (lambda m: m.fit(X, [1, 2]), ValueError, "inconsistent numbers"),
        (lambda m: m.fit(X[["depth", "depth"]], X["depth"]), ValueError, "2 columns are named"),
        (lambda m: m.fit(X[["depth"]] * 0, X["depth"]), ValueError, "no column is left"),
        (lambda m: TableClassifier().fit(X, ["a"] * len(X)), ValueError, "only one class"),
        (lambda m: TableClassifier().fit(X, ["a", None] * 200), ValueError, "in 200 rows"),
        (lambda m: TableClassifier().predict(X), ValueError, "not fitted"),
    ],
)
def test_mistakes_are_named(regressor, call, error, cause):
    with pytest.raises(error, match=cause):
        call(copy.copy(regressor))


def test_serving_dicts_needs_only_the_required_packages():
    absent = "pandas", "sklearn", "scipy", "pyarrow", "clevercsv", "dateutil", "matplotlib"
    printed = processes.run(
        f"""
        import json
        expected = json.load(open({str(FILES / "table_1.json")!r}))
        model = nn.load({str(FILES / "table_1.safetensors")!r})
        print(json.dumps([model.predict(expected["rows"]).tolist(), model.classes_.tolist()]))
        """,
        first=f"import sys; sys.modules.update(dict.fromkeys({absent}))",
    )
    assert json.loads(printed) == [["large", "small", "small"], ["large", "small"]]


def test_a_file_of_version_1_gives_its_recorded_results():
    expected = json.loads((FILES / "table_1.json").read_text())
    model = nn.load(FILES / "table_1.safetensors")
    assert_allclose(model.transform(expected["rows"]), expected["inputs"], atol=1e-6)
    assert_allclose(model.predict_proba(expected["rows"]), expected["probabilities"], atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda e, p: p.update(version=2), "version 2 of the preprocessing is unknown"),
        (lambda e, p: p["columns"][0].update(kind="text"), "kind of column 'text'"),
        (lambda e, p: p["columns"][0].update(power=2), "the field 'power'"),
        (lambda e, p: p["columns"][0].update(width=0), "the width of column 'day'"),
        (lambda e, p: p["columns"][0].update(name="depth"), "names a column twice"),
        (lambda e, p: p["columns"][0].pop("mean"), "lacks the field 'mean'"),
        (lambda e, p: p["columns"].pop(0), "needs inputs and outputs"),
        (lambda e, p: p["columns"][4].update(pooled_id=9), "ids that its embedding lacks"),
        (lambda e, p: p["spelling"].update(decimal=";"), "the decimal of the spelling"),
        (lambda e, p: e["classes"].append("huge"), "needs inputs and outputs"),
        (lambda e, p: e.update(classes=["a", "a"]), "must be distinct"),
        (lambda e, p: e.pop("classes"), "the target lacks"),
        (lambda e, p: e.update(preprocessing=[]), "must be a dict"),
    ],
)
def test_damaged_preprocessing_is_refused_on_loading(tmp_path, damage, cause):
    network = nn.load(FILES / "table_1.safetensors").network
    damage(network.extras, network.extras["preprocessing"])
    network.save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"cannot load .*{cause}"):
        nn.load(tmp_path / "model")


@pytest.mark.parametrize(("rare", "treatment"), [(1, "takes that as"), (40, "keeps them")])
def test_a_slip_is_cut_down_but_a_rare_group_is_learnt(rng, rare, treatment):
    size, is_rare = rng.normal(size=5000), np.arange(5000) % (5000 // rare) == 0
    table = pd.DataFrame({"size": size, "kind": np.where(is_rare, "yacht", "bike")})
    price = np.where(is_rare, 50_000, 500) + 50 * size
    with pytest.warns(TableWarning) as caught:
        estimator = TableRegressor(random_state=0).fit(table, price)
    assert any(treatment in str(warning.message) for warning in caught)
    rows = ~is_rare if rare == 1 else slice(None)
    assert estimator.score(table[rows], price[rows]) > 0.9
