"""What the table commands do, in pandas and scikit-learn.

Run it as `python -m bench.tables_sklearn FUNCTION ARGUMENTS...`.
"""

import pickle
import sys
from pathlib import Path

import pandas as pd
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def pipeline(x, is_regression, seed):
    numbers = x.select_dtypes("number").columns
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    # Its early stopping watches accuracy, and so stops a small classifier far too soon.
    options = {
        "hidden_layer_sizes": (64, 64),
        "early_stopping": is_regression,
        "random_state": seed,
    }
    if is_regression:
        network = TransformedTargetRegressor(MLPRegressor(**options), transformer=StandardScaler())
    else:
        network = MLPClassifier(**options)
    return make_pipeline(columns, network)


def train(path, target, out, seed):
    x = pd.read_csv(path).dropna(subset=target)
    y = x.pop(target)
    is_regression = pd.api.types.is_numeric_dtype(y)
    x, x_test, y, y_test = train_test_split(
        x, y, test_size=0.2, random_state=int(seed), stratify=None if is_regression else y
    )
    model = pipeline(x, is_regression, int(seed)).fit(x, y)
    Path(out).write_bytes(pickle.dumps(model))
    _report(model, x_test, y_test)


def evaluate(path, target, model):
    x = pd.read_csv(path).dropna(subset=target)
    _report(pickle.loads(Path(model).read_bytes()), x.drop(columns=target), x[target])


def predict(path, model, out):
    predictions = pickle.loads(Path(model).read_bytes()).predict(pd.read_csv(path))
    pd.Series(predictions).to_csv(out, index=False)


def _report(model, x, y):
    is_regression = pd.api.types.is_numeric_dtype(y)
    print("R2" if is_regression else "accuracy", model.score(x, y))
    if not is_regression:
        print(classification_report(y, model.predict(x)))


if __name__ == "__main__":
    {"train": train, "evaluate": evaluate, "predict": predict}[sys.argv[1]](*sys.argv[2:])
