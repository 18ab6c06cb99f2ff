"""Batch, mini-batch and stochastic gradient descent, at one learning rate.

A step on all rows is exact, but comes once an epoch. Steps on single rows are many, but so noisy
that the loss never settles. Mini-batches get most of the good of each.
"""

import numpy as np

import fastnn as nn

rng = np.random.default_rng(0)
x = rng.normal(size=(512, 10))
y = x @ rng.normal(size=10) + rng.normal(0, 0.5, size=512)  # the least loss is near 0.25

histories = {}
for name, batch_size in {"batch": len(x), "mini-batch": 32, "stochastic": 1}.items():
    model = nn.Sequential([nn.Dense(1)], seed=0)
    model.compile(nn.SGD(0.03), "mse")
    histories[name] = model.fit(x, y, batch_size=batch_size, epochs=30, verbose=0)

    losses = histories[name].history["loss"]
    print(f"{name} steps: {model.optimizer.iterations}")
    print(f"{name} loss in epoch 1: {losses[0]:.3f}")
    print(f"{name} loss in epoch 30: {losses[-1]:.3f}")

nn.plot.learning_curves(histories, log=True).savefig("batch_sizes.png")
