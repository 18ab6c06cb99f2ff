"""Networks and data that lead a back end to each of its schedules."""

import hashlib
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
