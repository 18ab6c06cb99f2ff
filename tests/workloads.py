"""Networks and data that lead a back end to each of its schedules."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import fastnn as nn
from networks import OPTIMIZERS, features, targets


def compiled(layers, device, dtype, optimizer, labels, **options):
    model = nn.Sequential(layers, seed=1, device=device, dtype=dtype, **options)
    loss = "mse" if labels == "real" else "cross_entropy"
    model.compile(OPTIMIZERS[optimizer](), loss, ["accuracy"])
    return model


class Case(NamedTuple):
    widths: tuple[int, ...]
    activation: str
    rows: int
    batch_size: int
    optimizer: str
    labels: str = "numbers"
    stored: str = "float32"
    density: float = 1.0

    def make(self, device, dtype, rng, **options):
        """The compiled model, x and y."""
        inputs, *hidden, outputs = self.widths
        layers = [nn.Input(inputs), *[nn.Rescaling(1 / 255)] * (self.stored == "uint8")]
        layers += [nn.Dense(units, self.activation) for units in hidden]
        layers.append(nn.Dense(outputs, None if self.labels == "real" else "softmax"))
        model = compiled(layers, device, dtype, self.optimizer, self.labels, **options)
        x = features(rng, (self.rows, inputs), self.stored, self.density)
        return model, x, targets(rng, self.rows, outputs, self.labels)

    def on(self, device):
        """This case, or on the emulator less of the same kind of work."""
        if not device.emulated:
            return self
        batch_size = min(self.batch_size, 70 + self.batch_size % 7)
        rows = min(self.rows, 2 * batch_size + 1)
        widths = tuple(min(width, 70 + width % 7) for width in self.widths)
        return self._replace(widths=widths, rows=rows, batch_size=batch_size)


# Back ends choose a schedule by the sizes of layers and batches, the steps and the share of zeros.
CASES = {
    "sparse bytes": Case((784, 128, 10), "relu", 107, 32, "adam", "numbers", "uint8", 0.19),
    "sparse floats": Case((803, 133, 10), "relu", 400, 128, "momentum", "soft", density=0.1),
    "nearly empty": Case((1500, 70, 3), "tanh", 90, 20, "adam", density=0.001),
    "dense bytes": Case((784, 131, 10), "sigmoid", 160, 50, "nesterov", "one-hot", "uint8"),
    "sparse, one layer": Case((784, 10), "relu", 450, 100, "sgd", "one-hot", density=0.19),
    "one large layer": Case((401, 259), "relu", 210, 67, "adam", "real", "float64"),
    "large layers": Case((300, 340, 310, 10), "relu", 210, 64, "adam"),
    "large, single rows": Case((410, 260, 5), "relu", 5, 1, "momentum"),
    "large, sparse single rows": Case((784, 140, 5), "tanh", 6, 1, "adam", density=0.1),
    "many inputs, a deep head": Case((2100, 40, 50, 30, 3), "relu", 1100, 260, "adam"),
    "large, one batch": Case((330, 321, 2), "tanh", 517, 517, "sgd", "real"),
    "large in the middle": Case((5, 330, 321, 1), "tanh", 120, 37, "nesterov", "real"),
    "many classes": Case((20, 33, 3100), "relu", 60, 19, "sgd"),
    "very many inputs": Case((20_011, 6, 2), "tanh", 30, 9, "sgd", "numbers", "uint8", 0.05),
    "more inputs than 16 bits": Case((66_001, 2), "tanh", 9, 4, "sgd", density=0.002),
    "table": Case((54, 100, 7), "relu", 650, 200, "adam"),
    "narrow, large batches": Case((32, 64, 64, 64, 3), "tanh", 3400, 1100, "adam", "real"),
    "narrow, one batch": Case((3, 5, 1), "sigmoid", 9001, 9001, "momentum", "real"),
    "narrow, sparse batches": Case((200, 24, 4), "tanh", 3100, 1000, "nesterov", density=0.05),
    "many single rows": Case((4, 8, 2), "tanh", 300, 1, "sgd"),
    "deep": Case((9, *[12] * 20, 3), "tanh", 60, 25, "momentum"),
}


class LayerCase(NamedTuple):
    """Its layers are made from a function that shrinks a width for the emulator."""

    layers: Callable
    inputs: int
    rows: int
    batch_size: int
    optimizer: str
    density: float = 1.0
    """Below 1, the features are also given as a SciPy matrix."""

    def make(self, device, dtype, rng):
        """The compiled model, x, y and the batch size."""
        small = Case((self.inputs,), "", self.rows, self.batch_size, "").on(device)
        layers = self.layers(lambda width: small._replace(widths=(width,)).on(device).widths[0])
        x = features(rng, (small.rows, *small.widths), "float32", self.density)
        for layer in layers:
            if isinstance(layer, nn.Embedding):
                columns = layer.columns or slice(None)
                x[:, columns] = rng.integers(layer.input_dim, size=x.shape)[:, columns] * (
                    x[:, columns] != 0
                )
        if isinstance(layers[0], nn.Normalization):
            x = np.abs(x) if layers[0].transform else x
            layers[0].adapt(x)
        model = compiled(
            [nn.Input(small.widths), *layers], device, dtype, self.optimizer, "numbers"
        )
        return model, x, targets(rng, len(x), model.output_shape[1], "numbers"), small.batch_size


def _block(units, activation, **options):
    return [
        nn.Dense(units, **options),
        nn.LayerNormalization(),
        nn.Activation(activation),
        nn.Dropout(0.2),
    ]


def _table(vocabulary, units, **options):
    """Two columns of ids among four that are scaled, and any others."""
    scaling = nn.Normalization(transform="log1p", columns=[0, 2, 3, 5])
    return [scaling, nn.Embedding(vocabulary, units, [1, 4], **options)]


# The layers other than Dense, in each part of a schedule.
LAYER_CASES = {
    "one block": LayerCase(
        lambda w: [*_table(9, 3), *_block(17, "gelu"), nn.Dense(3)], 7, 70, 32, "adam"
    ),
    "single rows": LayerCase(
        lambda w: [*_table(9, 3), *_block(8, "silu", kernel_regularizer="l2"), nn.Dense(3)],
        7,
        30,
        1,
        "sgd",
    ),
    "pieces of a head": LayerCase(
        lambda w: [
            *_table(50, 5, embeddings_regularizer="l2"),
            *_block(64, "gelu"),
            *_block(33, "silu"),
            nn.Dense(4),
        ],
        20,
        2500,
        1100,
        "momentum",
    ),
    "positions in a head": LayerCase(
        lambda w: [
            nn.Embedding(30, 6),
            *_block(19, "silu"),
            nn.Dense(5, "softmax"),
            nn.Flatten(),
            nn.Dense(3),
        ],
        5,
        1300,
        600,
        "adam",
    ),
    "a body": LayerCase(
        lambda w: [
            nn.Normalization(),
            nn.Dropout(0.1),
            *_block(w(340), "gelu", kernel_regularizer="l2"),
            *_block(w(310), "silu"),
            nn.Dense(w(300), "softmax"),
            nn.Rescaling(30),
            nn.Dense(w(290), "tanh"),
            nn.Dense(10),
        ],
        300,
        140,
        64,
        "adam",
    ),
    "a body, single rows": LayerCase(
        lambda w: [
            *_table(9, 40),
            *_block(w(330), "gelu"),
            nn.Dense(w(300), "leaky_relu"),
            nn.Dense(5),
        ],
        300,
        5,
        1,
        "nesterov",
    ),
    "positions in a body": LayerCase(
        lambda w: [
            nn.Embedding(40, w(310)),
            *_block(w(300), "gelu"),
            nn.Dense(7, "softmax"),
            nn.Flatten(),
            nn.Dense(4),
        ],
        3,
        110,
        50,
        "momentum",
    ),
    "a frozen body": LayerCase(
        lambda w: [
            *_block(w(340), "silu", trainable=False),
            nn.Dense(w(320), "tanh", trainable=False, kernel_regularizer="l1"),
            nn.Dense(4),
        ],
        330,
        110,
        50,
        "adam",
    ),
    "a large vocabulary": LayerCase(
        lambda w: [*_table(w(20_000), 9), *_block(24, "gelu"), nn.Dense(3)], 9, 500, 200, "adam"
    ),
    "a large vocabulary, plain descent": LayerCase(
        lambda w: [nn.Embedding(w(6000), 33), nn.Flatten(), nn.Dense(3)], 11, 300, 130, "sgd"
    ),
    "a large vocabulary, penalised": LayerCase(
        lambda w: [*_table(w(6000), 20, embeddings_regularizer="l2"), nn.Dense(3)],
        6,
        100,
        40,
        "sgd",
    ),
    "slices": LayerCase(
        lambda w: [*_block(40, "gelu", kernel_regularizer="l2"), nn.Dense(10)],
        2100,
        150,
        64,
        "adam",
    ),
    "slices after other layers": LayerCase(
        lambda w: [
            nn.Normalization(method="minmax"),
            nn.Dropout(0.2),
            nn.Activation("silu"),
            *_block(70, "gelu"),
            nn.Dense(10),
        ],
        1603,
        110,
        50,
        "momentum",
    ),
    "slices of mostly zeros": LayerCase(
        lambda w: [nn.Dropout(0.3), nn.Dense(w(128), "leaky_relu"), nn.Dropout(0.2), nn.Dense(10)],
        784,
        75,
        32,
        "adam",
        0.19,
    ),
    "slices of z-scores": LayerCase(
        lambda w: [nn.Normalization(), nn.Dense(w(128), "tanh"), nn.Dense(10)],
        784,
        300,
        64,
        "adam",
        0.6,
    ),
    "slices of z-scores, one layer": LayerCase(
        lambda w: [nn.Normalization(transform="log1p"), nn.Dense(10, kernel_regularizer="l2")],
        1100,
        450,
        100,
        "momentum",
        0.85,
    ),
    "slices with an offset": LayerCase(
        lambda w: [nn.Rescaling(2, -1), nn.Dense(w(100), "tanh", use_bias=False), nn.Dense(4)],
        900,
        75,
        33,
        "sgd",
        0.2,
    ),
    "entries": LayerCase(
        lambda w: [*_block(33, "gelu", kernel_regularizer="l2"), nn.Dense(4)],
        5000,
        90,
        40,
        "sgd",
        0.004,
    ),
    "entries, single rows": LayerCase(
        lambda w: [nn.Dense(20, "silu", kernel_regularizer="l2"), nn.Dropout(0.2), nn.Dense(4)],
        5000,
        9,
        1,
        "sgd",
        0.004,
    ),
    "expanded entries": LayerCase(
        lambda w: [*_table(12, 4), *_block(33, "silu"), nn.Dense(4)], 300, 250, 100, "adam", 0.3
    ),
}


def threaded_work():
    """A digest of some operations and of training, all large enough for several threads."""
    rng = np.random.default_rng(0)
    a = rng.standard_normal((500, 500), np.float32)
    results = [nn.ops.matmul(a, a), nn.ops.softmax(a), nn.ops.bias_add_backward(a)]
    for name in "sparse bytes", "large layers", "narrow, large batches":
        model, x, y = CASES[name].make("cpu", "float32", rng)
        model.fit(x, y, CASES[name].batch_size, verbose=0)
        results += [*model.get_weights(), model.predict(x)]
    assert all(np.isfinite(result).all() for result in results)
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()
