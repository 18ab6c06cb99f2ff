"""`MLPClassifier` and `MLPRegressor` as a user calls them, with scikit-learn's defaults."""

import importlib
import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bench.rows import CheckError, Job, Row, Timer
from bench.workload import Workload

_HELD_OUT = 10_000


@dataclass(frozen=True, kw_only=True)
class Estimation(Row):
    """A whole `fit`, or a prediction after it. The answer is the score on held-out rows."""

    workload: Workload
    epochs: int
    api: str = "fit"  # or "predict", "predict_proba"
    predicted: int = _HELD_OUT  # rows
    options: tuple = ()  # more parameters, as pairs
    weighted: bool = False

    tolerance = 0.02

    def expected(self):
        return None

    def data(self):
        """Features and targets to train on, then others to score."""
        workload = self.workload
        if workload.source == "digits":
            from sklearn.datasets import load_digits

            x, y = load_digits(return_X_y=True)
            x /= 16
        else:
            x, y = replace(workload, rows=workload.rows + _HELD_OUT).data()
        x, end = x.astype(self.dtype, copy=False), workload.rows
        if len(x) == end:  # all of MNIST's training set is used, so the score is on part of it
            return x, y, x[:_HELD_OUT], y[:_HELD_OUT]
        return x[:end], y[:end], x[end:], y[end:]

    def start(self, contender, cleanup):
        from sklearn.exceptions import ConvergenceWarning

        warnings.simplefilter("ignore", ConvergenceWarning)
        workload, library = self.workload, importlib.import_module(contender.estimators)
        x, y, x_test, y_test = self.data()
        model = (library.MLPClassifier if workload.classifies else library.MLPRegressor)(
            hidden_layer_sizes=workload.widths[1:-1],
            activation=workload.activations[0],
            batch_size=workload.batch,
            max_iter=self.epochs,
            n_iter_no_change=self.epochs,
            random_state=0,
            **dict(self.options),
        )
        weights = {"sample_weight": np.linspace(0.5, 1.5, len(x))} if self.weighted else {}
        run = partial(model.fit, x, y, **weights)
        score = run().score(x_test, y_test)
        if model.n_iter_ != self.epochs or not score > 0.5:
            raise CheckError(f"the score after {model.n_iter_} epochs is {score:.3f}")
        if self.api != "fit":
            run = partial(getattr(model, self.api), x_test[: self.predicted])
        return Job(Timer(run), np.array([score]))


def rows(workloads):
    digits = Workload((64, 100, 10), ("relu",), 200, 1400, "digits")
    cases = {
        "tabular": {"workload": workloads["tabular"], "epochs": 5},
        "mlp32": {"workload": workloads["mlp32"], "epochs": 2},
        "field": {"workload": workloads["field"], "epochs": 5},
        "digits": {"workload": digits, "epochs": 100},
    }
    variants = {
        "sample weights": {"weighted": True},
        "early stopping": {"options": (("early_stopping", True),)},
    }

    def row(api, case, dtype, note="", **options):
        name = " ".join(filter(None, [api, case, dtype, note]))
        group = "predict" if api != "fit" else "other fits" if note else f"fit {dtype}"
        return Estimation(name=name, group=group, api=api, dtype=dtype, **cases[case] | options)

    pairs = [(case, dtype) for dtype in ("float32", "float64") for case in cases]
    return [
        *(row("fit", *pair) for pair in pairs),
        *(row("fit", "tabular", "float32", note, **more) for note, more in variants.items()),
        row("fit", "digits", "float64", "lbfgs", options=(("solver", "lbfgs"),), epochs=20),
        *(row("predict", *pair) for pair in pairs if pair[0] != "field"),
        row("predict_proba", "tabular", "float32"),
        row("predict", "tabular", "float32", "one row", predicted=1),
    ]
