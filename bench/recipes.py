"""Variations of mlp128, each with one feature of the training toolkit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bench.rows import CheckError, Job, Row, Timer
from bench.workload import Workload

_PLAIN = Workload((784, 128, 10), ("relu",), 128, 60_000, "mnist")
BATCH, LEARNING_RATE, DECAY_STEPS, WEIGHT_DECAY = _PLAIN.batch, 1e-3, 100_000, 0.004
VOCABULARY, EMBEDDING_UNITS = 1000, 16
CLASS_WEIGHTS = np.linspace(0.5, 1.5, 10, dtype=np.float32)


def mapped(features, labels):
    """Stands for Python code that no contender can compile, so each calls it on every batch."""
    return np.asarray(features), np.asarray(labels)


def _layers(first=(), hidden=("relu",), last=()):
    return (*first, ("dense", 128), *((name,) for name in hidden), ("dense", 10), *last)


@dataclass(frozen=True, kw_only=True)
class Recipe(Row):
    """One shuffled epoch. The answer is how a few steps on one batch change the outputs."""

    layers: tuple = _layers()  # each a kind, then its arguments
    loss: str = "cross_entropy"
    optimizer: str = "adam"
    l1: float = 0
    l2: float = 0
    clip: float | None = None
    schedule: bool = False
    frozen: bool = False  # the first dense layer
    weighted: str = ""  # by "sample" or "class"
    metrics: bool = False
    source: str = "arrays"  # how fastnn gets its data; the peers get arrays, and call `mapped`
    alone: bool = False  # the contenders train different things, so their answers may differ

    tolerance = 0.02

    def has(self, kind):
        return any(layer[0] == kind for layer in self.layers)

    def weights(self):
        """One list for each layer."""
        rng, shape, weights = np.random.default_rng(0), (784 + self.has("embedding"),), []
        for kind, *arguments in self.layers:
            arrays = []
            if kind == "dense":
                limit = (6 / (shape[-1] + arguments[0])) ** 0.5
                arrays = [rng.uniform(-limit, limit, (shape[-1], *arguments)), np.zeros(arguments)]
                shape = (*shape[:-1], *arguments)
            elif kind == "layer_norm":
                arrays = [np.ones(shape), np.zeros(shape)]
            elif kind == "embedding":  # of the last column
                arrays = [rng.uniform(-0.05, 0.05, (VOCABULARY, EMBEDDING_UNITS))]
                shape = (shape[0] - 1 + EMBEDDING_UNITS,)
            elif kind == "reshape":
                shape = arguments[0]
            weights.append([array.astype(np.float32) for array in arrays])
        return weights

    def statistics(self):
        """The mean and variance for a "normalize" layer. The floor tames the rare pixels."""
        x = _PLAIN.data()[0]
        return x.mean(axis=0), x.var(axis=0) + np.float32(0.01)

    def data(self, rows):
        """Features, targets, the rows' weights if any, and the labels."""
        x, labels = replace(_PLAIN, rows=rows).data()
        if self.has("embedding"):
            x = np.column_stack([x, np.rint(x.sum(axis=1) * 255) % VOCABULARY])
        y = (
            labels
            if self.loss in ("cross_entropy", "own")
            else np.eye(10, dtype=np.float32)[labels]
        )
        return x, y, CLASS_WEIGHTS[labels] if self.weighted else None, labels

    def expected(self):
        return None

    def start(self, contender, cleanup):
        x, y, weights, _ = self.data(BATCH)
        run, outputs = contender.fit_recipe(self, x, y, weights, cleanup)
        before = outputs(x)
        for _ in range(3):
            run()
        answer = np.empty(0) if self.has("dropout") or self.alone else np.ravel(outputs(x) - before)

        x, y, weights, labels = self.data(_PLAIN.rows)
        run, outputs = contender.fit_recipe(self, x, y, weights, cleanup)
        run()
        accuracy = (outputs(x[:2000]).argmax(axis=1) == labels[:2000]).mean()
        if not accuracy > (0.2 if self.loss == "mae" else 0.7):
            raise CheckError(f"the accuracy after an epoch is {accuracy:.3f}")
        return Job(Timer(run, contender.wait), answer)


def cosine(step, cos=math.cos):
    return LEARNING_RATE * 0.5 * (1 + cos(math.pi * step / DECAY_STEPS))


_BY_LINES = (("reshape", (28, 28)), ("dense", 16), ("relu",), ("reshape", (448,)))
_OPTIONS = {
    **{name: {"layers": _layers(hidden=[name])} for name in ("leaky_relu", "gelu", "silu")},
    **{name: {"loss": name} for name in ("binary_crossentropy", "mae", "huber", "perceptron")},
    "poisson": {"loss": "poisson", "layers": _layers(last=[("exponential",)])},
    "own loss": {"loss": "own"},
    "sample weights": {"weighted": "sample"},
    "class weights": {"weighted": "class"},
    "RMSprop": {"optimizer": "rmsprop"},
    "AdamW": {"optimizer": "adamw"},
    "cosine schedule": {"schedule": True},
    "clipping": {"clip": 1.0},
    "dropout": {"layers": _layers(hidden=["relu", "dropout"])},
    "input dropout": {"layers": _layers(first=[("dropout",)])},
    "L1": {"l1": 1e-5},
    "L2": {"l2": 1e-4},
    "L1L2": {"l1": 1e-5, "l2": 1e-4},
    "frozen layer": {"frozen": True},
    "LayerNormalization": {"layers": _layers(hidden=["layer_norm", "relu"])},
    "Normalization": {"layers": _layers(first=[("normalize",)])},
    "Embedding": {"layers": _layers(first=[("embedding",)])},
    "Dense over the last axis": {"layers": _layers(first=_BY_LINES)},
    "metrics": {"metrics": True},
    "Dataset": {"source": "dataset"},
    "mapped Dataset": {"source": "mapped dataset"},
    "memory map": {"source": "memory map"},
}
RECIPES = [Recipe(name=name, **options) for name, options in {"plain": {}, **_OPTIONS}.items()]
_CHEAP = ("dropout", "sample weights", "class weights", "L2", "Dataset")
COSTS = [Recipe(name=name, alone=True, **_OPTIONS[name]) for name in _CHEAP]
