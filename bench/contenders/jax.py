"""JAX: each kernel jitted, and a whole epoch as one jitted `lax.scan` with donated state."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bench import reference
from bench.contenders import Contender, Trainer


def row_cross_entropy(logits, labels):
    chosen = jnp.where(labels[:, None] == jnp.arange(logits.shape[1]), logits, 0).sum(axis=1)
    return jax.nn.logsumexp(logits, axis=1) - chosen


def _cross_entropy(logits, labels):
    return row_cross_entropy(logits, labels).mean()


def _cross_entropy_backward(logits, labels):
    return (jax.nn.softmax(logits) - jax.nn.one_hot(labels, logits.shape[1])) / len(labels)


def _backward(function):
    return lambda x, grad: jax.vjp(function, x)[1](grad)[0]


ACTIVATIONS = {"relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh}
OPS = {
    **ACTIVATIONS,
    **{f"{name}_backward": _backward(function) for name, function in ACTIVATIONS.items()},
    "matmul": jnp.matmul,
    "bias_add": jnp.add,
    "bias_add_backward": lambda grad: grad.sum(axis=0),
    "softmax": jax.nn.softmax,
    "softmax_cross_entropy": _cross_entropy,
    "softmax_cross_entropy_backward": _cross_entropy_backward,
}


def _loss(row, weights, x, y):
    dtype = jnp.bfloat16 if row.precision == "bf16" else jnp.float32
    x = (x * (1 / 255) if x.dtype == jnp.uint8 else x).astype(dtype)
    for layer, activation in enumerate((*row.workload.activations, None)):
        x = x @ weights[2 * layer].astype(dtype) + weights[2 * layer + 1].astype(dtype)
        x = ACTIVATIONS[activation](x) if activation else x.astype(jnp.float32)
    return _cross_entropy(x, y) if row.workload.classifies else jnp.square(x - y).mean()


def _initial_state(workload):
    """Steps taken, weights, and the two moments of each weight."""
    weights = workload.weights()
    slots = 2 if workload.optimizer == "adam" else 0
    return np.float32(0), weights, [tuple(np.zeros_like(w) for _ in range(slots)) for w in weights]


def _epoch(row, state, x, y, order):
    workload = row.workload

    def step(state, rows):
        count, weights, moments = state[0] + 1, *state[1:]
        batch = (array.at[rows].get(mode="promise_in_bounds") for array in (x, y))
        gradients = jax.grad(partial(_loss, row))(weights, *batch)
        if workload.optimizer == "adam":
            adam = partial(reference.adam, learning_rate=workload.learning_rate, sqrt=jnp.sqrt)
            updates = [adam(g, m, count) for g, m in zip(gradients, moments, strict=True)]
            changes, moments = map(list, zip(*updates, strict=True))
        else:
            changes = [workload.learning_rate * gradient for gradient in gradients]
        return (count, list(map(jnp.subtract, weights, changes)), moments)

    return scan_batches(step, state, order, workload.batch)


def scan_batches(step, state, order, batch):
    """The state after `step(state, rows)` for each batch of `order`."""
    whole = len(order) - len(order) % batch
    batches = order[:whole].reshape(-1, batch)
    state, _ = jax.lax.scan(lambda *both: (step(*both), None), state, batches, unroll=4)
    return step(state, order[whole:]) if whole < len(order) else state


def _epochs(row, state, x, y, orders):
    def epoch(state, order):
        return _epoch(row, state, x, y, order), None

    return jax.lax.scan(epoch, state, orders)[0][1]


class Jax(Contender):
    def __init__(self, name, device):
        super().__init__(name, device)
        if not self.on_gpu:
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.rng = np.random.default_rng(0)

    def select(self, row):
        jax.config.update("jax_enable_x64", row.dtype == "float64")
        if self.on_gpu:
            names = {"float32": "highest", "tf32": "tensorfloat32", "bf16": "default"}
            jax.config.update("jax_default_matmul_precision", names[row.precision])

    def wait(self, result):
        jax.block_until_ready(result)

    def op(self, row):
        def function(*arrays):
            if row.precision != "bf16":
                return OPS[row.op](*row.viewed(arrays))
            factors = row.viewed([array.astype(jnp.bfloat16) for array in arrays])
            return jnp.matmul(*factors, preferred_element_type=arrays[0].dtype)

        arrays = [jnp.array(array, jnp.bfloat16 if row.ready else None) for array in row.stored()]
        return partial(jax.jit(function), *arrays)

    def shuffler(self, rows):
        """JAX shuffles by sorting, which beats NumPy only on a GPU and for many rows."""
        if not self.on_gpu or rows <= 4096:
            return lambda: self.rng.permutation(rows).astype(np.int32)
        shuffle = jax.jit(lambda seed: jax.random.permutation(jax.random.key(seed), rows))
        return lambda: shuffle(self.rng.integers(2**31, dtype=np.int32))

    def fit(self, row, x, y):
        epoch, shuffle = jax.jit(partial(_epoch, row), donate_argnums=0), self.shuffler(len(y))
        state, x, y = jax.device_put((_initial_state(row.workload), x, y))

        def run():
            nonlocal state
            state = epoch(state, x, y, shuffle())
            return state

        return Trainer(run, lambda: [np.array(weight) for weight in state[1]])

    def fit_recipe(self, recipe, x, y, weights, cleanup):
        from bench.contenders import jax_recipes

        return jax_recipes.fit(recipe, x, y, weights, self.shuffler(len(y)))

    def fit_many(self, row, x, y):
        state, x, y = jax.device_put((_initial_state(row.workload), x, y))
        train, trained = self.train_each(partial(_epochs, row)), []
        unshuffled = np.tile(np.arange(len(y), dtype=np.int32), (row.networks, row.epochs, 1))

        def run():
            trained[:] = train(state, x, y, self.rng.permuted(unshuffled, axis=2))

        return Trainer(run, lambda: [np.array(weight) for weight in trained])

    def train_each(self, train):
        """A function that trains every network and returns the weights of the last."""
        train = jax.jit(train)

        def each(state, x, y, orders):
            with ThreadPoolExecutor(self.threads) as pool:
                networks = list(pool.map(partial(train, state, x, y), orders))
            return jax.block_until_ready(networks)[-1]

        return each


class JaxVmap(Jax):
    def train_each(self, train):
        train = jax.jit(jax.vmap(train, in_axes=(None, None, None, 0)))
        return lambda *arguments: [np.asarray(weights)[-1] for weights in train(*arguments)]
