"""The recipes in fastnn."""

import tempfile
from functools import partial

import numpy as np

import fastnn as nn
from bench import recipes


def _layer(recipe, kind, *arguments):
    if kind == "dense":
        penalty = nn.L1L2(recipe.l1, recipe.l2) if recipe.l1 or recipe.l2 else None
        return nn.Dense(*arguments, kernel_regularizer=penalty)
    if kind == "normalize":
        mean, variance = recipe.statistics()
        return nn.Normalization(mean=mean, variance=variance)
    makers = {
        "dropout": partial(nn.Dropout, 0.2),
        "layer_norm": nn.LayerNormalization,
        "embedding": partial(
            nn.Embedding, recipes.VOCABULARY, recipes.EMBEDDING_UNITS, columns=[784]
        ),
        "reshape": nn.Reshape,
    }
    return makers.get(kind, partial(nn.Activation, kind))(*arguments)


def _own_loss(labels, logits):
    ops = nn.ops
    return ops.softmax_cross_entropy(logits, labels), ops.softmax_cross_entropy_backward(
        logits, labels
    )


def _inputs(recipe, x, y, weights, cleanup):
    if recipe.source.endswith("dataset"):
        batches = nn.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(recipes.BATCH)
        if recipe.source == "mapped dataset":
            batches = batches.map(recipes.mapped)
        return {"x": batches}
    if recipe.source == "memory map":
        file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        x.tofile(file)
        x = np.memmap(file, x.dtype, "r", shape=x.shape)
    inputs = {"x": x, "y": y, "batch_size": recipes.BATCH}
    if recipe.weighted == "class":
        return inputs | {"class_weight": dict(enumerate(recipes.CLASS_WEIGHTS))}
    return inputs | {"sample_weight": weights}


def fit(recipe, x, y, weights, cleanup):
    model = nn.Sequential(
        [nn.Input(x.shape[1:]), *(_layer(recipe, *layer) for layer in recipe.layers)], seed=0
    )
    model.set_weights([array for arrays in recipe.weights() for array in arrays])
    model.layers[0].trainable = not recipe.frozen
    rate = recipes.LEARNING_RATE
    if recipe.schedule:
        rate = nn.optimizers.schedules.CosineDecay(rate, recipes.DECAY_STEPS)
    optimizer = {"adam": nn.Adam, "adamw": nn.AdamW, "rmsprop": nn.RMSprop}[recipe.optimizer]
    model.compile(
        optimizer(rate, global_clipnorm=recipe.clip),
        _own_loss if recipe.loss == "own" else recipe.loss,
        ["accuracy", "mse", "mae"] if recipe.metrics else None,
    )
    return partial(model.fit, **_inputs(recipe, x, y, weights, cleanup), verbose=0), model.predict
