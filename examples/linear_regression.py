"""Linear regression is one unit with no activation, trained on the mean squared error."""

import numpy as np

import fastnn as nn

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, size=(200, 1))
y = 3 * x + 1 + rng.normal(0, 0.5, size=x.shape)

model = nn.Sequential([nn.Dense(1)], seed=0)
model.compile(nn.SGD(0.1), "mse")
model.fit(x, y, batch_size=len(x), epochs=100, verbose=0)

kernel, bias = model.get_weights()
print(f"slope: {kernel.item():.4f}")
print(f"intercept: {bias.item():.4f}")

# With two weights, the whole loss can be drawn: a bowl, with the model at its bottom.
figure = nn.plot.loss_surface(model, x, y)
figure.axes[0].set(xlabel="slope", ylabel="intercept")
figure.savefig("linear_regression.png")
