"""A training loop of your own, and the gradient at the input, which shows what a model looks at."""

import numpy as np

import fastnn as nn

rng = np.random.default_rng(0)
x = rng.normal(size=(2500, 6))
y = x[:, 1] * x[:, 4] > 0  # only two features matter, and neither does alone
x_train, y_train, x_test, y_test = x[:2000], y[:2000], x[2000:], y[2000:]

model = nn.Sequential([nn.Dense(32, "tanh"), nn.Dense(2, "softmax")], seed=0)
optimizer = nn.Adam(0.01)

for _epoch in range(20):
    for rows in rng.permutation(2000).reshape(-1, 50):
        logits = model.forward(x_train[rows], training=True, logits=True)
        model.backward(nn.ops.softmax_cross_entropy_backward(logits, y_train[rows]))
        optimizer.step(model.parameters, model.gradients)


def accuracy(x):
    return np.mean(model.predict(x).argmax(axis=1) == y_test)


print(f"test accuracy: {accuracy(x_test):.3f}")

# backward also returns how the loss answers a change in each feature of each example.
logits = model.forward(x_test, logits=True)
input_gradient = model.backward(nn.ops.softmax_cross_entropy_backward(logits, y_test))
sensitivity = np.abs(input_gradient).sum(axis=0)
for feature, share in enumerate(sensitivity / sensitivity.sum()):
    print(f"share of feature {feature}: {share:.3f}")

# A small move up that gradient fools the model far more than a random one of the same size.
print(f"after a random move: {accuracy(x_test + 0.3 * rng.choice([-1, 1], x_test.shape)):.3f}")
print(f"after a move up the gradient: {accuracy(x_test + 0.3 * np.sign(input_gradient)):.3f}")
