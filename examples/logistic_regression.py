"""Logistic regression is one sigmoid unit. It gives a probability, and its boundary is a line."""

import numpy as np

import fastnn as nn

rng = np.random.default_rng(0)
y = rng.integers(2, size=1000)
centres = np.array([[-1.0, -1.0], [1.0, 1.0]])
x = centres[y] + rng.normal(size=(1000, 2))  # the clouds overlap: 92% is the best to expect
x_train, y_train, x_test, y_test = x[:600], y[:600], x[600:], y[600:]

model = nn.Sequential([nn.Dense(1, "sigmoid")], seed=0)
model.compile(nn.SGD(0.1), "binary_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, epochs=50, verbose=0)

first, halfway, second = model.predict([[-1, -1], [0, 0], [1, 1]]).ravel()
print(f"probability at the centre of class 0: {first:.3f}")
print(f"probability halfway: {halfway:.3f}")
print(f"probability at the centre of class 1: {second:.3f}")
print(f"test accuracy: {model.evaluate(x_test, y_test).accuracy:.3f}")
print(nn.metrics.classification_report(y_test, model.predict(x_test)))

nn.plot.decision_boundary(model, x_test, y_test).savefig("logistic_regression.png")
