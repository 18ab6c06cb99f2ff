"""Small networks from different seeds make different mistakes, which their average evens out."""

import numpy as np

import fastnn as nn

(x, y), (x_test, y_test) = nn.datasets.digits.load_data()

predictions = []
for seed in range(10):
    model = nn.Sequential(
        [nn.Flatten(), nn.Rescaling(1 / 16), nn.Dense(8, "relu"), nn.Dense(10, "softmax")],
        seed=seed,
    )
    model.compile(nn.Adam(0.01), "cross_entropy")
    # Bagging: each trains on its own draw of the rows, which makes them differ more.
    rows = np.random.default_rng(seed).integers(len(x), size=len(x))
    model.fit(x[rows], y[rows], epochs=20, verbose=0)
    predictions.append(model.predict(x_test))


def accuracy(probabilities):
    return np.mean(probabilities.argmax(axis=1) == y_test)


alone = [accuracy(probabilities) for probabilities in predictions]
print(f"mean accuracy alone: {np.mean(alone):.3f}")
print(f"best accuracy alone: {max(alone):.3f}")
print(f"accuracy together: {accuracy(np.mean(predictions, axis=0)):.3f}")
