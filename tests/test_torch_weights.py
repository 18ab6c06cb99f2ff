"""State dicts in PyTorch's layout land in the right layers, the right way round."""

from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastnn as nn
from saved_models import bits


def linears(rng, names):
    shapes = {"weight": (4, 4), "bias": (4,)}
    return {f"{n}.{part}": rng.normal(size=size) for n in names for part, size in shapes.items()}


def squares(count, **options):
    layers = [nn.Dense(4, "tanh") for _ in range(count)]
    return nn.Sequential([nn.Input((4,)), *layers], dtype="float64", **options)


def assert_computes(model, state, names):
    x = expected = np.eye(4)
    for name in names:
        expected = np.tanh(expected @ state[f"{name}.weight"].T + state[f"{name}.bias"])
    assert_allclose(model.predict(x), expected, atol=1e-10)


@pytest.mark.parametrize("arrange", [list, sorted, reversed])
@pytest.mark.parametrize("pattern", ["{}", "net.{}.linear", "fc{}"])
def test_numbered_modules_load_in_any_order(device, rng, pattern, arrange):
    names = [pattern.format(number) for number in (0, 2, 10, 12)]
    state, model = linears(rng, names), squares(4, device=device)
    model.load_torch_state_dict(dict(arrange(state.items())))
    assert_computes(model, state, names)


def test_named_modules_keep_their_order_or_must_be_listed(rng):
    names = ["input", "hidden", "output"]
    state, model = linears(rng, names), squares(3)
    with pytest.raises(ValueError, match="may have lost PyTorch's order"):
        model.load_torch_state_dict(state)
    model.load_torch_state_dict(OrderedDict(state))
    assert_computes(model, state, names)
    state, model = dict(sorted(state.items())), squares(3)
    with pytest.raises(ValueError, match=r"'hidden.weight' and 'input.weight'.*modules="):
        model.load_torch_state_dict(state)
    model.load_torch_state_dict(state, modules=names)
    assert_computes(model, state, names)


def test_embedding_layer_norm_and_no_bias(rng):
    table, kernel, (gamma, beta) = (
        rng.normal(size=(3, 3)),
        rng.normal(size=(2, 3)),
        rng.random((2, 3)),
    )
    state = {"ids.weight": table, "head.weight": kernel, "norm.weight": gamma, "norm.bias": beta}
    layers = [nn.Embedding(3, 3), nn.LayerNormalization(epsilon=1e-5), nn.Dense(2, use_bias=False)]
    model = nn.Sequential([nn.Input((1,)), *layers])
    model.load_torch_state_dict(state)
    normal = (table - table.mean(1, keepdims=True)) / np.sqrt(table.var(1, keepdims=True) + 1e-5)
    assert_allclose(model.predict([0, 1, 2])[:, 0], (normal * gamma + beta) @ kernel.T, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "option", "value"),
    [
        (nn.LayerNormalization, "layer_norm_eps", 1e-3),
        (lambda: nn.Dense(1, "leaky_relu"), "negative_slope", 0.2),
    ],
)
def test_defaults_that_differ_must_be_settled(layer, option, value):
    model = nn.Sequential([nn.Input((2,)), layer()])
    first, second = (np.full(weight.shape[::-1], 7) for weight in model.parameters)
    with pytest.raises(ValueError, match=f"pass {option}={value}"):
        model.load_torch_state_dict({"weight": first, "bias": second})
    model.load_torch_state_dict({"weight": first, "bias": second}, **{option: value})
    assert all((weight == 7).all() for weight in model.parameters)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.weight": np.ones((4, 3))}, r"'2.weight' has shape \(4, 3\).*needs \(4, 4\)"),
        ({"2.bias": None}, "has no '2.bias'"),
        ({"2.weight": None}, "no weight left for layer 'dense'"),
        ({"4.weight": np.ones((4, 4))}, "no place for '4.weight'"),
        ({"1.weight": np.ones((4, 4, 3))}, "no place for '1.weight'"),
        ({"1.running_mean": np.ones(4)}, "'1.running_mean' is not"),
        ({"2.bias": np.full(4, np.inf)}, "'2.bias' holds values that are not finite"),
    ],
)
def test_a_mismatch_names_its_key_and_changes_nothing(rng, change, message):
    state = {k: v for k, v in (linears(rng, "02") | change).items() if v is not None}
    model = squares(2)
    before = bits(model)
    with pytest.raises(ValueError, match=message):
        model.load_torch_state_dict(state)
    assert bits(model) == before
