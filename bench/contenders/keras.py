"""Keras on its JAX back end, with many steps to a call."""

from functools import partial

import keras

from bench.contenders import Contender, Trainer
from bench.reference import EPSILON


class Keras(Contender):
    def fit(self, row, x, y):
        workload = row.workload
        layers = [keras.Input(workload.widths[:1])]
        if workload.source == "pixels":
            layers.append(keras.layers.Rescaling(1 / 255))
        layers += map(keras.layers.Dense, workload.widths[1:], (*workload.activations, None))
        model = keras.Sequential(layers)
        model.set_weights(workload.weights())
        if workload.optimizer == "adam":
            optimizer = keras.optimizers.Adam(workload.learning_rate, epsilon=EPSILON)
        else:
            optimizer = keras.optimizers.SGD(workload.learning_rate)
        cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        loss = cross_entropy if workload.classifies else "mse"
        model.compile(optimizer, loss, steps_per_execution=64, jit_compile=True)
        run = partial(model.fit, x, y, batch_size=workload.batch, epochs=1, verbose=0)
        return Trainer(run, model.get_weights)
