"""A large network learns the noise in a small data set by heart. Three remedies hold it back."""

import numpy as np

import fastnn as nn

rng = np.random.default_rng(0)
x = rng.normal(size=(2300, 20))
y = x[:, 0] + x[:, 1] + rng.normal(0, 0.7, size=2300) > 0  # 18 of the features mean nothing
train, validation, test = (x[:300], y[:300]), (x[300:1300], y[300:1300]), (x[1300:], y[1300:])

remedies = {
    "plain": ([nn.Dense(64, "relu")], []),
    "L2": ([nn.Dense(64, "relu", kernel_regularizer=nn.L2(0.05))], []),
    "dropout": ([nn.Dense(64, "relu"), nn.Dropout(0.8)], []),
    "early stopping": ([nn.Dense(64, "relu")], [nn.EarlyStopping(patience=20)]),
}

histories = {}
for name, (hidden, callbacks) in remedies.items():
    model = nn.Sequential([*hidden, nn.Dense(1, "sigmoid")], seed=0)
    model.compile(nn.Adam(2e-3), "binary_crossentropy", metrics=["accuracy"])
    histories[name] = model.fit(
        *train, epochs=150, verbose=0, callbacks=callbacks, validation_data=validation
    )
    print(f"{name} training accuracy: {model.evaluate(*train).accuracy:.3f}")
    print(f"{name} test accuracy: {model.evaluate(*test).accuracy:.3f}")
    print(f"{name} test loss: {model.evaluate(*test).loss:.3f}")  # with any penalty

nn.plot.learning_curves(histories, "loss").savefig("overfitting.png")
