"""fastnn, through its public API with default settings."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import fastnn as nn
from bench.contenders import Contender, Trainer, fastnn_recipes
from bench.recipes import RECIPES


class Fastnn(Contender):
    estimators = "fastnn.sklearn"

    def __init__(self, name, device):
        super().__init__(name, device)
        self.put = lambda array: array
        if self.on_gpu:
            import cupy

            self.put, self.to_numpy = cupy.asarray, cupy.asnumpy
            self.wait = lambda result: cupy.cuda.runtime.deviceSynchronize()

    def select(self, row):
        nn.set_num_threads(self.threads)

    def op(self, row):
        options = {} if row.precision == "float32" else {"precision": row.precision}
        return partial(getattr(nn.ops, row.op), *row.viewed(map(self.put, row.stored())), **options)

    def model(self, row, weights, seed=0, metrics=None):
        workload = row.workload
        activations = (*workload.activations, "softmax" if workload.classifies else None)
        layers = [nn.Input(workload.widths[:1])]
        if workload.source == "pixels":
            layers.append(nn.Rescaling(1 / 255))
        layers += map(nn.Dense, workload.widths[1:], activations)
        model = nn.Sequential(layers, seed=seed, device=self.device, precision=row.precision)
        model.set_weights(weights)
        model.compile(self.optimizer(workload), workload.loss, metrics=metrics)
        return model

    def optimizer(self, workload):
        return {"adam": nn.Adam, "sgd": nn.SGD}[workload.optimizer](workload.learning_rate)

    def trainer(self, model, run):
        return Trainer(run, lambda: [self.to_numpy(weight) for weight in model.get_weights()])

    def predict(self, row, x, y):
        return partial(self.model(row, row.workload.weights()).predict, x)

    def evaluate(self, row, x, y):
        model = self.model(row, row.workload.weights(), metrics=["accuracy"])
        return partial(model.evaluate, x, y, verbose=0)

    def fit(self, row, x, y):
        model, batch = self.model(row, row.workload.weights()), row.workload.batch
        run = partial(model.fit, self.put(x), self.put(y), epochs=1, batch_size=batch, verbose=0)
        return self.trainer(model, run)

    def train_on_batch(self, row, x, y):
        model = self.model(row, row.workload.weights())
        return self.trainer(model, _epoch(model.train_on_batch, x, y, row.workload.batch))

    def own_loop(self, row, x, y):
        model, optimizer = self.model(row, row.workload.weights()), self.optimizer(row.workload)

        def step(x, y):
            logits = model.forward(x, training=True, logits=True)
            model.backward(nn.ops.softmax_cross_entropy_backward(logits, y))
            optimizer.step(model.parameters, model.gradients)

        return self.trainer(model, _epoch(step, x, y, row.workload.batch))

    fit_recipe = staticmethod(fastnn_recipes.fit)

    def fit_many(self, row, x, y):
        start, models = row.workload.weights(), []

        def fit(seed):
            model = self.model(row, start, seed)
            model.fit(x, y, epochs=row.epochs, batch_size=row.workload.batch, verbose=0)
            return model

        def run():
            nn.set_num_threads(1)
            with ThreadPoolExecutor(self.threads) as pool:
                models[:] = pool.map(fit, range(row.networks))

        return Trainer(run, lambda: models[-1].get_weights())

    def adam_step(self, parameter, gradient, rate):
        return partial(nn.Adam(rate).step, [parameter], [gradient])


class FastnnPlain(Fastnn):
    """Leaves each recipe's feature out, to show what it costs."""

    def fit_recipe(self, recipe, x, y, weights, cleanup):
        return fastnn_recipes.fit(RECIPES[0], x, y, None, cleanup)


def _epoch(step, x, y, batch):
    rng = np.random.default_rng(0)

    def run():
        order = rng.permutation(len(y))
        for first in range(0, len(y), batch):
            rows = order[first : first + batch]
            step(x.take(rows, axis=0), y.take(rows))

    return run
