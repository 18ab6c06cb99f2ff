"""Models and data for the tests of saving."""

import numpy as np

import fastnn as nn
from fastnn.optimizers import schedules

_rng = np.random.default_rng(5)
X = _rng.uniform(0.5, 3, (67, 4)).round(2)
X[:, 1] = _rng.integers(5, size=67)
Y = _rng.integers(3, size=67)


def every_layer(optimizer=None, loss="cross_entropy", **options):
    logarithm = nn.Normalization(transform="log", columns=[0, -1], name="sizes")
    logarithm.adapt(X)
    layers = [
        nn.Input((4,)),
        logarithm,
        nn.Embedding(5, 3, columns=[1], embeddings_regularizer=nn.L1(1e-3)),
        nn.Rescaling(0.5, 0.1),
        nn.Dense(8, "gelu", kernel_initializer="he_normal", kernel_regularizer=nn.L2(1e-3)),
        nn.Dropout(0.25),
        nn.Reshape((2, -1)),
        nn.LayerNormalization(epsilon=0.01),
        nn.Dense(3, "leaky_relu", use_bias=False, trainable=False),
        nn.Flatten(),
        nn.Normalization(None, method="minmax", minimum=-1, maximum=2),
        nn.Activation("silu"),
        nn.Dense(3, kernel_regularizer=nn.L1L2(1e-3, 2e-3)),
        nn.Softmax(),
    ]
    model = nn.Sequential(layers, seed=2**70 + 1, name="every layer", **options)
    rate = schedules.Warmup(schedules.CosineDecay(0.02, 100, 0.1), 8)
    optimizer = optimizer or nn.AdamW(rate, 0.01, global_clipnorm=0.5)
    model.compile(optimizer, loss, ["accuracy"])
    return model


def train(model, epochs=1, y=Y):
    model.fit(X, y, batch_size=16, epochs=epochs, verbose=0, validation_split=0.2)
    return model


def bits(model):
    return [weight.tobytes() for weight in model.get_weights()]
