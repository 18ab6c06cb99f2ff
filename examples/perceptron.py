"""The classic perceptron learns AND and OR. No line separates XOR, which takes a hidden layer."""

import numpy as np

import fastnn as nn

x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
gates = {"AND": [0, 0, 0, 1], "OR": [0, 1, 1, 1], "XOR": [0, 1, 1, 0]}

for name, y in gates.items():
    perceptron = nn.Sequential([nn.Dense(1, "step", kernel_initializer="zeros")], seed=0)
    # With one row in a step, this is the rule w += (y - output) * x.
    perceptron.compile(nn.SGD(1.0), "perceptron", metrics=["accuracy"])
    perceptron.fit(x, y, batch_size=1, epochs=20, verbose=0)
    print(f"{name} accuracy: {perceptron.evaluate(x, y).accuracy}")

# A step has no slope to learn through, so the hidden units are smooth.
network = nn.Sequential([nn.Dense(8, "tanh"), nn.Dense(1, "sigmoid")], seed=0)
network.compile(nn.Adam(0.05), "binary_crossentropy", metrics=["accuracy"])
network.fit(x, gates["XOR"], epochs=200, verbose=0)
print(f"XOR accuracy with a hidden layer: {network.evaluate(x, gates['XOR']).accuracy}")
