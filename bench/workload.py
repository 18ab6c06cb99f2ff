"""A network with its optimizer and its data. Every process derives the same arrays from it."""

import functools
import itertools
import os
from dataclasses import dataclass

import numpy as np

from bench import CACHE


@dataclass(frozen=True)
class Workload:
    widths: tuple[int, ...]
    activations: tuple[str, ...]  # one for each hidden layer
    batch: int
    rows: int
    source: str = "normal"  # or "csr", "mnist", or "pixels", which is MNIST left as uint8
    density: float = 1.0  # the share of "normal" and "csr" features that are not zero
    loss: str = "cross_entropy"  # or "mse"
    optimizer: str = "adam"  # or "sgd"
    learning_rate: float = 1e-3

    @property
    def classifies(self):
        return self.loss == "cross_entropy"

    @property
    def shapes(self):
        return list(itertools.pairwise(self.widths))

    @property
    def forward_flops(self):
        """For one row, with zeros counted as work."""
        return 2 * sum(inputs * outputs for inputs, outputs in self.shapes)

    @property
    def training_flops(self):
        """For one row: three products a layer, less the gradient of the input."""
        return 3 * self.forward_flops - 2 * self.widths[0] * self.widths[1]

    @property
    def parameters(self):
        return sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    @property
    def non_zeros(self):
        """The mean number of features in a row that are not zero."""
        if self.source in ("mnist", "pixels"):
            return np.count_nonzero(_mnist()[0][: self.rows]) / self.rows
        return self.density * self.widths[0]

    @property
    def idle_weights(self):
        """The mean number of weights that a row multiplies by a zero feature."""
        return (self.widths[0] - self.non_zeros) * self.widths[1]

    @property
    def feature_bytes(self):
        if self.source == "csr":
            return 8 * self.non_zeros * self.rows
        return (1 if self.source == "pixels" else 4) * self.widths[0] * self.rows

    def weights(self):
        """Kernel, bias, kernel, ...: Glorot's uniform draws and zeros."""
        rng = np.random.default_rng(0)
        weights = []
        for shape in self.shapes:
            limit = (6 / sum(shape)) ** 0.5
            weights.append((rng.random(shape, np.float32) - 0.5) * (2 * limit))
            weights.append(np.zeros(shape[1], np.float32))
        return weights

    def data(self):
        """Features, and integer labels or float32 targets."""
        if self.source in ("mnist", "pixels"):
            pixels, labels = (array[: self.rows] for array in _mnist())
            return pixels if self.source == "pixels" else scaled(pixels), labels
        # A random linear teacher gives the network something to learn.
        x = _features(self.rows, self.widths[0], self.density, self.source == "csr")
        scores = x @ normal((self.widths[0], self.widths[-1]), seed=1)
        if self.classifies:
            return x, scores.argmax(axis=1)
        return x, np.tanh(scores / (self.widths[0] * self.density) ** 0.5)


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype)


def scaled(x):
    """`x` as the first layer sees it: uint8 pixels are brought to [0, 1]."""
    return x * np.float32(1 / 255) if x.dtype == np.uint8 else x


def _features(rows, columns, density, csr):
    rng = np.random.default_rng(2)
    if csr:
        import scipy.sparse

        x = scipy.sparse.random(rows, columns, density, "csr", np.float32, rng)
        x.data = normal(x.nnz)
        return x
    x = normal((rows, columns))
    if density < 1:
        x[rng.random(x.shape, np.float32) >= density] = 0
    return x


@functools.cache
def _mnist():
    """The training set, by way of a file, so that a peer's process never imports fastnn."""
    path = CACHE / "mnist.npz"
    if not path.exists():
        from fastnn.datasets import mnist

        (pixels, labels), _ = mnist.load_data()
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = CACHE / f"mnist-{os.getpid()}.npz"
        np.savez(partial, pixels=pixels.reshape(len(pixels), -1), labels=labels.astype(np.int64))
        partial.replace(path)
    with np.load(path) as file:
        return file["pixels"], file["labels"]
