"""The recipes in eager PyTorch, with its own fused layers and optimizers where it has them."""

from functools import partial

import torch
from torch.nn import functional

from bench import recipes

_ACTIVATIONS = {
    "relu": torch.relu,
    "leaky_relu": partial(functional.leaky_relu, negative_slope=0.2),
    "gelu": functional.gelu,
    "silu": functional.silu,
    "exponential": torch.exp,
}
_LOSSES = {
    "cross_entropy": functional.cross_entropy,
    "own": functional.cross_entropy,
    "binary_crossentropy": functional.binary_cross_entropy_with_logits,
    "perceptron": lambda z, y: (((z >= 0).float() - y) * z).mean(),
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
    "poisson": partial(functional.poisson_nll_loss, log_input=False, eps=1e-7),
}
_OPTIMIZERS = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, weight_decay=recipes.WEIGHT_DECAY, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.9, foreach=True),
}


def _forward(recipe, weights, statistics, x, training=False):
    for (kind, *arguments), w in zip(recipe.layers, weights, strict=True):
        if kind == "dense":
            x = functional.linear(x, w[0].T, w[1])
        elif kind == "dropout":
            x = functional.dropout(x, 0.2, training)
        elif kind == "layer_norm":
            x = functional.layer_norm(x, x.shape[1:], *w, 1e-3)
        elif kind == "normalize":
            x = (x - statistics[0]).mul_(statistics[1].rsqrt())
        elif kind == "embedding":
            x = torch.cat([x[:, :-1], functional.embedding(x[:, -1].long(), w[0])], 1)
        elif kind == "reshape":
            x = x.reshape(len(x), *arguments[0])
        else:
            x = _ACTIVATIONS[kind](x)
    return x


def fit(recipe, x, y, row_weights):
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    row_weights = None if row_weights is None else torch.from_numpy(row_weights)
    weights = [[torch.tensor(array) for array in arrays] for arrays in recipe.weights()]
    trained = [w.requires_grad_() for arrays in weights[recipe.frozen :] for w in arrays]
    statistics = recipe.has("normalize") and list(map(torch.from_numpy, recipe.statistics()))
    forward = partial(_forward, recipe, weights, statistics)

    # Weight decay is the L2 penalty, inside the fused update.
    groups = [{"params": trained}]
    if recipe.l2:
        groups = [
            {"params": trained[::2], "weight_decay": 2 * recipe.l2},
            {"params": trained[1::2]},
        ]
    optimizer = _OPTIMIZERS[recipe.optimizer](groups, recipes.LEARNING_RATE)
    steps, metrics = 0, torch.zeros(3)

    def step(rows):
        nonlocal steps
        batch, targets = x.index_select(0, rows), y.index_select(0, rows)
        if recipe.source == "mapped dataset":
            batch, targets = map(torch.from_numpy, recipes.mapped(batch.numpy(), targets.numpy()))
        out = forward(batch, True)
        if row_weights is None:
            _LOSSES[recipe.loss](out, targets).backward()
        else:
            losses = functional.cross_entropy(out, targets, reduction="none")
            (losses * row_weights.index_select(0, rows)).mean().backward()
        with torch.no_grad():
            for kernel in trained[::2] if recipe.l1 else ():
                kernel.grad.add_(kernel.sign(), alpha=recipe.l1)
            if recipe.metrics:
                errors = out.softmax(1) - functional.one_hot(targets, 10)
                right = (out.argmax(1) == targets).float()
                metrics.add_(
                    torch.stack([right.mean(), errors.square().mean(), errors.abs().mean()])
                )
        if recipe.clip:
            torch.nn.utils.clip_grad_norm_(trained, recipe.clip, foreach=True)
        if recipe.schedule:
            optimizer.param_groups[0]["lr"] = recipes.cosine(steps)
        optimizer.step()
        steps += 1
        for weight in trained:
            weight.grad = None

    def run():
        for rows in torch.randperm(len(y)).split(recipes.BATCH):
            step(rows)

    return run, lambda x: forward(torch.from_numpy(x)).detach().numpy()
