"""Each script in examples/ runs, and shows what it sets out to show."""

import math
import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from reference import assert_close
from scripts import ROOT, offline_in
from test_datasets import real_mnist

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A function that runs an example, and returns its `name: number` lines and its variables."""

    def run(name, draws=False):
        script = str(EXAMPLES / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script])
        with offline_in(tmp_path):
            variables = runpy.run_path(script, run_name="__main__")
        assert [file.name for file in tmp_path.iterdir()] == ([f"{name}.png"] if draws else [])
        lines = re.findall(r"^([\w -]+): (-?[\d.]+)$", capsys.readouterr().out, re.MULTILINE)
        return {label: float(number) for label, number in lines}, SimpleNamespace(**variables)

    return run


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_every_example_is_tested_and_in_the_tutorial(script):
    assert f"test_{script.removesuffix('.py')}" in globals()
    assert f"(../examples/{script})" in (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


def test_layer_by_hand(run):
    printed, example = run("layer_by_hand")
    y = 1 / (1 + np.exp(-example.x @ example.w))
    dz = 2 * (y - example.targets) / y.size * y * (1 - y)
    assert_close(example.dw, example.x.T @ dz, 1e-12)
    assert_close(example.dx, dz @ example.w.T, 1e-12)
    assert_close(example.dbias, dz.sum(axis=0), 1e-12)
    by_nudging = printed["gradient by nudging"]
    assert printed["gradient by the chain rule"] == pytest.approx(by_nudging, abs=1e-7)
    assert printed["loss after the step"] < printed["loss before the step"]


def test_perceptron(run):
    printed, _ = run("perceptron")
    assert printed["AND accuracy"] == printed["OR accuracy"] == 1
    assert printed["XOR accuracy"] <= 0.75
    assert printed["XOR accuracy with a hidden layer"] == 1


def test_linear_regression(run):
    printed, example = run("linear_regression", draws=True)
    least_squares = np.polyfit(example.x.ravel(), example.y.ravel(), 1)
    assert [printed["slope"], printed["intercept"]] == pytest.approx(least_squares, abs=1e-3)


def test_polynomial_regression(run):
    printed, example = run("polynomial_regression", draws=True)
    for degree in 1, 2, 3:
        best = np.polyval(np.polyfit(example.x, example.y, degree), example.x)
        least = np.mean((best - example.y) ** 2)
        assert printed[f"error of degree {degree}"] == pytest.approx(least, rel=1e-3)
    assert printed["error of degree 3"] < 1.2 < 10 < printed["error of degree 2"]


def test_logistic_regression(run):
    printed, _ = run("logistic_regression", draws=True)
    assert printed["probability at the centre of class 0"] < 0.05
    assert printed["probability halfway"] == pytest.approx(0.5, abs=0.1)
    assert printed["probability at the centre of class 1"] > 0.95
    assert printed["test accuracy"] > 0.9


def test_batch_sizes(run):
    printed, _ = run("batch_sizes", draws=True)
    kinds = "batch", "mini-batch", "stochastic"
    assert [printed[f"{kind} steps"] for kind in kinds] == [30, 30 * 16, 30 * 512]
    batch, mini_batch, stochastic = (printed[f"{kind} loss in epoch 1"] for kind in kinds)
    assert stochastic < mini_batch < batch
    batch, mini_batch, stochastic = (printed[f"{kind} loss in epoch 30"] for kind in kinds)
    assert mini_batch < 0.27 < stochastic < batch


def test_overfitting(run):
    printed, example = run("overfitting", draws=True)
    assert printed["plain training accuracy"] == 1
    curve = example.histories["plain"].history["val_loss"]
    assert curve[-1] > 1.5 * min(curve)
    for remedy in "L2", "dropout", "early stopping":
        assert printed[f"{remedy} test loss"] < 0.7 * printed["plain test loss"]
        assert printed[f"{remedy} test accuracy"] > printed["plain test accuracy"]


def test_autoencoder(run):
    printed, example = run("autoencoder", draws=True)
    assert printed["error of the autoencoder"] < 0.55 * printed["error of the average image"]
    assert example.code.shape == (360, 2)
    distances = np.linalg.norm(example.code[:, None] - example.code, axis=2)
    neighbours = distances.argsort(axis=1)[:, 1]
    assert np.mean(example.y_test[neighbours] == example.y_test) > 0.6  # by chance, 0.1


def test_ensemble(run):
    printed, _ = run("ensemble")
    assert printed["accuracy together"] > printed["mean accuracy alone"] + 0.02 > 0.9


def test_parallel_search(run):
    printed, example = run("parallel_search")
    assert printed["test accuracy"] > 0.96
    alone, _ = example.trial(example.x, example.y, *example.grid[example.best])
    assert alone == min(example.losses) < max(example.losses) / 2


def test_own_loop(run):
    printed, _ = run("own_loop")
    assert printed["test accuracy"] > 0.95
    important = [feature for feature in range(6) if printed[f"share of feature {feature}"] > 0.05]
    assert important == [1, 4]
    assert printed["after a move up the gradient"] < printed["after a random move"] - 0.1


def test_softmax_regression(run):
    """The figures are those that NumPy gives."""
    real_mnist()
    printed, _ = run("softmax_regression")
    assert printed["cost in epoch 1"] == pytest.approx(1.18, abs=0.01)
    assert printed["cost in epoch 50"] == pytest.approx(0.30, abs=0.01)
    assert printed["test accuracy"] == pytest.approx(0.919, abs=0.002)


def test_mnist(run):
    real_mnist()
    assert run("mnist")[0]["test accuracy"] >= 0.97


def test_keras_script(run):
    """Like most Keras scripts it sets no seed, so the bounds leave room for any."""
    real_mnist()
    printed, example = run("keras_script")
    assert printed["loss before training"] == pytest.approx(math.log(10), abs=0.5)
    assert printed["test accuracy"] > 0.965
    assert_close(example.probabilities.sum(axis=1), np.ones(10_000), 1e-5)
    right = example.probabilities.argmax(axis=1) == example.y_test
    assert right.mean() == pytest.approx(example.test_accuracy, abs=2e-4)


def test_mnist_recipe(run):
    real_mnist()
    assert run("mnist_recipe")[0]["test accuracy"] >= 0.983
