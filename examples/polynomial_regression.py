"""Polynomial regression is linear regression on the powers of x."""

import matplotlib.pyplot as plt
import numpy as np

import fastnn as nn

rng = np.random.default_rng(0)
x = np.linspace(-3, 3, 200)
y = x**3 - 2 * x**2 - 4 * x + rng.normal(size=x.shape)  # the noise alone gives an error near 1

figure, ax = plt.subplots(layout="constrained")
ax.plot(x, y, ".", color="grey")

for degree in 1, 2, 3:
    powers = x[:, None] ** np.arange(1, degree + 1)
    # The powers differ in scale. Normalized, they suit one learning rate.
    normalization = nn.Normalization()
    normalization.adapt(powers)
    model = nn.Sequential([normalization, nn.Dense(1)], seed=0)
    model.compile(nn.SGD(0.1, momentum=0.9), "mse")
    model.fit(powers, y, batch_size=len(x), epochs=200, verbose=0)

    print(f"error of degree {degree}: {model.evaluate(powers, y):.4f}")
    ax.plot(x, model.predict(powers), label=f"degree {degree}")

ax.set(xlabel="x", ylabel="y")
ax.legend(loc="lower right")
figure.savefig("polynomial_regression.png")
plt.close(figure)
