"""Each function of `nn.ops`."""

import numpy as np

from bench.survey.case import Case

# Each activation in PyTorch, PyTorch's kernel for its backward pass, and the activation in JAX.
_ACTIVATIONS = {
    "relu": ("F.relu(x)", "threshold_backward(g, x, 0)", "jax.nn.relu(x)"),
    "leaky_relu": (
        "F.leaky_relu(x, 0.2)",
        "leaky_relu_backward(g, x, 0.2, False)",
        "jax.nn.leaky_relu(x, 0.2)",
    ),
    "sigmoid": ("x.sigmoid()", "sigmoid_backward(g, x.sigmoid())", "jax.nn.sigmoid(x)"),
    "tanh": ("x.tanh()", "tanh_backward(g, x.tanh())", "jnp.tanh(x)"),
    "gelu": ("F.gelu(x)", "gelu_backward(g, x)", "jax.nn.gelu(x, False)"),
    "silu": ("F.silu(x)", "silu_backward(g, x)", "jax.nn.silu(x)"),
    "elu": ("F.elu(x)", "elu_backward(g, 1, 1, 1, False, x)", "jax.nn.elu(x)"),
    "softplus": ("F.softplus(x)", "softplus_backward(g, x, 1, 20)", "jax.nn.softplus(x)"),
    "exponential": ("x.exp()", "mul(g, x.exp())", "jnp.exp(x)"),
    "step": ("(x >= 0).float()", "mul(g, 0)", "(x >= 0).astype(x.dtype)"),
    "softmax": (
        "x.softmax(1)",
        "_softmax_backward_data(g, x.softmax(1), 1, x.dtype)",
        "jax.nn.softmax(x)",
    ),
}
# Each loss in PyTorch, its gradient times the count there, and its entries in JAX.
_LOSSES = {
    "mse": ("F.mse_loss(x, g)", "(x - g).mul_(2)", "(x - g) ** 2"),
    "mae": ("F.l1_loss(x, g)", "(x - g).sign_()", "abs(x - g)"),
    "huber": (
        "F.huber_loss(x, g)",
        "(x - g).clamp_(-1, 1)",
        "jnp.where(abs(x - g) < 1, (x - g) ** 2 / 2, abs(x - g) - 0.5)",
    ),
    "binary_crossentropy": (
        "F.binary_cross_entropy_with_logits(x, g)",
        "x.sigmoid().sub_(g)",
        "jax.nn.softplus(x) - x * g",
    ),
    "perceptron": ("(((x >= 0).float() - g) * x).mean()", "(x >= 0).float().sub_(g)", None),
    "poisson": (
        "F.poisson_nll_loss(x, g, False, eps=1e-7)",
        "1 - g / (x + 1e-7)",
        "x - g * jnp.log(x + 1e-7)",
    ),
}


def _case(name, data, names, fastnn, torch, jax=None, numpy=None):
    programs = {"fastnn": fastnn, "numpy": numpy}
    programs["torch"] = f"{names}, = map(T, ({names},)); aten = torch.ops.aten\n{torch}"
    if jax:
        programs["jax"] = (
            f"f = jax.jit(lambda {names}: {jax}); on = jax.device_put(({names},))\nf(*on)"
        )
    return Case("ops", name, data, {key: text for key, text in programs.items() if text})


