"""scikit-learn's multi-layer perceptron, an epoch to a `partial_fit`, without its input scan."""

from functools import partial

import numpy as np
import sklearn
from sklearn.neural_network import MLPClassifier, MLPRegressor

from bench.contenders import Contender, Trainer
from bench.estimators import Estimation
from bench.workload import scaled


class Sklearn(Contender):
    estimators = "sklearn.neural_network"

    def select(self, row):
        sklearn.set_config(assume_finite=not isinstance(row, Estimation))

    def fit(self, row, x, y):
        workload, x = row.workload, scaled(x)
        activation = (*workload.activations, "relu")[0]
        model = (MLPClassifier if workload.classifies else MLPRegressor)(
            hidden_layer_sizes=workload.widths[1:-1],
            activation="logistic" if activation == "sigmoid" else activation,
            solver=workload.optimizer,
            learning_rate_init=workload.learning_rate,
            batch_size=workload.batch,
            alpha=0,
            momentum=0,
            nesterovs_momentum=False,
        )
        # There is no way to give it weights but to let it draw its own first.
        classes = {"classes": np.arange(workload.widths[-1])} if workload.classifies else {}
        model.partial_fit(x[: workload.batch], y[: workload.batch], **classes)
        start = workload.weights()
        model.coefs_, model.intercepts_ = start[::2], start[1::2]
        del model._optimizer

        def weights():
            return [w for pair in zip(model.coefs_, model.intercepts_, strict=True) for w in pair]

        return Trainer(partial(model.partial_fit, x, y), weights)
