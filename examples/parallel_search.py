"""A search over many small networks, with one to a core, through joblib."""

import itertools

from joblib import Parallel, delayed

import fastnn as nn


def trial(x, y, units, rate, dropout):
    """Returns the validation loss, and the model."""
    hidden = [nn.Dense(units, "relu"), nn.Dropout(dropout)]
    model = nn.Sequential([nn.Flatten(), nn.Rescaling(1 / 16), *hidden, nn.Dense(10)], seed=0)
    model.compile(nn.Adam(rate), "cross_entropy", metrics=["accuracy"])
    history = model.fit(x, y, epochs=30, validation_split=0.2, verbose=0)
    return history.history["val_loss"][-1], model


if __name__ == "__main__":
    (x, y), (x_test, y_test) = nn.datasets.digits.load_data()
    grid = list(itertools.product([16, 64, 256], [1e-4, 1e-3, 1e-2], [0, 0.2]))

    # Training releases the GIL, so threads serve. joblib.parallel_config can choose processes or
    # a cluster instead, and the results are the same.
    results = Parallel(n_jobs=-1, prefer="threads")(delayed(trial)(x, y, *cell) for cell in grid)

    losses = [loss for loss, _ in results]
    best = losses.index(min(losses))
    for name, value in zip(["units", "learning rate", "dropout"], grid[best], strict=True):
        print(f"best {name}: {value}")
    print(f"test accuracy: {results[best][1].evaluate(x_test, y_test).accuracy:.3f}")