def _pair(change=lambda x: x, cols=(30, 700)):
    def data(draw):
        shape = draw.size(50, 2_000_000 // cols[1]), draw.size(*cols)
        x, g = change(draw.normal(*shape)), change(draw.normal(*shape) / 2)
        labels = draw.rng.integers(shape[1], size=shape[0])
        return {"x": x, "g": g, "b": draw.normal(shape[1]), "labels": labels}

    return data


def _factors(m, k, n, layout="NN", dtype=np.float32, batch=()):
    def data(draw):
        rows, depth, cols = (draw.size(*sizes) for sizes in (m, k, n))
        a, w = draw.normal(*batch, rows, depth, dtype=dtype), draw.normal(depth, cols, dtype=dtype)
        a, w = (
            np.asfortranarray(x) if t == "T" else x for x, t in zip((a, w), layout, strict=True)
        )
        return {"a": a, "w": w, "b": draw.normal(cols), "g": draw.normal(rows, cols)}

    return data


def _activations():
    for name, (value, slope, jax) in _ACTIVATIONS.items():
        yield _case(name, _pair(), "x", f"ops.{name}(x)", value, jax)
        back, vjp = f"{name}_backward", f"jax.vjp(lambda x: {jax}, x)[1](g)[0]"
        yield _case(back, _pair(), "x, g", f"ops.{back}(x, g)", f"aten.{slope}", vjp)
    forms = {"column-major": np.asfortranarray, "float64": np.float64}
    for form, change in forms.items():
        jax = "jnp.tanh(x)" if form == "column-major" else None
        yield _case(
            f"tanh, {form}", _pair(change), "x", "ops.tanh(x)", "x.tanh()", jax, "np.tanh(x)"
        )
    narrow = _pair(cols=(3, 3))
    yield _case("softmax, narrow", narrow, "x", "ops.softmax(x)", *_ACTIVATIONS["softmax"][::2])
    for form, data in ("", _pair()), (", narrow", narrow):
        yield _case(f"bias_add{form}", data, "x, b", "ops.bias_add(x, b)", *["x + b"] * 3)
        name = f"bias_add_backward{form}"
        yield _case(name, data, "x", "ops.bias_add_backward(x)", *["x.sum(0)"] * 3)


def _losses():
    chosen = "(jax.nn.logsumexp(x, 1) - jnp.take_along_axis(x, labels[:, None], 1)[:, 0])"
    gradient = "x.softmax(1).sub_(F.one_hot(labels, x.shape[1]))"
    losses = {**_LOSSES, "softmax_cross_entropy": ("F.cross_entropy(x, labels)", gradient, chosen)}
    for name, (value, slope, entries) in losses.items():
        data = _pair(lambda x: abs(x) + 0.1) if name == "poisson" else _pair()
        names, count = ("x, labels", "len(x)") if "softmax" in name else ("x, g", "x.numel()")
        yield _case(
            name, data, names, f"ops.{name}({names})", value, entries and f"({entries}).mean()"
        )
        back, jax = f"{name}_backward", entries and f"jax.grad(lambda x: ({entries}).mean())(x)"
        yield _case(back, data, names, f"ops.{back}({names})", f"({slope}).div_({count})", jax)


def _products():
    one, few, side, long = (1, 1), (3, 3), (40, 1300), (1000, 300_000)
    shapes = {
        **{layout: _factors(side, side, side, layout) for layout in ("NN", "NT", "TN", "TT")},
        "float64": _factors(side, side, side, dtype=np.float64),
        "dot": _factors(one, long, one),
        "outer": _factors(side, one, side),
        "shallow": _factors(side, few, side),
        "deep": _factors(few, long, few),
        "tall": _factors(long, few, few),
        "flat": _factors(few, few, long),
        "by a vector": _factors(side, side, one),
        "by a vector, transposed": _factors(side, side, one, "TN"),
        "of a vector": _factors(one, side, side),
        "batched": _factors((5, 200), (20, 300), (20, 300), batch=(7,)),
    }
    for name, data in shapes.items():
        jax = None if name == "float64" else "a @ w"
        yield _case(f"matmul, {name}", data, "a, w", "ops.matmul(a, w)", "a @ w", jax, "a @ w")
    layer = _factors((40, 3000), (40, 500), (40, 500))
    both = "(g @ w.T, a.T @ g)"
    yield _case("matmul_backward", layer, "a, w, g", "ops.matmul_backward(a, w, g)", *[both] * 3)
    jax = "jax.nn.relu(a @ w + b)"
    yield _case(
        "dense", layer, "a, w, b", "ops.dense(a, w, b, 'relu')", "b.addmm(a, w).relu_()", jax
    )
    torch = "(lambda d: (d @ w.T, a.T @ d, d.sum(0)))(aten.tanh_backward(g, b.addmm(a, w).tanh_()))"
    jax = "jax.vjp(lambda a, w, b: jnp.tanh(a @ w + b), a, w, b)[1](g)"
    fastnn = "ops.dense_backward(a, w, b, g, 'tanh')"
    yield _case("dense_backward", layer, "a, w, b, g", fastnn, torch, jax)


CASES = [*_activations(), *_losses(), *_products()]
