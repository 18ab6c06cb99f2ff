"""The recipes in JAX, each epoch as one jitted `lax.scan`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from bench import recipes, reference
from bench.contenders.jax import row_cross_entropy, scan_batches

_ACTIVATIONS = {
    "relu": jax.nn.relu,
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=0.2),
    "gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "exponential": jnp.exp,
}
_ENTRY_LOSSES = {
    "binary_crossentropy": lambda z, y: jax.nn.softplus(z) - z * y,
    "perceptron": lambda z, y: ((z >= 0) - y) * z,
    "mae": lambda p, y: jnp.abs(p - y),
    "huber": lambda p, y: jnp.where(abs(p - y) < 1, 0.5 * (p - y) ** 2, abs(p - y) - 0.5),
    "poisson": lambda p, y: p - y * jnp.log(p + 1e-7),
}


def _forward(recipe, weights, x, key=None):
    for (kind, *arguments), w in zip(recipe.layers, weights, strict=True):
        if kind == "dense":
            x = x @ w[0] + w[1]
        elif kind == "dropout":
            x = x if key is None else x * jax.random.bernoulli(key, np.float32(0.8), x.shape) / 0.8
        elif kind == "layer_norm":
            x = jax.nn.standardize(x, epsilon=1e-3) * w[0] + w[1]
        elif kind == "normalize":
            mean, variance = recipe.statistics()
            x = (x - mean) * variance**-0.5
        elif kind == "embedding":
            x = jnp.concatenate([x[:, :-1], w[0][x[:, -1].astype(jnp.int32)]], axis=1)
        elif kind == "reshape":
            x = x.reshape(len(x), *arguments[0])
        else:
            x = _ACTIVATIONS[kind](x)
    return x


def _loss(recipe, trained, frozen, key, x, y, row_weights):
    out = _forward(recipe, frozen + trained, x, key)
    is_entrywise = recipe.loss in _ENTRY_LOSSES
    losses = (
        _ENTRY_LOSSES[recipe.loss](out, y).mean(axis=1)
        if is_entrywise
        else row_cross_entropy(out, y)
    )
    loss = (losses if row_weights is None else losses * row_weights).mean()
    for kernel in (w[0] for w in trained if w):
        loss += recipe.l1 and recipe.l1 * jnp.abs(kernel).sum()
        loss += recipe.l2 and recipe.l2 * jnp.square(kernel).sum()
    if not recipe.metrics:
        return loss, 0
    errors = jax.nn.softmax(out) - jax.nn.one_hot(y, 10)
    return loss, jnp.stack(
        [(out.argmax(axis=1) == y).mean(), (errors**2).mean(), abs(errors).mean()]
    )


def _update(recipe, count, weight, gradient, moments):
    rate = recipes.cosine(count - 1, jnp.cos) if recipe.schedule else recipes.LEARNING_RATE
    if recipe.optimizer == "rmsprop":
        square = 0.9 * moments[0] + 0.1 * gradient * gradient
        return weight - rate * gradient / (jnp.sqrt(square) + reference.EPSILON), (square,)
    if recipe.optimizer == "adamw":
        weight *= 1 - rate * recipes.WEIGHT_DECAY
    change, moments = reference.adam(gradient, moments, count, rate, jnp.sqrt)
    return weight - change, moments


def _epoch(recipe, state, frozen, data, order):
    def step(state, rows):
        count, trained, moments, metrics = state[0] + 1, *state[1:]
        batch = [None if a is None else a.at[rows].get(mode="promise_in_bounds") for a in data]
        key = jax.random.key(count.astype(jnp.uint32), impl="rbg")
        gradients, scores = jax.grad(partial(_loss, recipe), has_aux=True)(
            trained, frozen, key, *batch
        )
        (weights, tree), gradients = jax.tree.flatten(trained), jax.tree.leaves(gradients)
        if recipe.clip:
            norm = jnp.sqrt(sum(jnp.square(gradient).sum() for gradient in gradients))
            gradients = [gradient * jnp.minimum(1, recipe.clip / norm) for gradient in gradients]
        weights, moments = zip(
            *map(partial(_update, recipe, count), weights, gradients, moments), strict=True
        )
        return count, tree.unflatten(weights), moments, metrics + scores

    return scan_batches(step, state, order, recipes.BATCH)


def _mapped_blocks(x, y, order, batches=16):
    for rows in np.split(order, range(0, len(order), batches * recipes.BATCH)[1:]):
        memory = np.empty(len(rows) * x[0].nbytes + 64, np.uint8)  # aligned, so JAX makes no copy
        start = -memory.ctypes.data % 64
        features = memory[start : start - 64].view(x.dtype).reshape(len(rows), -1)
        labels = np.empty(len(rows), np.int32)
        for first in range(0, len(rows), recipes.BATCH):
            part = slice(first, first + recipes.BATCH)
            features[part], labels[part] = recipes.mapped(x.take(rows[part], 0), y[rows[part]])
        yield features, labels


def fit(recipe, x, y, row_weights, shuffle):
    weights = recipe.weights()
    frozen, trained = weights[: recipe.frozen], weights[recipe.frozen :]
    slots = 1 if recipe.optimizer == "rmsprop" else 2
    moments = tuple(tuple(np.zeros_like(w) for _ in range(slots)) for w in jax.tree.leaves(trained))
    state = np.float32(0), trained, moments, np.zeros(3, np.float32)
    state, frozen, data = jax.device_put((state, frozen, (x, y, row_weights)))
    epoch = jax.jit(partial(_epoch, recipe), donate_argnums=0)

    def run():
        nonlocal state
        if recipe.source != "mapped dataset":
            state = epoch(state, frozen, data, shuffle())
            return state
        for block in _mapped_blocks(x, y, shuffle()):  # each runs while Python makes the next
            order = np.arange(len(block[1]), dtype=np.int32)
            state = epoch(state, frozen, (*block, None), order)
        return state

    return run, lambda x: np.array(_forward(recipe, frozen + state[1], x))
